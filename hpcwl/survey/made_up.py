"""Galaxies for flat surveys that have no catalogue, from densities and shape noise."""

from collections.abc import Sequence

import numpy as np

from hpcwl.arrays import Flags, Floats, Ints
from hpcwl.lazy import healpy as hp
from hpcwl.maps.grid import Grid
from hpcwl.survey.fields import MARGIN, PlacedGalaxies
from hpcwl.survey.footprint import box_width_deg, in_box
from hpcwl.survey.shapes import Shapes

_HOLE_RADII_ARCMIN = 1.0, 8.0
# Of the variance of a made-up galaxy's distortion; the rest is measurement error, as in HSC.
_INTRINSIC_SHARE = 0.8


def made_up(
    box_deg: Sequence[float],
    *,
    pixel_arcmin: float,
    smooth_arcmin: float,
    density_arcmin2: Floats,
    sigma_e: Floats,
    holes: float,
    rng: np.random.Generator,
) -> PlacedGalaxies:
    """Unclustered galaxies of given effective densities in a box, less a share lost to holes."""
    ra_deg = box_deg[0] + box_width_deg(box_deg) * np.linspace(0, 1, 33)
    outline = hp.ang2vec(np.tile(ra_deg, 2), np.repeat(box_deg[2:], 33), lonlat=True)
    grid = Grid.around(outline, pixel_arcmin, MARGIN * smooth_arcmin)
    inside = in_box(box_deg, *hp.vec2ang(grid.points(), lonlat=True)) & ~_holes(grid, holes, rng)
    expected = density_arcmin2 * made_up_galaxies_per_effective() * pixel_arcmin**2
    counts = rng.poisson(expected[:, None], (len(expected), inside.sum()))
    pixel = np.repeat(np.tile(np.flatnonzero(inside), len(counts)), counts.ravel())
    bins = np.repeat(np.arange(len(counts)), counts.sum(1))
    return PlacedGalaxies(grid, pixel, made_up_shapes(bins, sigma_e, rng))


def _holes(grid: Grid, share: float, rng: np.random.Generator) -> Flags:
    """Discs such as bright stars leave, with equal areas lost in each octave of radius."""
    lost = np.zeros(grid.shape, bool)
    y, x = np.ogrid[: grid.shape[0], : grid.shape[1]]
    while lost.mean() < share:
        for u, row, column in rng.random((16, 3)) * (1, *grid.shape):
            low, high = np.array(_HOLE_RADII_ARCMIN) ** -2
            radius = (low + u * (high - low)) ** -0.5 / grid.pixel_arcmin
            rows = slice(max(int(row - radius), 0), int(row + radius) + 2)
            lost[rows] |= np.hypot(y[rows] - row, x - column) < radius
    return lost.ravel()


def made_up_shapes(bins: Ints, sigma_e: Floats, rng: np.random.Generator) -> Shapes:
    """Distortions whose shear noise is about `sigma_e` per component in each bin.

    Their sizes only are meaningful, since mocks rotate them.
    """
    # The scatter s of a distortion solves s = 2 sigma_e (1 - e_rms^2).
    scatter = 4 * sigma_e / (1 + np.sqrt(1 + 16 * _INTRINSIC_SHARE * sigma_e**2))
    variance = (scatter**2).astype(np.float32)[bins]
    spread = _INTRINSIC_SHARE + (1 - _INTRINSIC_SHARE) * rng.standard_exponential(len(bins), "f4")
    # Squared intrinsic moduli follow a beta distribution, which keeps them below 1.
    mean_square = 2 * _INTRINSIC_SHARE * variance
    intrinsic = np.sqrt(1 - rng.random(len(bins), "f4") ** (mean_square / (1 - mean_square)))
    zeros = np.zeros(len(bins), np.float32)
    return Shapes(
        e=intrinsic * np.sqrt(spread / _INTRINSIC_SHARE),
        weight=1 / spread,
        bin=bins,
        e_rms=np.sqrt(_INTRINSIC_SHARE * variance),
        e_error=np.sqrt(np.maximum(spread - _INTRINSIC_SHARE, 0) * variance),
        m=zeros,
        c=zeros,
        distortion=True,
    )


def made_up_galaxies_per_effective() -> float:
    """How many such galaxies count as one, given their unequal weights."""
    nodes, shares = np.polynomial.laguerre.laggauss(20)
    weight = 1 / (_INTRINSIC_SHARE + (1 - _INTRINSIC_SHARE) * nodes)
    return float(shares @ weight**2 / (shares @ weight) ** 2)
