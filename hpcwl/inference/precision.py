"""The inverse covariance of vectors that may have more entries than there are mocks."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import isotonic_regression

from hpcwl.arrays import Floats, Ints

# Of standardised entries. Below it there is only the rounding of stored vectors.
_SMALLEST_VARIANCE = 1e-9


@dataclass(frozen=True)
class Precision:
    """Principal axes from some mocks, and the variances along them from others.

    A sample's own small variances are far too small, and those of other mocks are not
    (Abadir, Distaso & Zikes 2014). Directions that no axis spans share one variance.
    """

    mean: Floats
    gain: Floats  # One over each entry's scatter; zero if it never varies.
    axes: Floats  # (entries, axes)
    excess: Floats  # The inverse variance along each axis, less `rest`.
    rest: float

    @classmethod
    def fit(cls, vectors: Floats, others: Floats) -> Self:
        mean, scatter = vectors.mean(0), vectors.std(0)
        varies = scatter > 1e-12 * abs(mean)
        gain = varies / np.where(varies, scatter, 1)
        x, y = (vectors - mean) * gain, (others - mean) * gain
        wide = x.shape[1] > len(x)
        own, axes = np.linalg.eigh((x @ x.T if wide else x.T @ x) / len(x))
        kept = own > _SMALLEST_VARIANCE
        own, axes = own[kept], axes[:, kept]
        if wide:
            axes = x.T @ axes / np.sqrt(own * len(x))
        seen = np.mean((y @ axes) ** 2, axis=0)
        spare = int(varies.sum()) - len(own)
        left = max((np.sum(y**2) / len(y) - seen.sum()) / max(spare, 1), _SMALLEST_VARIANCE)
        rest = 1 / left if spare else 0.0
        # A few other skies may barely move along a parameter's axis, so the larger counts.
        variances = np.maximum(isotonic_regression(seen).x, own)
        return cls(mean, gain, axes, 1 / variances - rest, rest)

    def __call__(self, differences: Floats) -> Floats:
        """The inverse covariance times each of the rows (..., entries)."""
        x = differences * self.gain
        return ((x @ self.axes * self.excess) @ self.axes.T + self.rest * x) * self.gain

    def block(self, entries: Ints) -> Floats:
        """Some rows and columns of the inverse covariance, for standardised entries."""
        axes = self.axes[entries]
        return (axes * self.excess) @ axes.T + self.rest * np.eye(len(entries))
