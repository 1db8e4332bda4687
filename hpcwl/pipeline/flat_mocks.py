"""Mass maps of flat fields from each kind of suite."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

import numpy as np

from hpcwl.arrays import Singles
from hpcwl.deck.suites import Catalogues, FlatPlanes, Lognormal, Planes, SpherePlanes
from hpcwl.errors import refuse, unsuitable
from hpcwl.formats.healpix import SkyFile, open_sky
from hpcwl.formats.images import Raw, open_images
from hpcwl.formats.sky_tables import read_slics_galaxies
from hpcwl.maps.flat import FlatMaps, Shear
from hpcwl.maps.grid import Grid
from hpcwl.maps.healpix import pixel_arcmin as healpix_arcmin
from hpcwl.pipeline import catalogue
from hpcwl.pipeline.flat_survey import FlatSurvey
from hpcwl.pipeline.sky_files import catalogue_files, plane_files
from hpcwl.pipeline.suites import SuitePlan
from hpcwl.skies import flat
from hpcwl.skies.sky import SourcePlanes
from hpcwl.streams import stream
from hpcwl.survey.fields import make_field, on_grid
from hpcwl.survey.flat import observed_shear, psf_residual
from hpcwl.theory.cosmology import background


def mass_maps(
    survey: FlatSurvey, suite: SuitePlan, rows: Sequence[int], *, with_noise: bool
) -> Iterator[FlatMaps]:
    """The maps of some mocks of one sky. The draws of a placement share its planes."""
    fields = range(len(survey.fields))
    for _, group in groupby(rows, lambda row: suite.index["placement"][row]):
        draws = list(group)
        if isinstance(suite.options, Catalogues):
            shear = {draws[0]: _catalogue_shear(survey, suite, draws[0])}
        else:
            shear = {row: [] for row in draws}
            for number in fields:
                planes = source_planes(suite, draws[0], number, survey.fields[number].grid)
                for row in draws:
                    shear[row].append(_shear(survey, suite, row, number, planes))
        for row in draws:
            noise = [_shear(survey, suite, row, n, None) for n in fields] if with_noise else None
            for target, additive in zip(shear[row], suite.additive, strict=False):
                target += additive
            yield FlatMaps.from_shear(survey.layout, shear.pop(row), noise)


def _shear(
    survey: FlatSurvey, suite: SuitePlan, row: int, number: int, planes: SourcePlanes | None
) -> Shear:
    field, key = survey.fields[number], (*suite.mock_key(row), "field", number)
    purpose = "noise" if planes else "noise map"
    rngs = [stream(*key, index, purpose) for index in range(len(field.bins))]
    shear = observed_shear(field, planes, suite.viewing(row), rngs)
    return shear + _psf(survey, suite, row, number) if planes and survey.psf_spectrum else shear


def _psf(survey: FlatSurvey, suite: SuitePlan, row: int, number: int) -> Shear | float:
    if not survey.psf_spectrum:
        return 0.0
    rng = stream(*suite.mock_key(row), "field", number, "psf")
    residual = psf_residual(survey.fields[number], *survey.psf_spectrum, rng)
    return np.float32(suite.parameters["A_psf"][row]) * residual


def _catalogue_shear(survey: FlatSurvey, suite: SuitePlan, row: int) -> list[Shear]:
    """A mock catalogue, treated as the data are but on the data's grids and masks."""
    assert isinstance(suite.options, Catalogues)
    files, options = catalogue_files(suite, row), suite.options.catalogue
    galaxies = catalogue.whole(files, options)
    found = options.bins or int(galaxies.shapes.bin.max()) + 1
    extra_m = catalogue.extra_m(options, found, survey.layout.bins)
    shear = []
    for number, field in enumerate(survey.fields):
        with unsuitable(files[0]):
            own = make_field(
                on_grid(galaxies, field.grid), field.smooth_arcmin, extra_m, field.mask
            )
        shear.append(own.observed + _psf(survey, suite, row, number))
    return shear


def source_planes(suite: SuitePlan, row: int, number: int, grid: Grid) -> SourcePlanes:
    """The lensing of field `number` in the placement of a mock."""
    options, placement = suite.options, int(suite.index["placement"][row])
    rng = stream(*suite.sky_key(row), placement, "field", number, "density")
    if isinstance(options, Lognormal):
        return flat.lognormal_planes(suite.shell_theory(row, flat.theory_lmax(grid)), grid, rng)
    assert isinstance(options, Planes)
    z, files = plane_files(suite, row)
    lensing = np.zeros((len(files) + 1, grid.size, 3), np.float32)
    if isinstance(options, SpherePlanes):
        view = flat.SphereView.of(grid, suite.placements[placement])
        signs = None
        for target, path in zip(lensing[:0:-1], files[::-1], strict=True):
            with open_sky(path, options.ordering) as sky:
                require_fine(sky, grid.pixel_arcmin)
                values = sky.at(view.points, 3)
            with unsuitable(path):
                signs = signs or view.signs(values)  # The farthest plane shows them best.
            target[:] = view.on_grid(values, signs)
    else:
        assert isinstance(options, FlatPlanes)
        corner = rng.random(2)
        images = _images(tuple(files), options.side_deg, options.format, grid.pixel_arcmin)
        for target, image in zip(lensing[1:], images, strict=True):
            target[:] = flat.tiled(image, grid, corner)
    lensing *= np.float32(options.scale)
    return SourcePlanes(background(suite.cosmology(row)), z, lensing, None)


def require_fine(sky: SkyFile, pixel_arcmin: float) -> None:
    sky.require(3)
    _require_smaller(sky.path, healpix_arcmin(sky.nside), pixel_arcmin)


def _require_smaller(path: Path, given_arcmin: float, pixel_arcmin: float) -> None:
    if given_arcmin > 1.001 * pixel_arcmin:
        cause = f"has pixels of {given_arcmin:.3g} arcmin, larger than the maps' {pixel_arcmin:g}."
        raise refuse(path, cause, "Raise maps.pixel_arcmin, or give finer maps.")


def flat_plane(
    path: Path,
    side_deg: float | None,
    form: Raw | Literal["slics_catalogue"] | None,
    pixel_arcmin: float,
    *,
    read: bool,
) -> Singles | None:
    """A file's convergence and shear (n, n, 3) in the maps' pixels; only checked unless `read`."""
    if form == "slics_catalogue":
        if not side_deg:
            raise refuse(path, "does not state its angular scale.", "Give the suite's side_deg.")
        galaxies = read_slics_galaxies(path, read=read)
        with unsuitable(path):
            return flat.from_galaxies(galaxies, side_deg, pixel_arcmin) if read else None
    with open_images(path, form) as (image, *_):
        ny, *others = image.data.shape
        if others != [ny]:
            raise refuse(path, f"has the shape {image.data.shape}.", "Give a square map.")
        given_arcmin = image.pixel_arcmin(side_deg and 60 * side_deg / ny, "the suite's side_deg")
        _require_smaller(path, given_arcmin, pixel_arcmin)
        values = image.read() if read else None
    if values is not None and (bad := np.isnan(values).sum()):
        raise refuse(path, f"has {bad} pixels that are NaN or UNSEEN.", "Give a whole map.")
    return None if values is None else flat.repixelled(values, given_arcmin, pixel_arcmin)


@lru_cache(maxsize=1)  # The fields and placements of one sky share its images.
def _images(
    files: tuple[Path, ...], side_deg: float | None, form: Any, pixel_arcmin: float
) -> list:
    return [flat_plane(path, side_deg, form, pixel_arcmin, read=True) for path in files]
