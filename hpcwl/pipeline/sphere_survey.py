"""Build the spherical survey that a deck describes, reading its files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hpcwl.arrays import Floats, Singles
from hpcwl.deck.catalogue import Catalogue
from hpcwl.deck.survey import SphereMapping, Survey
from hpcwl.errors import InputError, Problem, collecting, refuse
from hpcwl.formats.healpix import Ordering, open_sky, read_coverage, read_maps
from hpcwl.formats.polygon import read_polygon
from hpcwl.maps.healpix import nside_of, pixel_arcmin
from hpcwl.maps.sphere import SphereLayout
from hpcwl.pipeline import catalogue
from hpcwl.pipeline.catalogue import Mapper
from hpcwl.pipeline.survey import BuiltSurvey, redshifts, require_per_bin
from hpcwl.survey.footprint import box_coverage, polygon_coverage
from hpcwl.survey.noise import GaussianNoise, RotatedGalaxies, ShapeNoise
from hpcwl.survey.pixelled import PixelledBin


@dataclass(frozen=True, kw_only=True)
class SphereSurvey(BuiltSurvey):
    layout: SphereLayout
    noise: list[ShapeNoise]
    observed: Singles | None  # The shear (bins, 2, footprint pixels) of a catalogue.

    @property
    def sky_lmax(self) -> int:
        """Skies hold all accurate multipoles whatever the maps keep, since the mask mixes them."""
        return max(2 * self.layout.nside, self.layout.lmax)


def build_sphere_survey(survey: Survey, maps: SphereMapping, mapper: Mapper = map) -> SphereSurvey:
    problems: list[Problem] = []
    if survey.psf_spectrum:
        problems.append(Problem("survey.psf_spectrum", "is for flat fields only.", "Remove it."))
    with collecting(problems):
        coverage = _coverage(survey, maps.nside)
    with collecting(problems):
        sources, realisations = redshifts(survey)
    bins: list[PixelledBin] = []
    with collecting(problems):
        if options := survey.catalogue:
            bins = catalogue.in_pixels(
                options.path, options, maps.nside, mapper, keep_galaxies=True
            )
    if problems:
        raise InputError(*problems)
    if coverage is None:
        coverage = np.any([one.observed for one in bins], axis=0).astype(np.float64)
    pixels = np.flatnonzero(coverage)
    layout = SphereLayout(
        nside=maps.nside,
        lmax=maps.lmax or 2 * maps.nside,
        densities=survey.density_arcmin2 or (1.0,) * len(sources),
        pixels=pixels,
        exact=maps.exact,
        mask_convergence=maps.mask_convergence,
    )
    noise: Sequence[ShapeNoise]
    if survey.catalogue:
        noise, observed = _from_galaxies(survey.catalogue, bins, layout)
    else:
        noise, observed = _gaussian_noise(survey, layout, coverage[pixels]), None
    return SphereSurvey(
        layout=layout,
        footprint=(maps.nside, pixels),
        sources=sources,
        realisations=realisations,
        noise=list(noise),
        observed=observed,
    )


def read_at_nside(path: Path, nside: int, ordering: Ordering | None, columns: int = 1) -> Floats:
    """Maps that cannot be regraded, since the weights of their pixels are unknown."""
    maps = read_maps(path, columns, ordering)
    if (given := nside_of(maps.shape[1])) != nside:
        raise refuse(path, f"has nside {given}, but maps.nside is {nside}.", "Make them equal.")
    return maps


def variance_noise(path: Path, layout: SphereLayout, ordering: Ordering | None) -> GaussianNoise:
    """Noise from a map of variances. Pixels that are zero or UNSEEN hold no galaxies."""
    variance = np.nan_to_num(read_at_nside(path, layout.nside, ordering)[0, layout.pixels])
    if variance.min() < 0 or not variance.any():
        raise refuse(path, "is negative or empty in the footprint.", "Give the noise variance.")
    return GaussianNoise(np.sqrt(variance).astype(np.float32), variance > 0)


def _coverage(survey: Survey, nside: int) -> Floats | None:
    """The observed fraction of pixels that are at least half observed, if the deck gives one."""
    if survey.mask:
        with open_sky(survey.mask, survey.ordering) as sky:
            if survey.catalogue and not sky.equatorial:
                cause = "is not in equatorial coordinates, as the catalogue is."
                raise refuse(survey.mask, cause, "Rotate it, or leave the mask out.")
        where, coverage = "survey.mask", read_coverage(survey.mask, nside, survey.ordering)
    elif survey.polygon:
        where = "survey.polygon"
        try:
            coverage = polygon_coverage(nside, *read_polygon(survey.polygon))
        except ValueError as error:
            raise refuse(survey.polygon, f"{error}.", "Give a HEALPix mask instead.") from error
    elif survey.boxes_deg:
        where, coverage = "survey.boxes_deg", box_coverage(nside, survey.boxes_deg)
        coverage *= 1 - survey.holes  # They are smaller than the pixels.
    else:
        return None
    if coverage.max() < 0.5:
        raise refuse(where, f"covers no pixel of nside {nside}.", "Check it, or raise maps.nside.")
    return np.where(coverage >= 0.5, coverage, 0)


def _gaussian_noise(survey: Survey, layout: SphereLayout, coverage: Floats) -> list[GaussianNoise]:
    if survey.noise_variance:
        return [variance_noise(path, layout, survey.ordering) for path in survey.noise_variance]
    area_arcmin2 = coverage * pixel_arcmin(layout.nside) ** 2
    return [
        GaussianNoise((sigma_e / np.sqrt(density * area_arcmin2)).astype(np.float32), coverage > 0)
        for density, sigma_e in zip(survey.density_arcmin2 or (), survey.sigma_e or (), strict=True)
    ]


def _from_galaxies(
    options: Catalogue, bins: Sequence[PixelledBin], layout: SphereLayout
) -> tuple[list[RotatedGalaxies], Singles]:
    """The noise of a catalogue's rotated shapes, and the shear of its own."""
    extra_m = catalogue.extra_m(options, len(bins), layout.bins)
    constants = {"clustering_a": options.clustering_a, "clustering_b": options.clustering_b}
    require_per_bin(layout.bins, {f"survey.catalogue.{k}": v for k, v in constants.items()})
    for number, one in enumerate(bins, 1):
        if not one.observed[layout.pixels].any():
            raise refuse(
                options.path[0],
                f"has no galaxies of bin {number} inside the footprint.",
                "Check the footprint, and that RA and Dec are in degrees.",
            )
    a_of, b_of = options.clustering_a or [None] * len(bins), options.clustering_b or [0] * len(bins)
    per_bin = list(zip(bins, extra_m, a_of, b_of, strict=True))
    noise = [one.rotated(layout.pixels, m, a, b) for one, m, a, b in per_bin]
    return noise, np.stack([one.shear(layout.pixels, m) for one, m, _, _ in per_bin])
