"""The `report` stage: figures, report.html, summary.json and the table of constraints."""

import json
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
from rich.console import Console

from hpcwl.formats import store
from hpcwl.formats.chains import read_samples
from hpcwl.formats.files import replacing, write_text
from hpcwl.parallel.world import Team
from hpcwl.pipeline.progress import pool_with_progress
from hpcwl.pipeline.studies.base import Evidence
from hpcwl.pipeline.suites import Mocks
from hpcwl.report import constraints, corner
from hpcwl.report.content import Check, Item, Picture, Row, Skipped, Table, of_kind, tabulated
from hpcwl.report.page import page
from hpcwl.report.style import save_picture

_LIKELIHOOD_FIELDS = "tempering_power", "best_fit", "p_value", "left_out_error"
_LOGNORMAL = "Rests on lognormal skies: their spectra are right, their higher moments only roughly."
_IN_ONE_CORNER = 6
_CONSTRAINTS = Table("constraints", "constraints", "Posteriors of the observation")
_TIMINGS = Table("timings", "timings", "Stages", "Summed over all runs in this folder.")
_VERSIONS = Table("provenance", "versions", "Versions")
_INPUTS = Table("provenance", "inputs", "Input files of the survey")


def report(evidence: Evidence, found: Sequence[Item], team: Team) -> None:
    """The team draws the figures, unless those of the last report still stand."""
    plan, folder = evidence.plan, evidence.folder
    lognormal = any(one.suite.options.kind == "lognormal" for one in plan.analyses.values())
    caveat = _LOGNORMAL if lognormal else ""
    items = [*corners(evidence), *found]
    pictures = of_kind(Picture, items)

    def stale() -> list[int]:
        standing = folder.read("summary").get("figures", [])
        return [
            number
            for number, one in enumerate(pictures)
            if one.name not in standing or not all(path.exists() for path in one.files(folder.path))
        ]

    numbers = team.from_root(stale)
    with pool_with_progress(team, "figures", len(numbers)) as pool:

        def work(number: int) -> None:
            save_picture(pictures[number], folder.path, caveat)
            pool.advance(1)

        pool.map(work, numbers)
    team.from_root(partial(_write, evidence, items, caveat))


def _truth(evidence: Evidence) -> dict[str, float]:
    observation = evidence.plan.observation
    return (
        observation.shared_values if isinstance(observation, Mocks) and not evidence.blind else {}
    )


def corners(evidence: Evidence) -> Iterator[Picture]:
    folder, names = evidence.folder, list(evidence.plan.analyses)
    for start in range(0, len(names), _IN_ONE_CORNER):
        shown = names[start : start + _IN_ONE_CORNER]
        if evidence.blind:
            draw = partial(corner.centred, {name: folder.chain_record(name) for name in shown})
            caption = "Blind: Gaussians with each posterior's covariance, centred on zero."
        else:
            draw = partial(
                corner.chains, {n: folder / f"chains/{n}" for n in shown}, _truth(evidence)
            )
            caption = (
                "Regions of 68% and 95%"
                + ", with true values as dashed lines" * bool(_truth(evidence))
                + "."
            )
        yield Picture(
            "corner", "corner" + f"_{start // _IN_ONE_CORNER + 1}" * bool(start), caption, draw
        )


def _results(evidence: Evidence) -> dict[str, dict[str, Any]]:
    results = {}
    for name in evidence.plan.analyses:
        record = evidence.folder.chain_record(name)
        if evidence.blind:
            result = constraints.widths(record["parameters"], np.array(record["covariance"]))
        else:
            samples = read_samples(evidence.folder / f"chains/{name}")
            result = constraints.constraints(samples, _truth(evidence))
        results[name] = result | {key: record[key] for key in _LIKELIHOOD_FIELDS if key in record}
    return results


def _notices(evidence: Evidence, caveat: str) -> Iterator[str]:
    plan, folder = evidence.plan, evidence.folder
    if evidence.blind:
        yield "Blind: nothing here shows where a posterior lies. `hpcwl unblind` reveals it."
    elif record := folder.unblinding():
        passed = sum(check["passed"] for check in record["checks"])
        yield (
            f"Unblinded at {record['time']} by {record['by']}, when {passed} of "
            f"{len(record['checks'])} checks had passed."
        )
        now = {name: folder.chain_record(name)["posterior"] for name in plan.analyses}
        changed = [name for name in now if record["chains"].get(name) != now[name]]
        if changed and record["chains"]:
            yield f"Added or changed after unblinding: {', '.join(changed)}."
    elif isinstance(plan.observation, Mocks):
        mocks = plan.observation
        which = f"the mean of {len(mocks.rows)} mocks" if len(mocks.rows) > 1 else "a mock"
        yield f"The observation is {which} of suite {mocks.suite.name}."
    for name, suite in plan.deck.suites.items():
        if suite.skip:
            yield (
                f"Suite {name} leaves out skies {', '.join(map(str, suite.skip))}, which can "
                "bias the likelihood."
            )
    yield from filter(None, [caveat])


def _provenance(evidence: Evidence, runs: list[dict[str, Any]]) -> Iterator[Row]:
    wall: Counter[str] = Counter()
    cores: Counter[str] = Counter()
    for run in runs:
        wall.update(run["seconds"])
        cores.update({stage: run["ranks"] * x for stage, x in run["seconds"].items()})
    for stage, seconds in wall.items():
        yield Row(
            _TIMINGS,
            {"stage": stage, "wall seconds": round(seconds), "rank-hours": cores[stage] / 3600},
        )
    for text, first in {json.dumps(run["versions"]): run for run in reversed(runs)}.items():
        listed = ", ".join(f"{name} {number}" for name, number in json.loads(text).items())
        yield Row(_VERSIONS, {"first used": first["started"], "versions": listed})
    for key, value in store.contents(evidence.folder / "mocks.h5").fingerprints[""].items():
        if "digest" in value:
            yield Row(_INPUTS, {"key": key, "contents": value.strip('[]"')})


def _write(evidence: Evidence, items: Sequence[Item], caveat: str) -> None:
    folder, results, runs = (
        evidence.folder,
        _results(evidence),
        evidence.folder.read("history")["runs"],
    )
    rows, notices = (
        constraints.rows(results, evidence.plan.two_point),
        [*_notices(evidence, caveat)],
    )
    shown = [*(Row(_CONSTRAINTS, cells) for cells in rows), *items, *_provenance(evidence, runs)]
    deck = (folder / "deck.toml").read_text(encoding="utf-8")
    write_text(folder / "report.html", page(runs[-1]["deck"], notices, shown, deck, folder.path))
    with replacing(folder / "corner.png") as scratch:
        shutil.copyfile(folder / "figures/corner.png", scratch)
    summary = {
        "blind": evidence.blind,
        "analyses": results,
        "checks": [asdict(check) for check in of_kind(Check, items)],
        "skipped": [asdict(one) for one in of_kind(Skipped, items)],
        "tables": {table.key: own for table, own in tabulated(items).items()},
        "figures": [picture.name for picture in of_kind(Picture, items)],
        "caveat": caveat,
    }
    folder.write("summary", summary)
    # Logs have no width, and a narrow one would cut digits off.
    Console(width=200, highlight=False, markup=False).print(
        constraints.printed(rows), *notices, sep="\n"
    )
    print(f"Wrote report.html, summary.json and figures/ in {folder.path}", flush=True)
