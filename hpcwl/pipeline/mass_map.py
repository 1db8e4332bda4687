"""`hpcwl map`: mass maps of a catalogue, with no deck."""

from pathlib import Path
from typing import Any

import numpy as np

from hpcwl.deck.catalogue import Catalogue
from hpcwl.deck.load import validated
from hpcwl.deck.survey import FlatMapping
from hpcwl.errors import InputError, Problem, refuse
from hpcwl.formats.files import replacing
from hpcwl.formats.fits import is_fits
from hpcwl.formats.mass_maps import world_coordinates, write_mass_maps
from hpcwl.maps.flat import FlatMaps
from hpcwl.options import Options
from hpcwl.pipeline.flat_survey import catalogue_fields
from hpcwl.report.mass_maps import draw_mass_maps
from hpcwl.survey.fields import flat_layout


class _Request(Options):
    catalogue: Catalogue
    maps: FlatMapping


def make_map(options: dict[str, Any], output: Path) -> str:
    """Write the FITS file and a picture beside it, and describe them."""
    problems: list[Problem] = []
    request = validated(_Request, options, Path(), problems)
    if problems or request is None:
        raise InputError(*problems)
    if output.resolve() in request.catalogue.path or not is_fits(output):
        raise refuse(output, "is the catalogue itself, or no FITS name.", "Give -o MAP.fits.")
    fields = catalogue_fields(request.catalogue, request.maps, None)
    maps = FlatMaps.from_shear(flat_layout(fields), [field.observed for field in fields], None)
    picture = Path(str(output).removesuffix(".gz")).with_suffix(".png")
    try:
        write_mass_maps(output, maps, request.maps.smooth_arcmin)
        with replacing(picture) as scratch:
            draw_mass_maps(maps, [world_coordinates(field.grid) for field in fields], scratch)
    except OSError as error:
        raise refuse(output, f"cannot be written ({error}).", "Choose another -o.") from error
    lines = []
    for number, (field, values) in enumerate(zip(fields, maps.fields, strict=True), 1):
        e, b = (
            " ".join(f"{one[field.mask].std():.4f}" for one in part)
            for part in (values.real, values.imag)
        )
        equal = all(np.ptp(one.weight) == 0 for one in field.bins)
        lines.append(
            f"field {number}: {sum(len(one.pixel) for one in field.bins)} galaxies"
            f"{' of equal weight' * equal}, {field.grid.shape[0]} x {field.grid.shape[1]} pixels, "
            f"{field.mask.sum() * (field.grid.pixel_arcmin / 60) ** 2:.2f} deg^2; "
            f"dispersion of E {e}, of B {b}"
        )
    return "\n".join([*lines, f"Wrote {output} and {picture}"])
