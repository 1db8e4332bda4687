"""Additive shear from errors of the PSF model: Gatti et al. (2023), eq. 25."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from hpcwl.arrays import Floats

_FURTHEST_STAR_DEG = 1.0


@dataclass(frozen=True)
class Stars:
    """Reserved stars: unit vectors (n, 3), and the terms (3, n) of eq. 25 as Q + iU."""

    points: Floats
    terms: np.ndarray

    @classmethod
    def of(
        cls, points: Floats, e: np.ndarray, e_model: np.ndarray, size: Floats, size_model: Floats
    ) -> "Stars":
        return cls(points, np.array([e_model, e - e_model, e * (size - size_model) / size]))

    def in_pixels(self, centres: Floats, pixel_radians: float) -> np.ndarray:
        """Each term's mean (3, pixels). A pixel with no star takes the nearest that has one."""
        distance, pixel = KDTree(centres).query(
            self.points, distance_upper_bound=0.8 * pixel_radians
        )
        inside = np.isfinite(distance)
        counts = np.bincount(pixel[inside], minlength=len(centres))
        sums = np.zeros((len(centres), 3), complex)
        np.add.at(sums, pixel[inside], self.terms.T[inside])
        filled = np.flatnonzero(counts)
        distance, nearest = KDTree(centres[filled]).query(centres)
        reach = max(np.radians(_FURTHEST_STAR_DEG), 2 * pixel_radians)
        if (share := np.mean(distance > reach)) > 0.2:
            raise ValueError(
                f"has no star near {share:.0%} of the footprint. "
                "Give the stars of this survey, with RA and Dec in degrees."
            )
        return (sums[filled] / counts[filled, None])[nearest].T
