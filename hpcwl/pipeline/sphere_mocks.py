"""Mass maps on the sphere from each kind of suite."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from hpcwl.arrays import Alm, Floats, Singles
from hpcwl.deck.suites import Lognormal, ShellSuite, SpherePlanes
from hpcwl.errors import refuse
from hpcwl.formats.healpix import Ordering, open_sky
from hpcwl.maps.base import Mode
from hpcwl.maps.harmonics import Band, analyse_scalar
from hpcwl.maps.healpix import regrade
from hpcwl.maps.sphere import SphereLayout, SphereMaps
from hpcwl.pipeline.sky_files import plane_files, reduced_shells, require_nside
from hpcwl.pipeline.sphere_survey import SphereSurvey
from hpcwl.pipeline.suites import SuitePlan
from hpcwl.skies.lognormal import lognormal_sky
from hpcwl.skies.placements import Placement, SkyViewer
from hpcwl.skies.sky import ConvergenceSky, ShellSky, Sky
from hpcwl.streams import stream
from hpcwl.survey.sphere import noise_map, observed_shear, source_sums
from hpcwl.theory.cosmology import background


def mass_maps(
    survey: SphereSurvey,
    suite: SuitePlan,
    rows: Sequence[int],
    *,
    with_noise: bool,
    modes: Sequence[Mode],
) -> Iterator[SphereMaps]:
    """The maps of some mocks of one sky, from a single pass over its shells."""
    for shear, noise in shear_maps(survey, suite, rows, with_noise=with_noise):
        yield SphereMaps.from_shear(survey.layout, shear, noise, modes)


def shear_maps(
    survey: SphereSurvey, suite: SuitePlan, rows: Sequence[int], *, with_noise: bool
) -> Iterator[tuple[Singles, Singles | None]]:
    """Each mock's shear and, if asked for, its independent noise map."""
    viewings = [suite.viewing(row) for row in rows]
    viewer = _viewer(survey.layout, survey.sky_lmax, tuple(suite.placements))
    all_sums = source_sums(
        _sky(survey, suite, rows[0]), viewer, viewings, len(survey.layout.pixels)
    )
    for row, viewing, sums in zip(rows, viewings, all_sums, strict=True):
        in_data, apart = (
            [stream(*suite.mock_key(row), number, purpose) for number in range(len(sums))]
            for purpose in ("noise", "noise map")
        )
        noise = noise_map(sums, viewing, survey.noise, apart) if with_noise else None
        yield sum(suite.additive, observed_shear(sums, viewing, survey.noise, in_data)), noise


@lru_cache(maxsize=1)
def _viewer(layout: SphereLayout, lmax: int, placements: tuple[Placement, ...]) -> SkyViewer:
    return SkyViewer(layout.nside, lmax, layout.pixels, list(placements))


def _sky(survey: SphereSurvey, suite: SuitePlan, row: int) -> Sky:
    options, nside, lmax = suite.options, survey.layout.nside, survey.sky_lmax
    if isinstance(options, Lognormal):
        return lognormal_sky(suite.shell_theory(row, lmax), nside, *suite.sky_key(row))
    space = background(suite.cosmology(row))
    if isinstance(options, ShellSuite):
        z_edges, alm = reduced_shells(suite, row, nside, lmax)
        return ShellSky(space, z_edges, lambda shell: alm[shell])
    assert isinstance(options, SpherePlanes)
    z, files = plane_files(suite, row)

    def convergence(index: int) -> Alm:
        values = whole_sky(files[index], nside, options.ordering)
        return analyse_scalar(values, lmax, Band.whole(nside)) * np.float32(options.scale)

    return ConvergenceSky(space, z, convergence)


def whole_sky(path: Path, nside: int, ordering: Ordering | None) -> Floats:
    """A map without holes, averaged down to `nside`."""
    with open_sky(path, ordering) as sky:
        require_nside(path, sky.nside, nside)
        values = sky.read(0)
    if missing := np.isnan(values).sum():
        raise refuse(path, f"has {missing} UNSEEN or NaN pixels.", "Give a full-sky map.")
    return regrade(values, nside)
