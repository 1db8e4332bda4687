"""Input checks, standardisation and sky-wise splits, shared by everything that is trained."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hpcwl.arrays import Flags, Floats

Weights = dict[str, np.ndarray]
Integers = NDArray[np.integer]

_HELD_OUT_ONE_IN = 5
# A column whose range is below this fraction of its size varies by rounding error alone.
_ROUNDING = 1e-14


def finite(name: str, values: ArrayLike) -> Floats:
    """Return `values` as float64, refusing NaN and infinity."""
    array = np.asarray(values, dtype=np.float64)
    if not np.isfinite(array).all():
        bad = np.argwhere(~np.isfinite(np.atleast_1d(array)))
        raise ValueError(
            f"{name}: {len(bad)} values are NaN or infinite, the first at index {bad[0].tolist()}. "
            "Repair their source; dropping them would bias the result."
        )
    return array


def table(name: str, values: ArrayLike, rows: int) -> Floats:
    """Return `values` as a finite float64 array with one row for each of `rows` mocks."""
    array = finite(name, values)
    if array.ndim != 2 or len(array) != rows:
        raise ValueError(
            f"{name} has shape {array.shape}; give a 2-D array with one row for each of the "
            f"{rows} mocks."
        )
    return array


@dataclass(frozen=True)
class Standardiser:
    """Drops constant columns and gives the others zero mean and unit variance."""

    varies: Flags
    mean: Floats
    scale: Floats

    @classmethod
    def fit(cls, name: str, rows: Floats) -> Self:
        """Measure the training rows (n, columns)."""
        varies = np.ptp(rows, axis=0) > _ROUNDING * np.abs(rows).max(axis=0)
        if not varies.any():
            raise ValueError(
                f"{name}: all {rows.shape[1]} columns are constant over the {len(rows)} training "
                "mocks, so there is nothing to learn. Train on a suite in which they vary."
            )
        return cls(varies, rows.mean(axis=0)[varies], rows.std(axis=0)[varies])

    @classmethod
    def fit_parameters(cls, rows: Floats) -> Self:
        """As `fit`, but refuse a constant column: its posterior would just be its prior."""
        fitted = cls.fit("parameters", rows)
        if not fitted.varies.all():
            raise ValueError(
                f"Parameter columns {np.flatnonzero(~fitted.varies).tolist()} are constant over "
                "the training mocks and cannot be inferred. Vary them or leave them out."
            )
        return fitted

    @classmethod
    def load(cls, weights: Weights, prefix: str) -> Self:
        return cls(*(weights[f"{prefix}_{field}"] for field in ("varies", "mean", "scale")))

    def save(self, prefix: str) -> Weights:
        return {f"{prefix}_{field}": value for field, value in vars(self).items()}

    def __call__(self, values: Floats) -> Floats:
        if values.shape[-1:] != self.varies.shape:
            raise ValueError(
                f"Got an array of shape {values.shape}, but training used {len(self.varies)} "
                "columns. Select the same entries as in training."
            )
        standard = values[..., self.varies]
        standard -= self.mean
        standard /= self.scale
        return standard


def sky_folds(skies: Integers, folds: int, rng: np.random.Generator) -> Integers:
    """Deal whole skies at random into at most `folds` folds; returns each mock's fold."""
    names, sky_of_mock = np.unique(skies, return_inverse=True)
    if len(names) < 2:
        raise ValueError(
            f"Only {len(names)} sky is left to train on, and validation holds out whole skies. "
            "Give each training step at least 3 skies."
        )
    return rng.permutation(len(names))[sky_of_mock] % folds


def held_out_mocks(skies: Integers, rng: np.random.Generator) -> Flags:
    """Mark the mocks of a random fifth of the skies, rounded up."""
    return sky_folds(skies, _HELD_OUT_ONE_IN, rng) == 0
