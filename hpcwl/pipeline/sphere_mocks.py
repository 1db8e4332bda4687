"""Mass maps on the sphere from each kind of suite."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from hpcwl.arrays import Floats, Singles
from hpcwl.deck.suites import Convergence, GowerStreet
from hpcwl.errors import refuse
from hpcwl.formats.gower_street import open_run
from hpcwl.formats.healpix import read_maps
from hpcwl.maps.harmonics import Band, analyse_scalar
from hpcwl.maps.healpix import nside_of, regrade
from hpcwl.maps.sphere import SphereLayout, SphereMaps
from hpcwl.pipeline.sphere_survey import SphereSurvey
from hpcwl.pipeline.suites import SuitePlan
from hpcwl.skies.lognormal import lognormal_sky
from hpcwl.skies.placements import Placement, SkyViewer
from hpcwl.skies.sky import ConvergenceSky, ShellSky, Sky
from hpcwl.streams import stream
from hpcwl.survey.sphere import noise_map, observed_shear, source_sums
from hpcwl.theory.cosmology import background


def mass_maps(
    survey: SphereSurvey, suite: SuitePlan, rows: Sequence[int], *, with_noise: bool
) -> Iterator[SphereMaps]:
    """The maps of some mocks of one sky, from a single pass over its shells."""
    for shear, noise in shear_maps(survey, suite, rows, with_noise=with_noise):
        yield SphereMaps.from_shear(survey.layout, shear, noise)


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
        yield observed_shear(sums, viewing, survey.noise, in_data), noise


@lru_cache(maxsize=1)
def _viewer(layout: SphereLayout, lmax: int, placements: tuple[Placement, ...]) -> SkyViewer:
    return SkyViewer(layout.nside, lmax, layout.pixels, list(placements))


def _sky(survey: SphereSurvey, suite: SuitePlan, row: int) -> Sky:
    options, nside, lmax = suite.options, survey.layout.nside, survey.sky_lmax
    band = Band.whole(nside)
    if isinstance(options, GowerStreet):
        cone = open_run(options.path, int(suite.index["sky"][row]))
        return ShellSky(
            background(suite.cosmology(row)),
            cone.z_edges,
            lambda shell: analyse_scalar(cone.overdensity(shell, nside), lmax, band),
        )
    if isinstance(options, Convergence):
        alm = [analyse_scalar(whole_sky(path, nside), lmax, band) for path in options.maps]
        return ConvergenceSky(np.stack(alm) * np.float32(options.scale))
    return lognormal_sky(suite.shell_theory(row, lmax), nside, *suite.sky_key(row))


def whole_sky(path: Path, nside: int) -> Floats:
    """A map without holes, averaged down to `nside`."""
    values = read_maps(path)[0]
    if missing := np.isnan(values).sum():
        raise refuse(path, f"has {missing} UNSEEN or NaN pixels.", "Give a full-sky map.")
    if (given := nside_of(len(values))) < nside:
        raise refuse(path, f"has nside {given}, below {nside}.", "Lower maps.nside.")
    return regrade(values, nside)
