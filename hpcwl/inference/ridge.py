"""Ridge regression with cross-validated penalties, and polynomial features for it."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations_with_replacement
from math import comb

import numpy as np

from hpcwl.arrays import Floats
from hpcwl.inference.preparation import Integers, Standardiser, sky_folds

# Per row, for features of order one.
_PENALTIES = np.logspace(-9, 3, 25)
_MAX_DEGREE = 4
_MAX_TERMS = 250
_TREND_FOLDS = 10
# Each further power of a variable is expected to matter this much less.
_DECAY = 0.2


@dataclass(frozen=True)
class Ridge:
    """The fit `features @ slope + intercept`, and each row's prediction from the other folds."""

    slope: Floats
    intercept: Floats
    out_of_fold: Floats


def _solver(gram: Floats, cross: Floats, rows: int) -> Callable[[Floats], Floats]:
    """The slope (d, t) as a function of the penalties (..., 1, t), from one factorisation."""
    power, axes = np.linalg.eigh(gram)
    projected = axes.T @ cross
    return lambda penalties: axes @ (projected / (power[:, None] + rows * penalties))


def fit_ridge(features: Floats, targets: Floats, folds: Integers) -> Ridge:
    """Fit targets (n, t) to features (n, d), with the best penalty for each target."""
    rows, width = features.shape
    feature_mean, target_mean = features.mean(axis=0), targets.mean(axis=0)
    x, y = features - feature_mean, targets - target_mean
    # The solution lies in the span of the rows, which is the smaller space for a small suite.
    span = np.linalg.qr(x.T)[0] if width > rows else None
    if span is not None:
        x = x @ span
    gram, cross = x.T @ x, x.T @ y

    errors, fold_fits = np.zeros((len(_PENALTIES), y.shape[1])), []
    for fold in np.unique(folds):
        inside = folds == fold
        x_out, y_out = x[inside], y[inside]
        rest = rows - len(x_out)
        x_mean, y_mean = -x_out.sum(axis=0) / rest, -y_out.sum(axis=0) / rest
        solve = _solver(
            gram - x_out.T @ x_out - rest * np.outer(x_mean, x_mean),
            cross - x_out.T @ y_out - rest * np.outer(x_mean, y_mean),
            rest,
        )
        # Only the part of the targets that the features can reach differs between penalties.
        q, r = np.linalg.qr(x_out - x_mean)
        errors += ((r @ solve(_PENALTIES[:, None, None]) - q.T @ (y_out - y_mean)) ** 2).sum(axis=1)
        fold_fits.append((inside, solve, x_mean, y_mean))

    best = _PENALTIES[errors.argmin(axis=0)]
    out_of_fold = np.empty_like(y)
    for inside, solve, x_mean, y_mean in fold_fits:
        out_of_fold[inside] = (x[inside] - x_mean) @ solve(best) + y_mean + target_mean
    slope = _solver(gram, cross, rows)(best)
    if span is not None:
        slope = span @ slope
    return Ridge(slope, target_mean - feature_mean @ slope, out_of_fold)


def monomial_factors(count: int) -> Integers:
    """The factors (degree, terms) of a polynomial's terms, as indices into (1, *variables)."""
    degree = max(d for d in range(1, _MAX_DEGREE + 1) if d == 1 or comb(count + d, d) <= _MAX_TERMS)
    return np.array(list(combinations_with_replacement(range(count + 1), degree))[1:]).T


def monomials(variables: Floats, factors: Integers) -> Floats:
    """The terms (n, terms) of standardised variables, scaled so that ridge prefers low powers."""
    padded = np.vstack([np.ones(len(variables)), _DECAY * variables.T])
    terms = padded[factors[0]] / _DECAY
    for factor in factors[1:]:
        terms *= padded[factor]
    return terms.T


@dataclass(frozen=True)
class Trend:
    """The mean of some values as a penalised polynomial in the parameters."""

    parameters: Standardiser
    factors: Integers
    slope: Floats
    intercept: Floats

    @classmethod
    def fit(
        cls, parameters: Floats, values: Floats, skies: Integers, rng: np.random.Generator
    ) -> tuple["Trend", Floats]:
        """Also returns each mock's residual from a fit to other skies."""
        standard = Standardiser.fit("parameters", parameters)
        factors = monomial_factors(int(standard.varies.sum()))
        terms = monomials(standard(parameters), factors)
        fit = fit_ridge(terms, values, sky_folds(skies, _TREND_FOLDS, rng))
        return cls(standard, factors, fit.slope, fit.intercept), values - fit.out_of_fold

    def __call__(self, parameters: Floats) -> Floats:
        return monomials(self.parameters(parameters), self.factors) @ self.slope + self.intercept

    @property
    def gradient(self) -> Floats:
        """(p, values) at the parameters' mean, where the values are `intercept`, per scatter."""
        return self.slope[: len(self.parameters.mean)]
