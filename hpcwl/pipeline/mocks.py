"""The `mocks` stage: all ranks make mocks and write their own rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hpcwl.arrays import Flags, Floats, Ints
from hpcwl.errors import InputError, Problem
from hpcwl.maps.base import MODES, MassMaps, Mode
from hpcwl.parallel import store
from hpcwl.parallel.world import Team
from hpcwl.pipeline import flat_mocks, sphere_mocks
from hpcwl.pipeline.flat_survey import FlatSurvey
from hpcwl.pipeline.plan import Plan
from hpcwl.pipeline.progress import pool_with_progress
from hpcwl.pipeline.suites import Mocks, SuitePlan
from hpcwl.skies.design import COSMOLOGICAL

_MOST_FAILED = 256  # After so many mocks that are not finite, a rank makes no more.
_BATCH_BYTES = 1 << 30  # For the shear of the mocks that share one pass over a sky.


@dataclass(frozen=True)
class Batch:
    """Mocks of one sky that one rank makes together. Rows count within the suite."""

    suite: SuitePlan
    rows: Ints

    def describe(self, row: int) -> str:
        _, _, sky, placement, draw = self.suite.index[row].tolist()
        return f"suite {self.suite.name}, sky {sky}, placement {placement}, draw {draw}"


def make_mocks(plan: Plan, path: Path, finished: Flags, team: Team) -> None:
    """Make the mocks that are not finished."""
    if finished.all():
        team.say(f"mocks: all {len(finished)} are finished")
        return
    failed: list[tuple[str, int]] = []
    with (
        store.writing(path, team) as write,
        pool_with_progress(team, "mocks", int((~finished).sum())) as pool,
    ):

        def work(batch: Batch) -> list[tuple[str, int]]:
            store_rows, start = plan.store_rows(batch.suite), len(failed)
            for row, vector in measured(plan, batch) if start < _MOST_FAILED else ():
                if (abs(vector) <= np.finfo(np.float32).max).all():
                    write(int(store_rows[row]), vector)
                else:
                    failed.append((batch.suite.name, row))
                pool.advance(1)
            return failed[start:]

        results = pool.map(work, batches(plan, finished, team.size))
    team.from_root(lambda: _refuse_failed(plan, [mock for part in results for mock in part]))


def _refuse_failed(plan: Plan, failed: Sequence[tuple[str, int]]) -> None:
    """Mocks fail where their parameters are extreme, so dropping them would bias the likelihood."""
    problems = []
    for name, suite in plan.suites.items():
        if not (rows := [row for own, row in failed if own == name]):
            continue
        mocks = Mocks(suite, np.array(rows))
        varying = [key for key in COSMOLOGICAL if suite.varies(key)] or ["Omega_m", "S8"]
        ranges = ", ".join(
            f"{key} {values.min():.3g} to {values.max():.3g}"
            for key, values in zip(varying, mocks.values(varying).T, strict=True)
        )
        problems.append(
            Problem(
                f"suites.{name}",
                f"{len(rows)} mocks have entries that are not finite, with {ranges}. "
                f"Their skies are {np.unique(mocks.skies).tolist()}.",
                "Mend those skies, or narrow the suite. Listing them in its `skip` drops them, "
                "which can bias the likelihood and shows in the report.",
            )
        )
    if problems:
        raise InputError(*problems)


def by_sky(suite: SuitePlan, rows: Ints) -> list[Batch]:
    """Rows of a suite, in the groups that share their input."""
    changes = np.diff(suite.index["sky"][rows]) != 0
    if suite.files_per_placement:
        changes |= np.diff(suite.index["placement"][rows]) != 0
    return [Batch(suite, part) for part in np.split(rows, np.flatnonzero(changes) + 1) if len(part)]


def parts_for_memory(plan: Plan, mocks: int) -> int:
    """How many passes over a sky its mocks need."""
    layout = plan.survey.layout
    return -(-mocks // max(1, _BATCH_BYTES // (4 * layout.pixel_count * (3 * layout.bins + 2))))


def batches(plan: Plan, finished: Flags, ranks: int) -> list[Batch]:
    """Whole skies while they keep all ranks busy; each suite's last few are shared by placement."""
    by_suite: dict[str, list[Batch]] = {}
    for suite in plan.suites.values():
        rows = np.flatnonzero(~finished[plan.store_rows(suite)])
        by_suite.setdefault(suite.suite, []).extend(by_sky(suite, rows))
    shared = []
    for skies in by_suite.values():
        left_over = len(skies) % ranks
        for number, sky in enumerate(skies):
            sharers = ranks // left_over if number >= len(skies) - left_over else 1
            parts = min(len(sky.rows), max(sharers, parts_for_memory(plan, len(sky.rows))))
            shared += [Batch(sky.suite, rows) for rows in np.array_split(sky.rows, parts)]
    return shared


def measured(plan: Plan, batch: Batch) -> Iterator[tuple[int, Floats]]:
    """The row and data vector of each mock. An error is marked with the mock that it hit."""
    rows = batch.rows.tolist()
    try:
        for maps in mass_maps(
            plan, batch, with_noise=plan.vector.needs_noise, modes=plan.vector.modes
        ):
            yield rows[0], plan.vector.measure(maps)
            rows.pop(0)
    except Exception as error:
        error.add_note(f"making the mock of {batch.describe(rows[0])}")
        raise


def mass_maps(
    plan: Plan, batch: Batch, *, with_noise: bool, modes: Sequence[Mode] = MODES
) -> Iterator[MassMaps]:
    """With at least these `modes`."""
    survey, rows = plan.survey, batch.rows.tolist()
    if isinstance(survey, FlatSurvey):
        return flat_mocks.mass_maps(survey, batch.suite, rows, with_noise=with_noise)
    return sphere_mocks.mass_maps(survey, batch.suite, rows, with_noise=with_noise, modes=modes)
