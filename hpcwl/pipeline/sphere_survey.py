"""Build the spherical survey that a deck describes, reading its files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import healpy as hp
import numpy as np

from hpcwl.arrays import Floats, Ints
from hpcwl.deck.catalogue import Catalogue
from hpcwl.deck.survey import SphereMapping, Survey
from hpcwl.errors import InputError, Problem, collecting, refuse
from hpcwl.formats.healpix import read_coverage, read_maps
from hpcwl.formats.polygon import read_polygon
from hpcwl.maps.healpix import nside_of, pixel_arcmin
from hpcwl.maps.sphere import SphereLayout
from hpcwl.pipeline.survey import BuiltSurvey, read_catalogue, redshifts, require_per_bin
from hpcwl.survey.footprint import box_coverage, polygon_coverage
from hpcwl.survey.noise import GaussianNoise, RotatedGalaxies, ShapeNoise


@dataclass(frozen=True, kw_only=True)
class SphereSurvey(BuiltSurvey):
    layout: SphereLayout
    noise: list[ShapeNoise]

    @property
    def sky_lmax(self) -> int:
        """Skies hold all accurate multipoles whatever the maps keep, since the mask mixes them."""
        return max(2 * self.layout.nside, self.layout.lmax)


def build_sphere_survey(survey: Survey, maps: SphereMapping) -> SphereSurvey:
    problems: list[Problem] = []
    if survey.psf_spectrum:
        problems.append(Problem("survey.psf_spectrum", "is for flat fields only.", "Remove it."))
    with collecting(problems):
        coverage = _coverage(survey, maps.nside)
    with collecting(problems):
        sources, realisations = redshifts(survey)
    if problems:
        raise InputError(*problems)
    pixels = np.flatnonzero(coverage)
    layout = SphereLayout(
        nside=maps.nside,
        lmax=maps.lmax or 2 * maps.nside,
        densities=survey.density_arcmin2 or (1.0,) * len(sources),
        pixels=pixels,
        exact=maps.exact,
        mask_convergence=maps.mask_convergence,
    )
    return SphereSurvey(
        layout=layout,
        footprint=(maps.nside, pixels),
        sources=sources,
        realisations=realisations,
        noise=list(_noise(survey, layout, coverage[pixels])),
    )


def read_at_nside(path: Path, nside: int, columns: int = 1) -> Floats:
    """Maps that cannot be regraded, since the weights of their pixels are unknown."""
    maps = read_maps(path, columns)
    if (given := nside_of(maps.shape[1])) != nside:
        raise refuse(path, f"has nside {given}, but maps.nside is {nside}.", "Make them equal.")
    return maps


def variance_noise(path: Path, layout: SphereLayout) -> GaussianNoise:
    """Noise from a map of variances. Pixels that are zero or UNSEEN hold no galaxies."""
    variance = np.nan_to_num(read_at_nside(path, layout.nside)[0, layout.pixels])
    if variance.min() < 0 or not variance.any():
        raise refuse(path, "is negative or empty in the footprint.", "Give the noise variance.")
    return GaussianNoise(np.sqrt(variance).astype(np.float32), variance > 0)


def _coverage(survey: Survey, nside: int) -> Floats:
    """The observed fraction of the pixels that are at least half observed; zero elsewhere."""
    if survey.mask:
        where, coverage = "survey.mask", read_coverage(survey.mask, nside)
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
        raise refuse("survey", "has no footprint.", "Give mask, polygon or boxes_deg.")
    if coverage.max() < 0.5:
        raise refuse(where, f"covers no pixel of nside {nside}.", "Check it, or raise maps.nside.")
    return np.where(coverage >= 0.5, coverage, 0)


def _noise(survey: Survey, layout: SphereLayout, coverage: Floats) -> Sequence[ShapeNoise]:
    if survey.catalogue:
        return _rotated_galaxies(survey.catalogue, layout)
    if survey.noise_variance:
        return [variance_noise(path, layout) for path in survey.noise_variance]
    area_arcmin2 = coverage * pixel_arcmin(layout.nside) ** 2
    return [
        GaussianNoise((sigma_e / np.sqrt(density * area_arcmin2)).astype(np.float32), coverage > 0)
        for density, sigma_e in zip(survey.density_arcmin2 or (), survey.sigma_e or (), strict=True)
    ]


def _rotated_galaxies(catalogue: Catalogue, layout: SphereLayout) -> list[RotatedGalaxies]:
    constants = {"clustering_a": catalogue.clustering_a, "clustering_b": catalogue.clustering_b}
    require_per_bin(layout.bins, {f"survey.catalogue.{k}": v for k, v in constants.items()})
    galaxies, extra_m = read_catalogue(catalogue, layout.bins)
    position: Ints = np.full(12 * layout.nside**2, -1)
    position[layout.pixels] = np.arange(len(layout.pixels))
    pixel = position[hp.ang2pix(layout.nside, galaxies.ra_deg, galaxies.dec_deg, lonlat=True)]
    noise = []
    for index, (a, b, extra) in enumerate(zip(*constants.values(), extra_m, strict=True)):
        kept = (galaxies.shapes.bin == index) & (pixel >= 0)
        if not kept.any():
            raise refuse(
                catalogue.path[0],
                f"has no galaxies of bin {index + 1} inside the footprint.",
                "Check the footprint, and that RA and Dec are in degrees.",
            )
        shapes = galaxies.shapes[kept]
        modulus = abs(shapes.e) / (
            shapes.mean(shapes.response) * (1 + shapes.mean(shapes.m) + extra)
        )
        size = len(layout.pixels)
        noise.append(RotatedGalaxies.of(pixel[kept], modulus, shapes.weight, size=size, a=a, b=b))
    return noise
