"""Build the survey that a deck describes, reading its files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import healpy as hp
import numpy as np

from hpcwl.arrays import Floats, Ints
from hpcwl.deck.survey import Catalogue, Maps, Survey
from hpcwl.errors import InputError, Problem, collecting, refuse
from hpcwl.formats.catalogue import read_galaxies
from hpcwl.formats.healpix import read_coverage, read_maps
from hpcwl.formats.polygon import read_polygon
from hpcwl.formats.redshifts import read_nz, read_realisations
from hpcwl.maps.healpix import nside_of, pixel_arcmin
from hpcwl.maps.sphere import SphereLayout
from hpcwl.survey.footprint import box_coverage, polygon_coverage
from hpcwl.survey.noise import GaussianNoise, RotatedGalaxies, ShapeNoise
from hpcwl.survey.redshifts import RedshiftTable, Sources

_MOST_BINS = 32


@dataclass(frozen=True)
class SphereSurvey:
    """What the forward model needs to know of a survey."""

    layout: SphereLayout
    sources: list[Sources]
    realisations: list[RedshiftTable]
    noise: list[ShapeNoise]

    @property
    def sky_lmax(self) -> int:
        """Skies hold all accurate multipoles whatever the maps keep, since the mask mixes them."""
        return max(2 * self.layout.nside, self.layout.lmax)


def build_survey(
    survey: Survey, maps: Maps, lmax: int, problems: list[Problem]
) -> SphereSurvey | None:
    """The survey, or None if `problems` has gained the reasons why not."""
    coverage = sources = None
    with collecting(problems):
        coverage = _coverage(survey, maps.nside)
    with collecting(problems):
        sources = _sources(survey)
    if coverage is None or sources is None:
        return None
    pixels = np.flatnonzero(coverage)
    layout = SphereLayout(
        nside=maps.nside,
        lmax=lmax,
        bins=len(sources),
        pixels=pixels,
        exact=maps.exact,
        mask_convergence=maps.mask_convergence,
    )
    # The other checks need only the layout, so they go ahead even if these two fail.
    built = SphereSurvey(layout, sources, [], [])
    with collecting(problems):
        built.realisations.extend(_realisations(survey.nz_realisations or (), layout.bins))
    with collecting(problems):
        built.noise.extend(_noise(survey, layout, coverage[pixels]))
    return built


def require_per_bin(bins: int, lists: dict[str, Sequence[object] | None]) -> None:
    """Refuse the lists, named by deck key, that do not have one item for each bin."""
    problems = [
        Problem(key, f"has {len(items)} entries for {bins} redshift bins.", "Give one per bin.")
        for key, items in lists.items()
        if items is not None and len(items) != bins
    ]
    if problems:
        raise InputError(*problems)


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
    else:
        where, boxes = "survey.boxes_deg", np.array(survey.boxes_deg)
        if (boxes[:, 2] >= boxes[:, 3]).any():
            raise refuse(where, "has a box whose Dec does not increase.", "Put the lower first.")
        coverage = box_coverage(nside, boxes)
    if coverage.max() < 0.5:
        raise refuse(where, f"covers no pixel of nside {nside}.", "Check it, or raise maps.nside.")
    return np.where(coverage >= 0.5, coverage, 0)


def _sources(survey: Survey) -> list[Sources]:
    if survey.nz:
        sources = [one for path in survey.nz for one in read_nz(path).sources()]
    elif survey.source_planes:
        sources = [Sources.plane(z) for z in survey.source_planes]
    else:
        means, stds = survey.mean_z or (), survey.std_z or ()
        require_per_bin(len(means), {"survey.std_z": stds})
        sources = [Sources.from_moments(*pair) for pair in zip(means, stds, strict=True)]
    if len(sources) > _MOST_BINS:
        raise refuse("survey", f"has {len(sources)} redshift bins.", f"Use at most {_MOST_BINS}.")
    return sources


def _realisations(paths: Sequence[Path], bins: int) -> list[RedshiftTable]:
    found = []
    for path in paths:
        for table in read_realisations(path):
            require_per_bin(bins, {str(path): list(table.density)})
            found.append(table)
    return found


def _noise(survey: Survey, layout: SphereLayout, coverage: Floats) -> Sequence[ShapeNoise]:
    if survey.catalogue:
        return _rotated_galaxies(survey.catalogue, layout)
    per_bin = "noise_variance", "density_arcmin2", "sigma_e"
    require_per_bin(layout.bins, {f"survey.{key}": getattr(survey, key) for key in per_bin})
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
    galaxies = read_galaxies(catalogue.path, catalogue.columns.model_dump(), layout.bins)
    position: Ints = np.full(12 * layout.nside**2, -1)
    position[layout.pixels] = np.arange(len(layout.pixels))
    pixel = position[hp.ang2pix(layout.nside, galaxies.ra_deg, galaxies.dec_deg, lonlat=True)]
    noise = []
    for number, (a, b) in enumerate(zip(*constants.values(), strict=True), 1):
        kept = (galaxies.bin == number) & (pixel >= 0) & (galaxies.weight > 0)
        if not kept.any():
            raise refuse(
                catalogue.path,
                f"has no galaxies of bin {number} inside the footprint.",
                "Check the footprint, and that RA and Dec are in degrees.",
            )
        modulus = np.hypot(galaxies.e1[kept], galaxies.e2[kept])
        noise.append(
            RotatedGalaxies.of(
                pixel[kept], modulus, galaxies.weight[kept], size=len(layout.pixels), a=a, b=b
            )
        )
    return noise
