"""A Gaussian model of the summaries, whose whitened residuals the density estimators learn."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from hpcwl.arrays import Floats
from hpcwl.inference.preparation import Integers, Standardiser, Weights, sky_folds
from hpcwl.inference.ridge import fit_ridge, monomial_factors, monomials

_FOLDS = 50
# Combinations of standardised summaries that scatter less than this are rounding error.
_REDUNDANT = 1e-6
_SCORING_STEPS = 4
_ARRAYS = ("factors", "rotation", "slope", "intercept", "spread", "whitening")


def _rotation(x: Floats, terms: Floats, folds: Integers) -> Floats:
    """Axes that separate signal from noise, leaving out combinations that never vary.

    Fitting nearly collinear summaries one by one would put fitting errors into their small
    differences. Along these axes each fit gets the penalty that its own signal deserves.
    """
    _, scatter, axes = np.linalg.svd(x / np.sqrt(len(x)), full_matrices=False)
    sphering = axes[scatter > _REDUNDANT].T / scatter[scatter > _REDUNDANT]
    sphered = x @ sphering
    residuals = sphered - fit_ridge(terms, sphered, folds).out_of_fold
    rotation = sphering @ np.linalg.eigh(residuals.T @ residuals)[1]
    return rotation * np.sign(rotation[0])  # LAPACK leaves the signs to chance.


def _spread(residuals: Floats, context: Floats, folds: Integers) -> tuple[Floats, Floats]:
    """Fit log scatter linearly in the parameters, by Fisher scoring.

    Returns the slope (p, k), and the residuals with the out-of-fold trend divided out.
    """
    squares = residuals**2 / (residuals**2).mean(axis=0)
    log_variance = np.zeros_like(squares)
    for _ in range(_SCORING_STEPS):
        fit = fit_ridge(context, log_variance + squares * np.exp(-log_variance) - 1, folds)
        log_variance = context @ fit.slope + fit.intercept
    return fit.slope / 2, residuals * np.exp((fit.intercept - fit.out_of_fold) / 2)


def _whitening(residuals: Floats, folds: Integers, parameter_count: int) -> Floats:
    """The inverse Cholesky factor of the covariance, widened for the noise of its estimate.

    With N independent mocks, k summaries and p parameters, intervals need a variance larger by
    (2 (k - p) + 1) / N to first order. Mocks of one sky are not independent, so N is measured:
    the squared distance of left-out residuals exceeds its ideal value by (k + 1) / N.
    """
    size = residuals.shape[1]
    gram = residuals.T @ residuals
    distance = 0.0
    for fold in np.unique(folds):
        left_out = residuals[folds == fold]
        others = (gram - left_out.T @ left_out) / (len(residuals) - len(left_out))
        distance += np.sum(left_out.T * np.linalg.solve(others, left_out.T))
    power = (2 * max(size - parameter_count, 0) + 1) / (size + 1)
    covariance = gram / len(residuals) * (distance / residuals.size) ** power
    return np.linalg.inv(np.linalg.cholesky(covariance)).T


@dataclass(frozen=True)
class Baseline:
    """Summaries with a polynomial mean and a scatter that is log-linear in the parameters."""

    summaries: Standardiser
    parameters: Standardiser
    factors: Integers
    rotation: Floats
    slope: Floats
    intercept: Floats
    spread: Floats
    whitening: Floats

    @classmethod
    def fit(
        cls, summaries: Floats, parameters: Floats, skies: Integers, rng: np.random.Generator
    ) -> tuple[Self, Floats]:
        """Fit training mocks; also returns their whitened out-of-fold residuals.

        Unlike a fit's own residuals, these include the error of the fitted mean, as the
        residuals of an observation will.
        """
        folds = sky_folds(skies, _FOLDS, rng)
        inputs = Standardiser.fit("summaries", summaries)
        conditions = Standardiser.fit_parameters(parameters)
        x, context = inputs(summaries), conditions(parameters)
        usable = len(x) - np.bincount(folds).max()
        if usable < x.shape[1]:
            raise ValueError(
                f"Validation leaves {usable} mocks, too few for the covariance of {x.shape[1]} "
                "summaries. Add skies or use fewer summaries."
            )
        factors = monomial_factors(context.shape[1])
        terms = monomials(context, factors)
        rotation = _rotation(x, terms, folds)
        mean = fit_ridge(terms, x @ rotation, folds)
        spread, residuals = _spread(x @ rotation - mean.out_of_fold, context, folds)
        whitening = _whitening(residuals, folds, context.shape[1])
        arrays = (factors, rotation, mean.slope, mean.intercept, spread, whitening)
        return cls(inputs, conditions, *arrays), residuals @ whitening

    @classmethod
    def load(cls, weights: Weights) -> Self:
        return cls(
            Standardiser.load(weights, "input"),
            Standardiser.load(weights, "parameter"),
            *(weights[name] for name in _ARRAYS),
        )

    def save(self) -> Weights:
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        return self.summaries.save("input") | self.parameters.save("parameter") | arrays

    def whiten(self, summaries: Floats, parameters: Floats) -> tuple[Floats, Floats, Floats]:
        """Whitened residuals, standardised parameters and the log Jacobian, one row per point."""
        context = self.parameters(parameters)
        mean = monomials(context, self.factors) @ self.slope + self.intercept
        log_scatter = context @ self.spread
        residuals = (self.summaries(summaries) @ self.rotation - mean) * np.exp(-log_scatter)
        return residuals @ self.whitening, context, self._log_volume - log_scatter.sum(axis=1)

    @cached_property
    def _log_volume(self) -> float:
        stretch = np.linalg.svd(self.rotation @ self.whitening, compute_uv=False)
        return np.log(stretch).sum() - np.log(self.summaries.scale).sum()
