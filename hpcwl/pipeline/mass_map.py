"""`hpcwl map`: mass maps of a catalogue, with no deck. Ranks share out the reading."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from hpcwl.deck.catalogue import Catalogue
from hpcwl.deck.load import checked
from hpcwl.deck.survey import FlatMapping, SphereMapping
from hpcwl.errors import InputError, Problem, refuse
from hpcwl.formats import mass_maps
from hpcwl.formats.files import reading, replacing
from hpcwl.formats.fits import is_fits
from hpcwl.maps import harmonics
from hpcwl.maps.flat import FlatMaps
from hpcwl.maps.sphere import SphereLayout
from hpcwl.options import Options
from hpcwl.pipeline import catalogue
from hpcwl.pipeline.catalogue import Mapper
from hpcwl.pipeline.flat_survey import catalogue_fields
from hpcwl.report.mass_maps import flat_maps, sphere_maps
from hpcwl.report.style import DOTS_PER_INCH
from hpcwl.survey.fields import flat_layout
from hpcwl.validation.signs import flat_sign_problems, sphere_sign_problems


class _SmoothedSphere(SphereMapping):
    smooth_arcmin: float = Field(0.0, ge=0, le=3600)


class _FlatRequest(Options):
    catalogue: Catalogue
    maps: FlatMapping


class _SphereRequest(Options):
    catalogue: Catalogue
    maps: _SmoothedSphere


def make_map(options: dict[str, Any], output: Path, mapper: Mapper) -> int:
    """Write the FITS file and a picture beside it. Returns 3 if the signs look wrong."""
    request = checked(_SphereRequest if "nside" in options["maps"] else _FlatRequest, options)
    assert isinstance(request, _SphereRequest | _FlatRequest)
    if output.resolve() in request.catalogue.path or not is_fits(output):
        raise refuse(output, "is the catalogue itself, or no FITS name.", "Give -o MAP.fits.")
    picture = Path(str(output).removesuffix(".gz")).with_suffix(".png")
    if isinstance(request, _SphereRequest):
        problems = _sphere(request, output, picture, mapper)
    else:
        problems = _flat(request, output, picture, mapper)
    print(f"Wrote {output} and {picture}", flush=True)
    if problems and request.catalogue.check_signs:
        print(f"FAILED:\n{InputError(*problems)}", file=sys.stderr, flush=True)
        return 3
    return 0


def _dispersions(e: np.ndarray, b: np.ndarray) -> str:
    of_e, of_b = (" ".join(f"{x:.3g}" for x in np.std(values, axis=1)) for values in (e, b))
    return f"dispersion of E {of_e}, of B {of_b}"


def _flat(request: _FlatRequest, output: Path, picture: Path, mapper: Mapper) -> list[Problem]:
    fields, smooth_arcmin = (
        catalogue_fields(request.catalogue, request.maps, None, mapper),
        request.maps.smooth_arcmin,
    )
    shear = [field.observed for field in fields]
    maps = FlatMaps.from_shear(flat_layout(fields), shear, None)
    with reading(output, "place to write to"), replacing(picture) as scratch:
        mass_maps.write_flat_maps(output, maps, smooth_arcmin)
        joint = [np.average(field, 0, maps.layout.densities) for field in maps.fields]
        places = [mass_maps.world_coordinates(field.grid) for field in fields]
        flat_maps(joint, maps.layout.masks, places).savefig(scratch, dpi=DOTS_PER_INCH)
    for number, (field, values) in enumerate(zip(fields, maps.fields, strict=True), 1):
        equal = all(np.ptp(one.weight) == 0 for one in field.bins)
        print(
            f"field {number}: {sum(len(one.pixel) for one in field.bins)} galaxies"
            f"{' of equal weight' * equal}, {field.grid.shape[0]} x {field.grid.shape[1]} pixels, "
            f"{field.mask.sum() * (field.grid.pixel_arcmin / 60) ** 2:.2f} deg^2; "
            + _dispersions(values.real[:, field.mask], values.imag[:, field.mask])
        )
    return flat_sign_problems(str(request.catalogue.path[0]), maps.layout, shear, smooth_arcmin)


def _sphere(request: _SphereRequest, output: Path, picture: Path, mapper: Mapper) -> list[Problem]:
    options, nside = request.catalogue, request.maps.nside
    bins = catalogue.in_pixels(options.path, options, nside, mapper, keep_galaxies=False)
    extra_m = catalogue.extra_m(options, len(bins), None)
    masks = [one.observed for one in bins]
    pixels = np.flatnonzero(np.any(masks, axis=0))
    layout = SphereLayout(nside=nside, lmax=2 * nside, densities=(1.0,) * len(bins), pixels=pixels)
    shear = np.stack([bins.pop(0).shear(pixels, m) for m in extra_m])
    ell, sphere = np.arange(layout.lmax + 1.0), harmonics.Band.whole(nside)
    window = np.exp(-ell * (ell + 1) * np.radians(request.maps.smooth_arcmin / 60) ** 2 / 2)
    maps = []
    for number, (one, mask) in enumerate(zip(shear, masks, strict=True), 1):
        e, b = (
            harmonics.synthesise(harmonics.filtered(alm[0], window), layout.lmax, sphere)
            for alm in layout.from_shear(one[None]).values()
        )
        maps.append((e, b, mask))
        area_deg2 = mask.sum() * (layout.pixel_arcmin / 60) ** 2
        print(f"bin {number}: {area_deg2:.0f} deg^2; {_dispersions(e[None, mask], b[None, mask])}")
    with reading(output, "place to write to"), replacing(picture) as scratch:
        mass_maps.write_sphere_maps(output, maps, request.maps.smooth_arcmin)
        sphere_maps(maps).savefig(scratch, dpi=DOTS_PER_INCH)
    return sphere_sign_problems(str(options.path[0]), layout, shear)
