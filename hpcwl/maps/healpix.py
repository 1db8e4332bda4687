"""HEALPix pixels: changes of resolution and the pixel window."""

from functools import lru_cache

import ducc0
import numpy as np
from scipy.special import j0

from hpcwl import compiled
from hpcwl.arrays import Floats
from hpcwl.lazy import healpy as hp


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
        return hp.ud_grade(values.astype(np.float64), nside)
    native = values.astype(values.dtype.newbyteorder("="), copy=False)
    return _sum_children(native, given, nside) * (nside / given) ** 2


@compiled.kernel()
def _diagonal(nside: int, face: int, total: int) -> tuple[int, int, int, int, int]:
    """The pixels of a base face with x + y = `total` follow each other along one ring.

    Returns their first x and their number, the ring's start and length, and their place in it.
    """
    x = max(total - nside + 1, 0)
    ring = (2 + face // 4) * nside - total - 1
    quarter = min(ring, nside, 4 * nside - ring)
    if ring < nside:
        start, staggered = 2 * ring * (ring - 1), 0
    elif ring > 3 * nside:
        start, staggered = 12 * nside**2 - 2 * quarter * (quarter + 1), 0
    else:
        start, staggered = 2 * nside * (2 * ring - nside - 1), (ring - nside) % 2
    octant = 2 * (face % 4) + (face // 4 != 1)
    place = (octant * quarter + 2 * x - total + 1 + staggered) // 2 - 1
    return x, total - 2 * x + 1, start, 4 * quarter, place


@compiled.kernel()
def _sum_children(values: np.ndarray, fine: int, coarse: int) -> Floats:
    """Reads the fine map along its rings, so it needs neither a table nor a reordered copy."""
    shift, out = round(np.log2(fine / coarse)), np.empty(12 * coarse**2)
    for face in range(12):
        sums = np.zeros((coarse, coarse + 1))  # The spare column keeps rows off one cache line.
        for total in range(2 * fine - 1):
            x, count, start, length, place = _diagonal(fine, face, total)
            for i in range(count):
                pixel = start + place + i + length * (place + i < 0)
                sums[(x + i) >> shift, (total - x - i) >> shift] += values[pixel]
        for total in range(2 * coarse - 1):
            x, count, start, length, place = _diagonal(coarse, face, total)
            for i in range(count):
                out[start + (place + i) % length] = sums[x + i, total - x - i]
    return out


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
