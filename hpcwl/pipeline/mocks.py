"""The `mocks` stage: all ranks make mocks and write their own rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hpcwl.arrays import Flags, Floats, Ints
from hpcwl.maps.base import MassMaps
from hpcwl.parallel import store
from hpcwl.parallel.world import Team
from hpcwl.pipeline import flat_mocks, sphere_mocks
from hpcwl.pipeline.flat_survey import FlatSurvey
from hpcwl.pipeline.plan import Plan
from hpcwl.pipeline.progress import pool_with_progress
from hpcwl.pipeline.suites import SuitePlan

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
    with (
        store.writing(path, team) as write,
        pool_with_progress(team, "mocks", int((~finished).sum())) as pool,
    ):

        def work(batch: Batch) -> None:
            store_rows = plan.store_rows(batch.suite)
            for row, vector in measured(plan, batch):
                write(int(store_rows[row]), vector)
                pool.advance(1)

        pool.map(work, batches(plan, finished, team.size))


def batches(plan: Plan, finished: Flags, ranks: int) -> list[Batch]:
    """Whole skies while they keep all ranks busy; the last few are shared out by placement."""
    skies = []
    for suite in plan.suites.values():
        rows = np.flatnonzero(~finished[plan.store_rows(suite)])
        changes = np.diff(suite.index["sky"][rows]) != 0
        if suite.files_per_placement:
            changes |= np.diff(suite.index["placement"][rows]) != 0
        starts = np.flatnonzero(changes) + 1
        skies += [Batch(suite, part) for part in np.split(rows, starts) if len(part)]
    layout = plan.survey.layout
    most = max(1, _BATCH_BYTES // (4 * layout.pixel_count * (3 * layout.bins + 2)))
    left_over = len(skies) % ranks
    shared = []
    for number, sky in enumerate(skies):
        sharers = ranks // left_over if number >= len(skies) - left_over else 1
        parts = min(len(sky.rows), max(sharers, -(-len(sky.rows) // most)))
        shared += [Batch(sky.suite, rows) for rows in np.array_split(sky.rows, parts)]
    return shared


def measured(plan: Plan, batch: Batch) -> Iterator[tuple[int, Floats]]:
    """The row and data vector of each mock. An error is marked with the mock that it hit."""
    rows = batch.rows.tolist()
    try:
        for maps in mass_maps(plan, batch):
            vector = plan.vector.measure(maps)
            bad = ~(abs(vector) <= np.finfo(np.float32).max)
            if bad.any():
                first = plan.vector.labels[bad.argmax()]
                raise ValueError(
                    f"{bad.sum()} entries are not finite, first {first}, "
                    f"at {batch.suite.cosmology(rows[0])}. Dropping the mock would bias the "
                    "likelihood, so mend its sky or narrow the suite."
                )
            yield rows[0], vector
            rows.pop(0)
    except Exception as error:
        error.add_note(f"making the mock of {batch.describe(rows[0])}")
        raise


def mass_maps(plan: Plan, batch: Batch) -> Iterator[MassMaps]:
    survey, rows, with_noise = plan.survey, batch.rows.tolist(), plan.vector.needs_noise
    if isinstance(survey, FlatSurvey):
        return flat_mocks.mass_maps(survey, batch.suite, rows, with_noise=with_noise)
    return sphere_mocks.mass_maps(survey, batch.suite, rows, with_noise=with_noise)
