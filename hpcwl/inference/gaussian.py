"""The Gaussian likelihood of Cheng et al. (2024), appendix C, for a finite number of mocks.

Everything that moves the mean is a ratio for positive entries and a difference for signed ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from scipy.special import fdtrc

from hpcwl.arrays import Flags, Floats, Ints
from hpcwl.inference.emulator import Emulator
from hpcwl.inference.preparation import Weights, finite

# The covariance of d entries needs more than d + 4 mocks for its inverse to have a variance.
SPARE_MOCKS = 5
# Entries whose correlation matrix has a smaller eigenvalue repeat each other.
_REDUNDANT = 1e-10


def change(varied: Floats, baseline: Floats, positive: Flags) -> Floats:
    """From one mean vector to another: the ratio less 1, or the difference."""
    return (varied - baseline) / np.where(positive, baseline, 1)


def changed(mean: Floats, by: Floats, positive: Flags) -> Floats:
    return mean + by * np.where(positive, mean, 1)


def fit_response(steps: Floats, changes: Floats, positive: Flags, *, exponential: bool) -> Floats:
    """The linear and quadratic coefficients (2, entries) of `changes` at parameter `steps`.

    An `exponential` response is eq. 23: linear in the logarithm of positive entries.
    """
    if exponential:
        logarithms = np.where(positive, np.log1p(np.where(positive, changes, 0)), changes)
        return np.array([steps @ logarithms / (steps @ steps), np.zeros(len(positive))])
    return np.linalg.lstsq(np.column_stack([steps, steps**2]), changes)[0]


def whitening_of(vectors: Floats) -> Floats:
    """W such that W W^T is the inverse of the sample covariance of vectors (n, entries)."""
    scatter = vectors.std(0, ddof=1)
    if not scatter.all():
        raise ValueError(
            f"{np.sum(scatter == 0)} entries never vary in the fiducial mocks. Leave them out."
        )
    values, axes = np.linalg.eigh(np.atleast_2d(np.corrcoef(vectors.T)))
    if values[0] < _REDUNDANT:
        raise ValueError(
            f"{np.sum(values < _REDUNDANT)} entries are combinations of the others, so the "
            "covariance has no inverse. Leave out statistics or scales that repeat each other."
        )
    return axes / np.sqrt(values) / scatter[:, None]


@dataclass(frozen=True, kw_only=True)
class GaussianLikelihood:
    """An emulated mean, tied to the fiducial mocks and moved by responses; their covariance."""

    emulator: Emulator
    emulated: Ints  # Columns of the parameters.
    responding: Ints  # The other columns.
    responses: Floats  # (responding, 2, entries), from `fit_response`.
    exponential: Flags  # For each response.
    fiducial: Floats  # All the parameters of the fiducial mocks.
    anchor: Floats  # The mean there.
    positive: Flags
    whitening: Floats
    mocks: int  # Behind the covariance.
    left_out_error: float = 0.0  # Two measures of the emulator's own error.
    noise_share: float = 0.0

    def save(self) -> Weights:
        own = {name: np.asarray(value) for name, value in vars(self).items() if name != "emulator"}
        return own | vars(self.emulator)

    @classmethod
    def load(cls, weights: Weights) -> Self:
        def taken(names: Sequence[str]) -> dict:
            return {name: weights[name] for name in names if name != "emulator"}

        emulator = Emulator(**taken([field.name for field in fields(Emulator)]))
        return cls(emulator=emulator, **taken([field.name for field in fields(cls)]))

    def mean(self, parameters: Floats) -> Floats:
        """Mean vectors (n, entries) at parameters (n, p)."""
        emulated = self.emulator(np.vstack([self.fiducial, parameters])[:, self.emulated])
        mean = changed(self.anchor, change(emulated[1:], emulated[0], self.positive), self.positive)
        steps = (parameters - self.fiducial)[:, self.responding].T[..., None]
        for step, (a, b), exponential in zip(steps, self.responses, self.exponential, strict=True):
            by = step * (a + step * b)
            if exponential:
                by = np.where(self.positive, np.expm1(by * self.positive), by)
            mean = changed(mean, by, self.positive)
        return mean

    def residuals(self, vectors: Floats, parameters: Floats) -> Floats:
        """Of each row's vector from the mean at its parameters, whitened and nearest its entries.

        Along the covariance's own axes, further mocks would scatter unevenly: its smallest
        variances are too small.
        """
        scatter = np.linalg.norm(np.linalg.inv(self.whitening), axis=0)
        left, _, right = np.linalg.svd(scatter[:, None] * self.whitening)
        return (vectors - self.mean(parameters)) @ self.whitening @ (left @ right).T

    def draw_residuals(self, parameters: Floats, rng: np.random.Generator) -> Floats:
        """Those of further Gaussian mocks, which the noise in the covariance makes larger."""
        n, (count, d) = self.mocks, (len(parameters), len(self.anchor))
        spread = (n * n - 1) / n / rng.chisquare(n - d, (count, 1))
        return rng.standard_normal((count, d)) * np.sqrt(spread)

    def chi_squared(self, vector: Floats, parameters: Floats) -> Floats:
        residuals = (finite("vector", vector) - self.mean(parameters)) @ self.whitening
        return np.einsum("ni,ni->n", residuals, residuals)

    def log_likelihood(self, vector: Floats, parameters: Floats, averaged: int = 1) -> Floats:
        """The t distribution of Percival et al. (2022), up to a constant.

        Its intervals allow for the scatter that a noisy covariance adds to best fits, which
        merely unbiasing the inverse covariance does not. They widen with the misfit, so a mean
        of `averaged` mocks gets back the misfit that it lacks, and forecasts one survey's errors.
        """
        n, d, p = self.mocks, len(self.anchor), len(self.fiducial)
        freedom = max(d - p, 0)
        extra = freedom * (n - d - 2) / ((n - d - 1) * (n - d - 4))
        power = p + 2 + (n - 1 + extra) / (1 + extra)
        lacking = (1 - 1 / averaged) * freedom / (n - freedom - 2)
        return -power / 2 * np.log1p(self.chi_squared(vector, parameters) / (n - 1) + lacking)

    def p_value(self, chi_squared: float, fitted: int) -> float:
        """The chance of a worse best fit of `fitted` parameters, by Hotelling's distribution."""
        n, freedom = self.mocks, max(len(self.anchor) - fitted, 1)
        ratio = chi_squared * n / (n + 1) * (n - freedom) / (freedom * (n - 1))
        return float(fdtrc(freedom, n - freedom, ratio))
