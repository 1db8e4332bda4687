"""Time the stages after the mocks, by running a sample of their jobs on made-up vectors."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hpcwl.arrays import Floats, Singles
from hpcwl.inference.preparation import Weights
from hpcwl.pipeline.analyses import AnalysisPlan
from hpcwl.pipeline.folder import RunFolder
from hpcwl.pipeline.models import save_weights
from hpcwl.pipeline.plan import Plan
from hpcwl.pipeline.suites import Mocks
from hpcwl.streams import stream

if TYPE_CHECKING:
    from hpcwl.pipeline.studies.base import Evidence

# A job of one kind is run this often; the others take the mean time and the last result.
_TIMED_OF_A_KIND = 2
_USUAL_EPOCHS = 40
_UNDRAWN_BYTES = 1 << 20
_UNDRAWN = None  # Of a study that is not rehearsed. Those have twice the usual panels.
_SIGNAL, _NOISE, _NOISE_AXES = 0.12, 0.05, 8


@dataclass(frozen=True)
class SuiteCost:
    """Seconds: a rank's first sky pays `setup`, and a batch `sky` plus `mock` for each row."""

    setup: float
    sky: float
    mock: float


@dataclass
class Work:
    """The seconds that every rank of a stage spends, and those of the jobs in each of its pools."""

    on_each_rank: float = 0.0
    pools: list[list[float]] = field(default_factory=list)

    def new_pool(self) -> list[float]:
        self.pools.append([])
        return self.pools[-1]

    @contextmanager
    def everywhere(self, times: int = 1) -> Iterator[None]:
        start = time.process_time()
        yield
        self.on_each_rank += times * (time.process_time() - start)


@dataclass(frozen=True)
class Rehearsal:
    stages: dict[str, Work]
    disk_bytes: int


class _Sampler:
    """Runs the first jobs of each kind."""

    def __init__(self) -> None:
        self._seconds: dict[object, list[float]] = {}
        self._results: dict[object, Any] = {}
        self.spared_s = 0.0  # Set by a job that did only part of its work.

    def __call__(
        self, kind: object, job: Callable[[], Any], pool: list[float], times: int = 1
    ) -> Any:
        """A result of this kind. The job's time goes into the pool for `times` like it."""
        seconds = self._seconds.setdefault(kind, [])
        if len(seconds) < _TIMED_OF_A_KIND and sum(seconds) < 3:
            start, self.spared_s = time.process_time(), 0.0
            self._results[kind] = job()
            seconds.append(time.process_time() - start + self.spared_s)
        pool += [float(np.mean(seconds))] * times
        return self._results[kind]


def rehearse(plan: Plan, example: Floats, costs: Mapping[str, SuiteCost], path: Path) -> Rehearsal:
    """`example` is a real vector, and `path` an empty folder."""
    if not plan.analyses:
        return Rehearsal({}, 0)
    vectors, stands_for = _made_up(plan, example), _representatives(list(plan.analyses.values()))
    few = replace(plan, analyses={name: plan.analyses[name] for name in stands_for})
    stages = {name: Work() for name in ("train", "sample", "validate", "report")}
    folder, observed = (
        RunFolder(path),
        vectors[plan.store_rows(next(iter(few.analyses.values())).scattered.suite)][:8].mean(
            0, float
        ),
    )
    _train(plan, few, vectors, folder, stages["train"])
    with stages["sample"].everywhere():
        from hpcwl.pipeline.sample import run_chain
    pool = stages["sample"].new_pool()
    for name, analysis in few.analyses.items():
        chain = partial(run_chain, few, analysis, observed, False, folder)
        folder.write(f"chains/{name}", _Sampler()(name, chain, pool, stands_for[name]))
    with stages["validate"].everywhere():
        from hpcwl.pipeline.report import corners
        from hpcwl.pipeline.studies.base import Evidence
    evidence = Evidence(few, folder, vectors, observed, False)
    training_s = sum(map(sum, stages["train"].pools)) / len(plan.analyses)
    items = [
        *corners(evidence),
        *_validate(evidence, stands_for, costs, training_s, stages["validate"]),
    ]
    _draw(items, stands_for, path, stages["report"])
    files = [*path.rglob("*.*"), *path.rglob("*.png")]  # The page holds each picture again.
    size = sum(file.stat().st_size for file in files) * len(plan.analyses) // len(few.analyses)
    return Rehearsal(stages, size + _UNDRAWN_BYTES * items.count(_UNDRAWN))


def _made_up(plan: Plan, example: Floats) -> Singles:
    """Vectors that follow the parameters, with skewed and correlated noise."""
    rng, size = stream(plan.deck.seed, "rehearsal"), len(example)
    stored = next(iter(plan.suites.values())).parameters.dtype.names or ()
    names = [
        name for name in stored if any(name in one.parameters for one in plan.analyses.values())
    ]
    values = np.vstack(
        [Mocks(s, np.arange(len(s.index))).values(names) for s in plan.suites.values()]
    )
    context = ((values - values.mean(0)) / np.maximum(values.std(0), 1e-9)).astype("f4")
    # Each further parameter is measured less well, as in lensing.
    slopes = (1 + rng.normal(0, 0.3, (len(names), size))) * 0.6 ** np.arange(len(names))[:, None]
    shared = rng.standard_normal((len(values), _NOISE_AXES), "f4")
    logs = rng.standard_normal((len(values), size), "f4") * np.float32(_NOISE * np.sqrt(size / 40))
    logs += np.hstack([context, shared]) @ np.vstack(
        [_SIGNAL * slopes, rng.normal(0, _NOISE / 2, (_NOISE_AXES, size))], dtype="f4"
    )
    return np.exp(logs, out=logs) * np.where(example, example, 1).astype("f4")


def _representatives(analyses: Sequence[AnalysisPlan]) -> Counter[str]:
    """The analyses to rehearse, and how many each stands for: two of each method at most."""
    methods: dict[object, list[AnalysisPlan]] = {}
    for one in sorted(analyses, key=lambda one: len(one.entries)):
        methods.setdefault((one.options.likelihood, one.options.compressor), []).append(one)
    halves = [
        half for own in methods.values() for half in (own[: len(own) // 2], own[len(own) // 2 :])
    ]
    return Counter({half[len(half) // 2].name: len(half) for half in halves if half})


def _train(plan: Plan, few: Plan, vectors: Singles, folder: RunFolder, work: Work) -> None:
    with work.everywhere():
        from hpcwl.pipeline.train import training_jobs

        everything = training_jobs(plan, vectors, folder / "models", 0)
        if any(one.options.likelihood == "neural" for one in plan.analyses.values()):
            import_module("hpcwl.inference.density")
            import_module("torch._dynamo")  # The first optimiser loads it, which takes seconds.
    sampler, work.pools = _Sampler(), [[], []]
    own = training_jobs(few, vectors, folder / "models", 0)
    for jobs, real, pool in zip(own[:2], everything[:2], work.pools, strict=True):
        for file, job in jobs.items():
            model = next(
                m
                for m in own.models.values()
                if file in [*m.members, *(c.file for c in m.compressors)]
            )
            inputs = [len(c.entries) for c in model.compressors if c.file == file]
            kind = file.split("-")[0], *(inputs or model.members)
            if kind[0] == "network":
                job = partial(
                    _briefly, job, min(_USUAL_EPOCHS, plan.deck.inference.max_epochs), sampler
                )
            save_weights(folder / f"models/{file}", sampler(kind, job, pool))
        pool[:] = np.resize(pool, len(real)).tolist()
    for name, model in own.models.items():
        model.save(name)


def _briefly(job: Callable[..., Weights], epochs: int, sampler: _Sampler) -> Weights:
    """A compressor's network takes minutes, so two epochs stand for all."""
    start = time.process_time()
    job(epochs=0)
    middle, weights = time.process_time(), job(epochs=2)
    trained = time.process_time() - middle
    sampler.spared_s = (trained - (middle - start)) * epochs / 2 - trained
    return weights


def _validate(
    evidence: "Evidence",
    stands_for: Counter[str],
    costs: Mapping[str, SuiteCost],
    training_s: float,
    work: Work,
) -> list[Any]:
    from hpcwl.pipeline.studies.sky_curve import SkyCurve
    from hpcwl.pipeline.validate import planned_studies, smallest_p_of

    sampler = _Sampler()
    done: dict[str, Weights] = {}
    items: list[Any] = []
    pool = work.new_pool()
    with work.everywhere():
        made, _ = planned_studies(evidence)
    for study in made:
        times = stands_for[study.analysis] or 1
        if isinstance(study, SkyCurve):
            pool += [share * training_s for share in study.training_shares]
            continue
        if loads := study.mock_loads():  # Those have been timed already.
            for file, (suite, skies, mocks) in zip(study.jobs(), loads, strict=True):
                if file not in done:
                    pool.append(skies * costs[suite].sky + mocks * costs[suite].mock)
                done[file] = {}
            items.append(_UNDRAWN)
            continue
        for file, job in (parts := study.jobs()).items():
            if file not in done:
                sizes = tuple(len(x.rows) for x in getattr(job, "args", ()) if hasattr(x, "rows"))
                kind = study.analysis, study.name, getattr(job, "func", job).__name__, sizes
                done[file] = sampler(kind, job, pool, times)
                save_weights(evidence.folder / f"validation/{file}", done[file])
        with work.everywhere(times):
            items += study.conclude([done[file] for file in parts], smallest_p_of(made))
    return items


def _draw(items: Sequence[Any], stands_for: Counter[str], path: Path, work: Work) -> None:
    from hpcwl.report.content import Picture, of_kind
    from hpcwl.report.style import save_picture

    pool = work.new_pool()
    for picture in of_kind(Picture, items):
        _Sampler()(
            None, partial(save_picture, picture, path, ""), pool, stands_for[picture.analysis] or 1
        )
    pool += [2 * float(np.mean(pool))] * items.count(_UNDRAWN)
