"""Measured galaxy shapes, and how they respond to shear."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hpcwl.arrays import Floats
from hpcwl.lazy import healpy as hp

# (Q, U) over (e1, e2), for each convention of signs.
SIGNS = {"healpix": (1, 1), "des": (-1, 1), "hsc": (-1, -1), "iau": (1, -1)}
_PER_GALAXY = "e", "weight", "bin", "e_rms", "e_error", "m", "c"


@dataclass(frozen=True, kw_only=True)
class Shapes:
    """Complex ellipticities with the calibration of Cheng et al. (2024), eq. 1.

    A `distortion` responds to shear by 2 (1 - e_rms^2). Otherwise `e` estimates the shear itself,
    and `e_rms` and `e_error` play no part.
    """

    e: np.ndarray
    weight: np.ndarray
    bin: np.ndarray  # Counted from 0.
    e_rms: np.ndarray  # Intrinsic scatter per component.
    e_error: np.ndarray  # Measurement error per component.
    m: np.ndarray
    c: np.ndarray
    distortion: bool

    def __getitem__(self, chosen: np.ndarray) -> "Shapes":
        return replace(self, **{name: getattr(self, name)[chosen] for name in _PER_GALAXY})

    def turned(self, phase: np.ndarray) -> "Shapes":
        return replace(self, e=self.e * phase, c=self.c * phase)

    @property
    def response(self) -> np.ndarray:
        return 2 * (1 - self.e_rms**2) if self.distortion else np.ones_like(self.weight)

    def mean(self, values: np.ndarray) -> float:
        return float(np.sum(values * self.weight, dtype=float) / np.sum(self.weight, dtype=float))

    def intrinsic_and_error(self) -> tuple[np.ndarray, np.ndarray]:
        """The intrinsic modulus of eq. 15, and the measurement error that mocks draw anew."""
        if not self.distortion:
            return abs(self.e), np.zeros_like(self.weight)
        total = np.hypot(self.e_rms, self.e_error)
        return abs(self.e) * self.e_rms / np.where(total > 0, total, 1), self.e_error


@dataclass(frozen=True)
class Galaxies:
    """A catalogue. Its shapes are Q + iU, with HEALPix signs."""

    ra_deg: Floats
    dec_deg: Floats
    shapes: Shapes

    @classmethod
    def joined(cls, parts: Sequence["Galaxies"]) -> "Galaxies":
        columns = {n: np.concatenate([getattr(p.shapes, n) for p in parts]) for n in _PER_GALAXY}
        ra_deg, dec_deg = np.concatenate([(part.ra_deg, part.dec_deg) for part in parts], axis=1)
        return cls(ra_deg, dec_deg, Shapes(distortion=parts[0].shapes.distortion, **columns))

    @cached_property
    def points(self) -> Floats:
        """Unit vectors (n, 3)."""
        return hp.ang2vec(self.ra_deg, self.dec_deg, lonlat=True).reshape(-1, 3)
