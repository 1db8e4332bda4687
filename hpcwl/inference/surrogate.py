"""Gaussian likelihoods that take a second to fit, for checks that need many of them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from hpcwl.arrays import Floats
from hpcwl.inference.preparation import Integers
from hpcwl.inference.ridge import Trend

_ROWS_AT_ONCE = 64


@dataclass(frozen=True)
class Surrogate:
    """Summaries with a mean that depends on the parameters, and a constant covariance."""

    summarise: Callable[[Floats], Floats]
    mean: Callable[[Floats], Floats]
    whitening: Floats

    @classmethod
    def fit(
        cls,
        summarise: Callable[[Floats], Floats],
        vectors: Floats,
        parameters: Floats,
        skies: Integers,
        rng: np.random.Generator,
    ) -> "Surrogate":
        """From mocks that `summarise` was not trained on."""
        trend, residuals = Trend.fit(parameters, summarise(vectors), skies, rng)
        return cls(summarise, trend, whitening(residuals.T @ residuals / len(residuals)))

    def log_likelihood(self, summary: Floats, parameters: Floats) -> Floats:
        return -0.5 * np.sum(((summary - self.mean(parameters)) @ self.whitening) ** 2, axis=1)

    def posterior_means(self, vectors: Floats, draws: Floats, means: Floats) -> Floats:
        """Of each vector, as a weighted sum of prior `draws` whose mean summaries are `means`."""
        centre = means.mean(0)
        models = (means - centre) @ self.whitening
        data, lengths = (self.summarise(vectors) - centre) @ self.whitening, np.sum(models**2, 1)
        parts = np.array_split(data, -(-len(data) // _ROWS_AT_ONCE))
        return np.vstack([softmax(part @ models.T - lengths / 2, axis=1) @ draws for part in parts])


def whitening(covariance: Floats) -> Floats:
    """W such that W W^T inverts a covariance, apart from combinations that never vary."""
    scatter = np.sqrt(np.diag(covariance))
    gain = (scatter > 0) / np.where(scatter > 0, scatter, 1)
    variances, axes = np.linalg.eigh(covariance * np.outer(gain, gain))
    kept = variances > 1e-10
    return gain[:, None] * axes[:, kept] / np.sqrt(variances[kept])
