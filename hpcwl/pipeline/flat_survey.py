"""Build the flat fields that a deck describes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import healpy as hp
import numpy as np

from hpcwl.arrays import Floats
from hpcwl.deck.catalogue import Catalogue
from hpcwl.deck.survey import FlatMapping, Survey
from hpcwl.errors import InputError, Problem, refuse, unsuitable
from hpcwl.formats.spectrum import read_spectrum
from hpcwl.maps.flat import FlatLayout
from hpcwl.pipeline import catalogue
from hpcwl.pipeline.catalogue import Mapper
from hpcwl.pipeline.survey import BuiltSurvey, redshifts
from hpcwl.streams import stream
from hpcwl.survey.fields import Field, PlacedGalaxies, flat_layout, make_field, placed
from hpcwl.survey.footprint import box_width_deg
from hpcwl.survey.made_up import made_up

_FOOTPRINT_NSIDE = 128
_MOST_MADE_UP_GALAXIES = 300_000_000


@dataclass(frozen=True, kw_only=True)
class FlatSurvey(BuiltSurvey):
    layout: FlatLayout
    fields: list[Field]
    psf_spectrum: tuple[Floats, Floats] | None


def build_flat_survey(survey: Survey, maps: FlatMapping, seed: int, mapper: Mapper) -> FlatSurvey:
    unusable = ["mask", "polygon", "noise_variance", *(["boxes_deg"] if survey.catalogue else [])]
    remedy = "Give a catalogue alone, or boxes_deg with densities."
    if given := [key for key in unusable if getattr(survey, key)]:
        raise InputError(
            *(Problem(f"survey.{k}", "does not suit flat fields.", remedy) for k in given)
        )
    sources, realisations = redshifts(survey)
    psf_spectrum = read_spectrum(survey.psf_spectrum) if survey.psf_spectrum else None
    if survey.catalogue:
        fields = catalogue_fields(survey.catalogue, maps, len(sources), mapper)
    else:
        fields = _fields("survey.boxes_deg", _made_up(survey, maps, seed), maps, [0] * len(sources))
    points = np.concatenate([field.grid.points()[field.mask.ravel()] for field in fields])
    return FlatSurvey(
        layout=flat_layout(fields, exact=maps.exact),
        footprint=(_FOOTPRINT_NSIDE, np.unique(hp.vec2pix(_FOOTPRINT_NSIDE, *points.T))),
        sources=sources,
        realisations=realisations,
        fields=fields,
        psf_spectrum=psf_spectrum,
    )


def catalogue_fields(
    options: Catalogue, maps: FlatMapping, bins: int | None, mapper: Mapper
) -> list[Field]:
    galaxies = catalogue.whole(options.path, options, mapper)
    extra_m = catalogue.extra_m(options, options.bins or int(galaxies.shapes.bin.max()) + 1, bins)
    on_grids = placed(galaxies, maps.pixel_arcmin, maps.smooth_arcmin)
    return _fields(str(options.path[0]), on_grids, maps, extra_m)


def _fields(
    where: str, on_grids: Iterable[PlacedGalaxies], maps: FlatMapping, extra_m: Sequence[float]
) -> list[Field]:
    with unsuitable(where):
        return [make_field(galaxies, maps.smooth_arcmin, extra_m) for galaxies in on_grids]


def _made_up(survey: Survey, maps: FlatMapping, seed: int) -> Iterable[PlacedGalaxies]:
    boxes, density = survey.boxes_deg or (), np.array(survey.density_arcmin2)
    count = 3600 * density.sum() * sum(box_width_deg(box) * (box[3] - box[2]) for box in boxes)
    if count > _MOST_MADE_UP_GALAXIES:
        raise refuse("survey.boxes_deg", f"would hold {count:.1e} galaxies.", "Use the sphere.")
    for number, box in enumerate(boxes):
        yield made_up(
            box,
            pixel_arcmin=maps.pixel_arcmin,
            smooth_arcmin=maps.smooth_arcmin,
            density_arcmin2=density,
            sigma_e=np.array(survey.sigma_e),
            holes=survey.holes,
            rng=stream(seed, "survey", number, "galaxies"),
        )
