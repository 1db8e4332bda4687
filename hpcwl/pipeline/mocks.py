"""The `mocks` stage: all ranks make mocks and write their own rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from hpcwl.arrays import Flags, Floats, Ints, Singles
from hpcwl.maps.sphere import SphereLayout, SphereMaps
from hpcwl.parallel import store
from hpcwl.parallel.world import Team
from hpcwl.pipeline.plan import Plan
from hpcwl.pipeline.progress import pool_with_progress
from hpcwl.pipeline.skies import open_sky
from hpcwl.pipeline.suites import SuitePlan
from hpcwl.pipeline.survey import SphereSurvey
from hpcwl.skies.placements import Placement, SkyViewer
from hpcwl.streams import stream
from hpcwl.survey.sphere import Viewing, noise_map, observed_shear, source_sums

_BATCH_BYTES = 1 << 30  # For the sums of the mocks that share one pass over a sky's shells.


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
        starts = np.flatnonzero(np.diff(suite.index["sky"][rows])) + 1
        skies += [Batch(suite, part) for part in np.split(rows, starts) if len(part)]
    layout = plan.survey.layout
    most = max(1, _BATCH_BYTES // (4 * len(layout.pixels) * (3 * layout.bins + 2)))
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
        for shear, noise in shear_maps(plan, batch):
            vector = plan.vector.measure(SphereMaps.from_shear(plan.survey.layout, shear, noise))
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


def shear_maps(plan: Plan, batch: Batch) -> Iterator[tuple[Singles, Singles | None]]:
    """Each mock's shear and, if the statistics need one, its independent noise map."""
    survey, suite, seed = plan.survey, batch.suite, plan.deck.seed
    viewings = [_viewing(survey, suite, row) for row in batch.rows]
    viewer = _viewer(survey.layout, survey.sky_lmax, tuple(suite.placements))
    sky = open_sky(suite, batch.rows[0], survey, seed)
    all_sums = source_sums(sky, viewer, viewings, len(survey.layout.pixels))
    for row, viewing, sums in zip(batch.rows, viewings, all_sums, strict=True):
        mock = suite.index[["sky", "placement", "draw"]][row].tolist()
        in_data, apart = (
            [stream(seed, suite.name, *mock, number, purpose) for number in range(len(sums))]
            for purpose in ("noise", "noise map")
        )
        noise = noise_map(sums, viewing, survey.noise, apart) if plan.vector.needs_noise else None
        yield observed_shear(sums, viewing, survey.noise, in_data), noise


@lru_cache(maxsize=1)
def _viewer(layout: SphereLayout, lmax: int, placements: tuple[Placement, ...]) -> SkyViewer:
    return SkyViewer(layout.nside, lmax, layout.pixels, list(placements))


def _viewing(survey: SphereSurvey, suite: SuitePlan, row: int) -> Viewing:
    values = suite.parameters[row]
    realisation = int(values["nz_realisation"])
    drawn = survey.sources if realisation < 0 else survey.realisations[realisation].sources()
    return Viewing(
        placement=int(suite.index["placement"][row]),
        # The stored shift is from the nominal mean, so it includes the realisation's own.
        sources=[
            sources.shifted(nominal.mean_z - sources.mean_z + values[f"dz_{number}"])
            for number, (nominal, sources) in enumerate(zip(survey.sources, drawn, strict=True), 1)
        ],
        m=[values[f"m_{number + 1}"] for number in range(len(drawn))],
        a_ia=values["A_IA"],
        eta_ia=values["eta_IA"],
        source_bias=values["b_source"],
    )
