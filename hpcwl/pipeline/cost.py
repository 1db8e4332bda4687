"""The cost of a run, from timing a sample of its own work."""

import heapq
import resource
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

import numpy as np

from hpcwl import threads
from hpcwl.deck.suites import Lognormal, ShellSuite
from hpcwl.formats import store
from hpcwl.pipeline.flat_survey import FlatSurvey
from hpcwl.pipeline.mocks import Batch, batches, by_sky, measured, parts_for_memory
from hpcwl.pipeline.plan import Plan
from hpcwl.pipeline.rehearsal import Rehearsal, SuiteCost, rehearse
from hpcwl.pipeline.resume import planned_contents
from hpcwl.pipeline.sky_files import shell_count
from hpcwl.pipeline.suites import BASELINE, SuitePlan

_SAMPLE_S = 3.0  # Each suite is timed on further skies for this long.
_MOST_SKIES, _MOCKS_TIMED = 8, 4


@dataclass(frozen=True)
class Estimate:
    """What was timed. Wall times for any number of ranks follow by playing the pools through."""

    plan: Plan
    start_s: float
    suites: dict[str, SuiteCost]
    mocks_bytes: int
    later: Rehearsal
    peak_bytes: int

    def wall_seconds(self, ranks: int, overhead_s: float = 0.0) -> dict[str, float]:
        """By stage. `overhead_s` is what taking a task costs."""
        tasks = batches(self.plan, np.zeros(self.plan.mock_count, bool), ranks)
        clocks, seen = [(0.0, rank) for rank in range(ranks)], set()
        for batch in tasks:
            (clock, rank), cost = clocks[0], self.suites[batch.suite.suite]
            clock += cost.sky + cost.mock * len(batch.rows) + overhead_s
            clock += cost.setup * ((rank, batch.suite.name) not in seen)
            seen.add((rank, batch.suite.name))
            heapq.heapreplace(clocks, (clock, rank))
        team = min(ranks, self.plan.deck.inference.ranks)
        later = {
            stage: work.on_each_rank + sum(_longest(pool, team, overhead_s) for pool in work.pools)
            for stage, work in self.later.stages.items()
        }
        return {"start": self.start_s, "mocks": max(clocks)[0]} | later

    def text(self, ranks: int) -> str:
        stages = self.wall_seconds(ranks)
        wall = sum(stages.values())
        lines = [f"cost on {ranks} ranks of one core, from a sample timed here:"]
        lines += [f"  {stage:9} {timedelta(seconds=round(s))}" for stage, s in stages.items()]
        lines += [
            f"wall time: {timedelta(seconds=round(wall))}",
            f"core-hours: {wall * ranks / 3600:.3g}",
            f"memory per rank: {self.peak_bytes / 1e9:.2f} GB "
            f"({self.mocks_bytes / 1e9:.2f} GB while making mocks)",
            f"disk: {self._disk_bytes() / 1e6:.1f} MB",
        ]
        if ranks > (team := self.plan.deck.inference.ranks) and self.later.stages:
            idle = (wall - stages["start"] - stages["mocks"]) * (ranks - team) / 3600
            lines.append(
                f"Ranks sleep for {idle:.3g} core-hours of these. `--until observe` ends "
                "before that."
            )
        return "\n".join(lines)

    def _disk_bytes(self) -> int:
        total = store.size_bytes(planned_contents(self.plan, {})) + self.later.disk_bytes
        for suite in self.plan.suites.values():
            if isinstance(suite.options, ShellSuite) and suite.options.cache:
                lmax, skies = self.plan.survey.sky_lmax, len(np.unique(suite.index["sky"]))  # type: ignore[union-attr]
                total += (
                    skies
                    * shell_count(suite, self.plan.survey.footprint[0])
                    * 4
                    * (lmax + 1)
                    * (lmax + 2)
                )
        return total


def _longest(tasks: Iterable[float], ranks: int, overhead_s: float) -> float:
    clocks = [0.0] * ranks
    for seconds in tasks:
        heapq.heapreplace(clocks, clocks[0] + seconds + overhead_s)
    return max(clocks)


def peak_bytes() -> int:
    """The most memory that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def estimate(plan: Plan) -> Estimate:
    """Time a few mocks of each suite, then rehearse the later stages on made-up vectors."""
    start_s, suites, example = time.process_time(), {}, np.empty(0)
    threads.count = 1
    for suite in plan.suites.values():
        if suite.variant == BASELINE:  # Its variants cost about the same.
            suites[suite.name], example = _time_suite(plan, suite)
    mocks_bytes = peak_bytes()
    with tempfile.TemporaryDirectory() as scratch:
        later = rehearse(plan, example, suites, Path(scratch))
    return Estimate(plan, start_s, suites, mocks_bytes, later, peak_bytes())


def _time_suite(plan: Plan, suite: SuitePlan) -> tuple[SuiteCost, np.ndarray]:
    """Also gives one of its vectors."""
    if isinstance(suite.options, ShellSuite):  # Nothing is written, and a first run has no cache.
        suite = replace(suite, options=suite.options.model_copy(update={"cache": None}))
    whole = by_sky(suite, np.arange(len(suite.index)))
    skies: Iterator[Batch] = (whole[number % len(whole)] for number in range(2 + _MOST_SKIES))
    start = _clock(suite)
    _, example = next(measured(plan, Batch(suite, next(skies).rows[:1])))
    first = _clock(suite) - start
    lone, full, deadline = [], [], time.monotonic() + _SAMPLE_S
    for sky, other in zip(skies, skies, strict=False):
        rows = np.array_split(other.rows, parts_for_memory(plan, len(other.rows)))[0]
        lone.append(_seconds(plan, Batch(suite, sky.rows[:1])))
        full.append(_seconds(plan, Batch(suite, rows)))
        if time.monotonic() > deadline:
            break
    one, all_rows = float(np.mean(lone)), float(np.mean(full))
    if len(rows) == 1:
        return SuiteCost(max(first - one, 0), 0, (one + all_rows) / 2), example
    mock = max(all_rows - one, 0) / (len(rows) - 1)
    return SuiteCost(max(first - one, 0), all_rows - mock * len(rows), mock), example


def _seconds(plan: Plan, batch: Batch) -> float:
    """The first mock pays for the sky, and the next few stand for the rest."""
    # The draws of a flat placement are made together, so whole placements are timed.
    together = batch.suite.options.draws if isinstance(plan.survey, FlatSurvey) else 1
    start, ends = _clock(batch.suite), []
    for number, _ in enumerate(measured(plan, batch)):
        ends.append(_clock(batch.suite) - start)
        if (
            number
            and not number % together
            and (number >= _MOCKS_TIMED or ends[-1] > ends[0] + _SAMPLE_S)
        ):
            break
    return ends[0] + (len(batch.rows) - 1) * (ends[-1] - ends[0]) / max(len(ends) - 1, 1)


def _clock(suite: SuitePlan) -> float:
    """Processor time does not mind a busy login node, but misses the wait for files."""
    return time.process_time() if isinstance(suite.options, Lognormal) else time.monotonic()
