"""Spherical harmonic transforms of HEALPix RING maps, on ducc0.

Transforms are in single precision, by way of the fewer rings of `rings.py`. Analysis is by
equal-area quadrature, which is accurate up to l = 2 nside. Shear is (Q, U) with HEALPix signs:
a mass peak has positive E.
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import pairwise
from typing import Any

import ducc0
import numpy as np

from hpcwl import compiled, threads
from hpcwl.arrays import Alm, Floats, Ints, Singles
from hpcwl.maps import belt
from hpcwl.maps.base import MODES, Mode
from hpcwl.maps.rings import Legendre, Rings


@dataclass(frozen=True)
class Band:
    """Consecutive HEALPix rings. A map on a band holds `size` pixels from `start` on."""

    nside: int
    first: int
    end: int  # Rings count from 0, and this one is left out.

    @classmethod
    def covering(cls, nside: int, pixels: Ints, margin: int = 0) -> "Band":
        """The rings that hold these pixels, and `margin` more on each side."""
        starts = _ring_table(nside)["ringstart"].astype(np.int64)
        after_first, end = np.searchsorted(starts, [pixels.min(), pixels.max()], side="right")
        return cls(
            nside, max(int(after_first) - 1 - margin, 0), min(int(end) + margin, len(starts))
        )

    @classmethod
    def whole(cls, nside: int) -> "Band":
        return cls(nside, 0, 4 * nside - 1)

    @property
    def start(self) -> int:
        return int(self._own("ringstart")[0])

    @property
    def size(self) -> int:
        return int(self._own("nphi").sum())

    @property
    def pixel_area(self) -> float:
        return np.pi / (3 * self.nside**2)

    @property
    def theta(self) -> Floats:
        return self._own("theta")

    def rings(self, lmax: int) -> Rings:
        return _rings(self, lmax)

    def to_pixels(self, values: Legendre, turn: float = 0.0, out: Singles | None = None) -> Singles:
        """Maps (fields, pixels) from (fields, the band's rings, m), `turn` radians further east."""
        out = np.empty((len(values), self.size), np.float32) if out is None else out
        for part, rings, pixels in self._parts:
            if part._is_belt(values.shape[-1] - 1):
                rows = out[:, pixels].reshape(len(out), -1, 4 * self.nside, copy=False)
                belt.to_pixels(values[:, rings], part._own("phi0") + turn, rows)
            else:
                ducc0.sht.leg2map(leg=values[:, rings], map=out[:, pixels], **part._layout(turn))
        return out

    def from_pixels(self, maps: Singles, lmax: int) -> Legendre:
        out = np.empty((len(maps), self.end - self.first, lmax + 1), np.complex64)
        for part, rings, pixels in self._parts:
            if part._is_belt(lmax):
                rows = maps[:, pixels].reshape(len(maps), -1, 4 * self.nside)
                belt.from_pixels(rows, part._own("phi0"), out[:, rings])
            else:
                layout = part._layout(0.0)
                ducc0.sht.map2leg(map=maps[:, pixels], mmax=lmax, leg=out[:, rings], **layout)
        return out

    @cached_property
    def _parts(self) -> list[tuple["Band", slice, slice]]:
        """Its shares of the two caps and the belt, each with its rings and pixels in this band."""
        edges = np.clip([0, self.nside - 1, 3 * self.nside, 4 * self.nside], self.first, self.end)
        parts = []
        for first, end in pairwise(np.unique(edges).tolist()):
            part, rings = Band(self.nside, first, end), slice(first - self.first, end - self.first)
            start = part.start - self.start
            parts.append((part, rings, slice(start, start + part.size)))
        return parts

    def _is_belt(self, lmax: int) -> bool:
        return self.nside - 1 <= self.first < 3 * self.nside and lmax <= 2 * self.nside

    def _layout(self, turn: float) -> dict[str, Any]:
        return {
            "nphi": self._own("nphi"),
            "phi0": self._own("phi0") + turn,
            "ringstart": self._own("ringstart") - np.uint64(self.start),
            "nthreads": threads.count,
        }

    def _own(self, name: str) -> np.ndarray:
        return _ring_table(self.nside)[name][self.first : self.end]


@cache
def _ring_table(nside: int) -> dict[str, np.ndarray]:
    return ducc0.healpix.Healpix_Base(nside, "RING").sht_info()


@lru_cache(maxsize=8)
def _rings(band: Band, lmax: int) -> Rings:
    return Rings(band.theta, lmax)


def check_band_limit(nside: int, lmax: int) -> None:
    """Refuse multipoles that the pixels cannot hold, and warn of those they hold badly."""
    if not 2 <= lmax < 3 * nside:
        raise ValueError(
            f"lmax {lmax} is outside what nside {nside} can hold (2 to {3 * nside - 1}). "
            f"Use {2 * nside} for accurate transforms."
        )
    if lmax > 2 * nside:
        warnings.warn(
            f"lmax {lmax} is above {2 * nside}, where transforms at nside {nside} lose accuracy.",
            stacklevel=3,
        )


def filtered(alm: Alm, window: Floats) -> Alm:
    """Multiply by a function of l, given from 0 on, and leave out the l beyond its end."""
    given = (math.isqrt(8 * alm.shape[-1] + 1) - 3) // 2
    rows = np.ascontiguousarray(alm, np.complex64).reshape(-1, alm.shape[-1]).view(np.float32)
    out = _filtered(rows, np.repeat(window.astype(np.float32), 2), given)
    return out.view(np.complex64).reshape(*alm.shape[:-1], -1)


@compiled.kernel()
def _filtered(pairs: Singles, window: Singles, given: int) -> Singles:
    count = len(window) // 2
    out = np.empty((len(pairs), count * (count + 1)), np.float32)
    for field in range(len(pairs)):
        for m in range(count):
            source = pairs[field, m * (2 * given + 3 - m) :]
            target, factors = out[field, m * (2 * count + 1 - m) :], window[2 * m :]
            for i in range(len(factors)):
                target[i] = source[i] * factors[i]
    return out


def synthesise(alm: Alm, lmax: int, band: Band) -> Singles:
    """The scalar map of one set of coefficients."""
    return on_pixels(band.rings(lmax).synthesise(alm), band)


def on_pixels(values: Legendre, band: Band, out: Singles | None = None) -> Singles:
    """The map of one scalar field, given on the band's `rings`."""
    return band.to_pixels(band.rings(values.shape[1] - 1).interpolate(values)[None], out=out)[0]


def analyse(values: Singles, lmax: int, band: Band) -> Alm:
    """Coefficients of a scalar map."""
    alm = band.rings(lmax).analyse(band.from_pixels(values[None], lmax)[0])
    alm *= np.float32(band.pixel_area)
    return alm


def analyse_scalar(values: np.ndarray, lmax: int, band: Band) -> Alm:
    """Coefficients of a full-sky scalar map, without its monopole."""
    # Taken out first, since quadrature would spread a large mean over all m = 0 modes.
    centred = (values - values.mean(dtype=np.float64)).astype(np.float32, copy=False)
    alm = analyse(centred, lmax, band)
    alm[0] = 0
    return alm


def shear_per_convergence(lmax: int) -> Floats:
    """E_lm / kappa_lm; zero for l < 2, which shear cannot reveal."""
    ell = np.arange(2.0, lmax + 1)
    return np.concatenate([[0, 0], np.sqrt((ell + 2) * (ell - 1) / (ell * (ell + 1)))])


def kaiser_squires(shear: Singles, lmax: int, band: Band, modes: Sequence[Mode] = MODES) -> Alm:
    """Convergence coefficients (modes, n) of a shear map (2, pixels)."""
    ell, (q, u) = np.arange(2.0, lmax + 1), band.from_pixels(shear, lmax)
    window = np.r_[0, 0, band.pixel_area / ((ell + 2) * (ell - 1))]
    # The B modes are the E modes of shapes turned by 45 degrees.
    alm = [band.rings(lmax).analyse_shear(*((q, u) if mode == "E" else (u, -q))) for mode in modes]
    return filtered(np.stack(alm), window)


def gaussian_alm(spectrum: Floats, rng: np.random.Generator) -> Alm:
    """Draw a real Gaussian field with the given C_l."""
    lmax = len(spectrum) - 1
    alm = rng.standard_normal((lmax + 1) * (lmax + 2), dtype=np.float32).view(np.complex64)
    alm[: lmax + 1] = alm[: lmax + 1].real * np.float32(np.sqrt(2))
    return filtered(alm, np.sqrt(spectrum / 2))


@compiled.kernel(fastmath=True)
def summed_power(alm: Alm, lmax: int) -> Floats:
    """(2l + 1) C_l of every pair of fields, as (fields, fields, lmax + 1)."""
    pairs, sums = alm.view(np.float32), np.zeros((len(alm), len(alm), 2 * lmax + 2))
    for m in range(lmax + 1):
        start, copies = m * (2 * lmax + 3 - m), 2.0 if m else 1.0
        for a in range(len(alm)):
            for b in range(a + 1):
                first, second, total = pairs[a, start:], pairs[b, start:], sums[a, b, 2 * m :]
                for i in range(len(total)):
                    total[i] += copies * np.float64(first[i]) * np.float64(second[i])
    power = np.empty((len(alm), len(alm), lmax + 1))
    for a in range(len(alm)):
        for b in range(len(alm)):
            for l in range(lmax + 1):
                both = sums[max(a, b), min(a, b)]
                power[a, b, l] = both[2 * l] + both[2 * l + 1]
    return power
