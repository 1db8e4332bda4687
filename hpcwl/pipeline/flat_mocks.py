"""Mass maps of flat fields from each kind of suite."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from pathlib import Path

import numpy as np

from hpcwl.arrays import Floats, Singles
from hpcwl.deck.suites import FlatPlanes, Lognormal, Planes, SpherePlanes
from hpcwl.errors import refuse
from hpcwl.formats.healpix import sample_maps
from hpcwl.formats.planes import read_image
from hpcwl.maps.flat import FlatMaps, Shear, kaiser_squires
from hpcwl.maps.grid import Grid
from hpcwl.pipeline.flat_survey import FlatSurvey
from hpcwl.pipeline.suites import SuitePlan
from hpcwl.skies.flat import lognormal_planes, repixelled, sphere_sampler, theory_lmax, tiled
from hpcwl.skies.sky import SourcePlanes
from hpcwl.streams import stream
from hpcwl.survey.flat import observed_shear, psf_residual
from hpcwl.survey.shapes import SIGNS
from hpcwl.theory.cosmology import background

# Kaiser-Squires recovers most of kappa from the right signs, and none from wrong ones.
_LEAST_RECOVERED = 0.4


def mass_maps(
    survey: FlatSurvey, suite: SuitePlan, rows: Sequence[int], *, with_noise: bool
) -> Iterator[FlatMaps]:
    """The maps of some mocks of one sky. The draws of a placement share its planes."""
    for _, group in groupby(rows, lambda row: suite.index["placement"][row]):
        draws = list(group)
        shear: dict[int, list[Shear]] = {row: [] for row in draws}
        for number, field in enumerate(survey.fields):
            planes = source_planes(suite, draws[0], number, field.grid)
            for row in draws:
                shear[row].append(_shear(survey, suite, row, number, planes))
        for row in draws:
            fields = range(len(survey.fields))
            noise = [_shear(survey, suite, row, n, None) for n in fields] if with_noise else None
            yield FlatMaps.from_shear(survey.layout, shear.pop(row), noise)


def _shear(
    survey: FlatSurvey, suite: SuitePlan, row: int, number: int, planes: SourcePlanes | None
) -> Shear:
    field, key = survey.fields[number], (*suite.mock_key(row), "field", number)
    purpose = "noise" if planes else "noise map"
    rngs = [stream(*key, index, purpose) for index in range(len(field.bins))]
    shear = observed_shear(field, planes, suite.viewing(row), rngs)
    if planes and survey.psf_spectrum:
        residual = psf_residual(field, *survey.psf_spectrum, stream(*key, "psf"))
        shear += np.float32(suite.parameters["A_psf"][row]) * residual
    return shear


def source_planes(suite: SuitePlan, row: int, number: int, grid: Grid) -> SourcePlanes:
    """The lensing of field `number` in the placement of a mock."""
    options, placement = suite.options, int(suite.index["placement"][row])
    rng = stream(*suite.sky_key(row), placement, "field", number, "density")
    if isinstance(options, Lognormal):
        return lognormal_planes(suite.shell_theory(row, theory_lmax(grid)), grid, rng)
    assert isinstance(options, Planes)
    order = np.argsort(options.redshifts)
    files = [plane_files(options, int(suite.index["sky"][row]))[plane] for plane in order]
    lensing = np.zeros((len(files) + 1, grid.size, 3), np.float32)
    if isinstance(options, SpherePlanes):
        sample = sphere_sampler(grid, suite.placements[placement])
        for target, path in zip(lensing[1:], files, strict=True):
            target[:] = sample(_sphere_plane(path, options, grid))
        _check_signs(files[-1], lensing[-1].reshape(*grid.shape, 3))
    else:
        assert isinstance(options, FlatPlanes)
        corner = rng.random(2)
        for target, image in zip(
            lensing[1:], _images(tuple(files), options.side_deg, grid.pixel_arcmin), strict=True
        ):
            target[:] = tiled(image, grid, corner)
    z = np.array([0, *sorted(options.redshifts)])
    return SourcePlanes(background(suite.cosmology(row)), z, lensing, None)


def plane_files(options: Planes, sky: int) -> list[Path]:
    numbers = range(1, len(options.redshifts) + 1)
    return [options.path / options.pattern.format(sky=sky, plane=plane) for plane in numbers]


def _sphere_plane(path: Path, options: SpherePlanes, grid: Grid) -> Callable[[Floats], Floats]:
    signs = np.array([1, *SIGNS[options.signs]])[:, None]
    return lambda points: signs * sample_maps(path, points, 3, grid.pixel_arcmin)


def _check_signs(path: Path, plane: Singles) -> None:
    # Gradients weigh the small scales, which the edges of a field do not spoil.
    recovered = np.diff(kaiser_squires(plane[..., 1] + 1j * plane[..., 2]).real)[2:-2, 2:-2]
    given = np.diff(plane[..., 0])[2:-2, 2:-2]
    if not np.sum(recovered * given) >= _LEAST_RECOVERED * np.sum(given**2):
        raise refuse(path, "has shear that does not match its kappa.", "Change the suite's signs.")


@lru_cache(maxsize=1)  # The fields and placements of one sky share its images.
def _images(files: tuple[Path, ...], side_deg: float | None, pixel_arcmin: float) -> list[Singles]:
    images = []
    for path in files:
        image, stated_deg = read_image(path)
        side = side_deg or stated_deg
        if not side or not np.isclose(side, stated_deg or side):
            cause = f"has ANGLE = {stated_deg} degrees, and the suite's side_deg is {side_deg}."
            raise refuse(path, cause, "Give the side of the map in one of them.")
        if round(60 * side / pixel_arcmin) > len(image):
            cause = (
                f"has pixels of {60 * side / len(image):.3g} arcmin, and the maps {pixel_arcmin:g}."
            )
            raise refuse(path, cause, "Raise maps.pixel_arcmin.")
        images.append(repixelled(image, side, pixel_arcmin))
    return images
