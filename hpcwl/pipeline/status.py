"""`hpcwl status`: how far a run has come. It only reads, takes no lock and starts no MPI."""

from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

import numpy as np

from hpcwl.errors import refuse
from hpcwl.formats import store
from hpcwl.pipeline.folder import RunFolder
from hpcwl.pipeline.presence import live_run


def status(path: Path) -> str:
    if not (path / "mocks.h5").exists() and not live_run(path):
        raise refuse(path, "holds no run.", "Give the folder that `hpcwl run` writes.")
    return "\n".join(
        [_state(path), *(_progress(RunFolder(path)) if (path / "deck.toml").exists() else ())]
    )


def _state(path: Path) -> str:
    if not (run := live_run(path)):
        return "not running" + "; finished" * (path / "summary.json").exists()
    line = f"running on {run['ranks']} ranks, from process {run['pid']} on {run['host']}"
    if "what" not in run:
        return line
    done, total = run["done"], run["total"]
    left = (
        f", {timedelta(seconds=round(run['seconds'] * (total - done) / done))} left" if done else ""
    )
    return f"{line}\nnow: {run['what']}, {done}/{total}{left}"


def _progress(folder: RunFolder) -> Iterator[str]:
    written, index = store.written(folder / "mocks.h5"), store.contents(folder / "mocks.h5").index
    yield f"mocks: {written.sum()}/{len(written)}"
    names = index[["suite", "variant"]]
    starts = np.flatnonzero(np.append(True, names[1:] != names[:-1]))
    counts: dict[str, np.ndarray] = {}
    for start, own in zip(starts, np.split(written, starts[1:]), strict=True):
        name = b".".join(names[start]).decode().removesuffix(".baseline")
        counts[name] = counts.get(name, 0) + np.array([own.sum(), len(own)])
    yield from (f"  {name}: {done}/{total}" for name, (done, total) in counts.items())
    if analyses := list(folder.deck().get("analyses", {})):
        for title, place in ("trained", "models"), ("sampled", "chains"):
            done = sum((folder / f"{place}/{name}.json").exists() for name in analyses)
            yield f"analyses {title}: {done}/{len(analyses)}"
    if summary := folder.read("summary"):
        checks = summary["checks"]
        blind = "; blind" * summary.get("blind", False)
        yield f"checks passed: {sum(one['passed'] for one in checks)}/{len(checks)}{blind}"
