"""HEALPix pixels: changes of resolution and the pixel window."""

from functools import lru_cache

import ducc0
import numba
import numpy as np
from numpy.typing import NDArray
from scipy.special import j0

from hpcwl.arrays import Floats


def nside_of(pixel_count: int) -> int:
    """The nside of a full-sky map, which must be a power of two."""
    nside = round((pixel_count / 12) ** 0.5)
    if nside < 1 or 12 * nside**2 != pixel_count or nside & (nside - 1):
        raise ValueError(
            f"{pixel_count} values are not a full HEALPix map. "
            "Give 12 nside^2 values, with nside a power of two."
        )
    return nside


def pixel_arcmin(nside: int) -> float:
    """The side of a square with one pixel's area."""
    return 60 * np.degrees(np.sqrt(np.pi / 3)) / nside


def regrade(values: np.ndarray, nside: int) -> Floats:
    """A RING map of any numeric type at another nside: the mean of the children, or the parent."""
    given = nside_of(len(values))
    if given == nside:
        return values.astype(np.float64)
    if given < nside:
        return values.astype(np.float64)[_parents(nside, given)]
    native = values.astype(values.dtype.newbyteorder("="), copy=False)
    return _sum_into(native, _parents(given, nside), 12 * nside**2) * (nside / given) ** 2


@lru_cache(maxsize=1)
def _parents(fine: int, coarse: int) -> NDArray[np.int32]:
    """The coarse RING pixel that holds each fine one."""
    nested = ducc0.healpix.Healpix_Base(fine, "RING").ring2nest
    coarse_ring = ducc0.healpix.Healpix_Base(coarse, "RING").nest2ring(np.arange(12 * coarse**2))
    parents = np.empty(12 * fine**2, np.int32)
    chunk = min(len(parents), 3 << 18)
    for start in range(0, len(parents), chunk):
        cells = nested(np.arange(start, start + chunk)) // (fine // coarse) ** 2
        parents[start : start + chunk] = coarse_ring[cells]
    return parents


@numba.njit(cache=True)
def _sum_into(values: np.ndarray, parents: NDArray[np.int32], size: int) -> Floats:
    sums = np.zeros(size)
    for pixel in range(len(values)):
        sums[parents[pixel]] += values[pixel]
    return sums


@lru_cache(maxsize=4)
def pixel_window(nside: int, lmax: int) -> Floats:
    """The factor by which averaging over pixels scales an a_lm, for l = 0 to `lmax`.

    Its square is the mean of P_l(cos s) over separations s of points that share a pixel.
    It is computed here because healpy downloads its tables, and compute nodes have no network.
    """
    side, count = 8, 12 * nside**2
    # Golden-ratio steps sample all pixel shapes evenly.
    sampled = (np.arange(1000) * 0.6180339887498949 % 1 * count).astype(np.int64)
    children = sampled[:, None] * side**2 + np.arange(side**2)
    points = ducc0.healpix.Healpix_Base(nside * side, "NEST").pix2vec(children)
    squared = 2 - 2 * points @ points.transpose(0, 2, 1)
    # A regular grid of points is narrower than the pixel it samples, by a known factor.
    separation = np.sqrt(np.maximum(squared, 0) / (1 - side**-2))
    pairs, edges = np.histogram(separation, 400)
    ell = np.arange(lmax + 1.0)
    legendre = j0(np.sqrt(ell * (ell + 1))[:, None] * (edges[1:] + edges[:-1]) / 2)
    return np.sqrt((legendre * pairs).sum(1) / pairs.sum())
