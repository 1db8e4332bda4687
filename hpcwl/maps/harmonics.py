"""Spherical harmonic transforms of HEALPix RING maps, on ducc0.

Transforms are in single precision on one thread. Analysis is by equal-area quadrature, which
is accurate up to l = 2 nside. Shear is (Q, U) with HEALPix signs: a mass peak has positive E.
"""

import warnings
from dataclasses import dataclass
from functools import lru_cache

import ducc0
import numpy as np

from hpcwl import compiled, threads
from hpcwl.arrays import Alm, Floats, Ints, Singles


@dataclass(frozen=True, eq=False)
class Band:
    """Consecutive HEALPix rings. A map on a band holds the pixels from `start` to `stop`."""

    nside: int
    start: int
    stop: int
    theta: Floats
    layout: dict[str, np.ndarray]  # The nphi, phi0 and ringstart that ducc0 takes.

    @classmethod
    def covering(cls, nside: int, pixels: Ints) -> "Band":
        """The fewest rings that hold these pixels."""
        rings = ducc0.healpix.Healpix_Base(nside, "RING").sht_info()
        starts = rings["ringstart"].astype(np.int64)
        first, last = np.searchsorted(starts, [pixels.min(), pixels.max()], side="right") - 1
        kept = {name: values[first : last + 1] for name, values in rings.items()}
        kept["ringstart"] = kept["ringstart"] - kept["ringstart"][0]
        stop = int(starts[last]) + int(kept["nphi"][-1])
        return cls(nside, int(starts[first]), stop, kept.pop("theta"), kept)

    @classmethod
    def whole(cls, nside: int) -> "Band":
        return cls.covering(nside, np.array([0, 12 * nside**2 - 1]))

    @property
    def size(self) -> int:
        return self.stop - self.start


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


@lru_cache(maxsize=16)
def degrees(lmax: int) -> Ints:
    """The l of each coefficient. Those with m = 0 come first."""
    return np.concatenate([np.arange(m, lmax + 1) for m in range(lmax + 1)])


def filtered(alm: Alm, window: Floats) -> Alm:
    """Multiply by a function of l, given from 0 to lmax."""
    return alm * window.astype(np.float32)[degrees(len(window) - 1)]


def synthesise(alm: Alm, lmax: int, band: Band, out: Singles | None = None) -> Singles:
    """The scalar map of one set of coefficients."""
    target = None if out is None else out[None]
    return ducc0.sht.synthesis(
        alm=alm[None],
        lmax=lmax,
        spin=0,
        map=target,
        theta=band.theta,
        nthreads=threads.count,
        **band.layout,
    )[0]


def analyse(maps: Singles, lmax: int, band: Band) -> Alm:
    """Coefficients of a scalar map (1, pixels), or E and B of a shear map (2, pixels)."""
    spin = 2 * (len(maps) - 1)
    alm = ducc0.sht.adjoint_synthesis(
        map=maps, lmax=lmax, spin=spin, theta=band.theta, nthreads=threads.count, **band.layout
    )
    alm *= np.float32(np.pi / (3 * band.nside**2))
    return alm


def analyse_scalar(values: np.ndarray, lmax: int, band: Band) -> Alm:
    """Coefficients of a full-sky scalar map, without its monopole."""
    # Taken out first, since quadrature would spread a large mean over all m = 0 modes.
    centred = (values - values.mean(dtype=np.float64)).astype(np.float32, copy=False)
    alm = analyse(centred[None], lmax, band)[0]
    alm[0] = 0
    return alm


def shear_per_convergence(lmax: int) -> Floats:
    """E_lm / kappa_lm; zero for l < 2, which shear cannot reveal."""
    ell = np.arange(2.0, lmax + 1)
    return np.concatenate([[0, 0], np.sqrt((ell + 2) * (ell - 1) / (ell * (ell + 1)))])


def kaiser_squires(shear: Singles, lmax: int, band: Band) -> Alm:
    """E- and B-mode convergence coefficients (2, n) of a shear map (2, pixels)."""
    window = shear_per_convergence(lmax)
    window[2:] = 1 / window[2:]
    return filtered(analyse(shear, lmax, band), window)


def gaussian_alm(spectrum: Floats, rng: np.random.Generator) -> Alm:
    """Draw a real Gaussian field with the given C_l."""
    lmax = len(spectrum) - 1
    alm = rng.standard_normal(2 * len(degrees(lmax)), dtype=np.float32).view(np.complex64)
    alm[: lmax + 1] = alm[: lmax + 1].real * np.float32(np.sqrt(2))
    return filtered(alm, np.sqrt(spectrum / 2))


@compiled.kernel()
def summed_power(alm: Alm, lmax: int) -> Floats:
    """(2l + 1) C_l of every pair of fields, as (fields, fields, lmax + 1)."""
    power = np.zeros((len(alm), len(alm), lmax + 1))
    for a in range(len(alm)):
        for b in range(a + 1):
            start = 0
            for m in range(lmax + 1):
                first, second, total = alm[a, start:], alm[b, start:], power[a, b, m:]
                copies = 2.0 if m else 1.0
                for i in range(len(total)):
                    x, y = np.complex128(first[i]), np.complex128(second[i])
                    total[i] += copies * (x.real * y.real + x.imag * y.imag)
                start += len(total)
            for l in range(lmax + 1):
                power[b, a, l] = power[a, b, l]
    return power
