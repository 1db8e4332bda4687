"""Posteriors by adaptive importance sampling, for when hundreds are needed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax
from scipy.stats import multivariate_t

from hpcwl.arrays import Floats
from hpcwl.distributions import Distribution
from hpcwl.inference.priors import LogLikelihood, evaluate, from_unit_cube

_DRAWS_PER_ROUND = 2000
_MAX_ROUNDS = 40
# The share of each later round that still comes from the prior, to find modes missed so far.
_PRIOR_SHARE = 0.1
_DEGREES_OF_FREEDOM = 5
# Effective samples, per parameter, on which a proposal's covariance must rest.
_FIT_SAMPLES = 10
# Keeps a proposal proper when an absurd observation presses all weight into a prior's corner.
_NARROWEST = 1e-4


@dataclass(frozen=True)
class Posterior:
    """Points (n, p) with normalised weights, and the highest log-likelihood among them."""

    points: Floats
    weights: Floats
    best_log_likelihood: float

    @property
    def effective_samples(self) -> float:
        return _effective(self.weights)

    @property
    def mean(self) -> Floats:
        return self.weights @ self.points

    @property
    def covariance(self) -> Floats:
        centred = self.points - self.mean
        # The floor stands for a posterior that rests on a single point.
        return (self.weights * centred.T) @ centred + np.diag(1e-12 * self.points.var(0))

    def times(self, log_factor: Floats) -> "Posterior":
        """The same points, under a likelihood that is larger by this at each."""
        with np.errstate(divide="ignore"):
            return replace(self, weights=softmax(np.log(self.weights) + log_factor))


def _effective(weights: Floats) -> float:
    return float(1 / np.sum(weights**2))


def _flattened(log_weights: Floats, effective: float) -> Floats:
    """Normalised weights, raised to a power small enough to spread them over `effective` points."""
    for power in 0.7 ** np.arange(80):
        weights = softmax(power * log_weights)
        if _effective(weights) >= effective:
            break
    return weights


def weighted_posterior(
    log_likelihood: LogLikelihood,
    priors: Sequence[Distribution],
    rng: np.random.Generator,
    effective_samples: int = 1000,
) -> Posterior:
    """Adaptive multiple importance sampling, which ends after a bounded number of rounds.

    Works in the unit cube, where the prior density is 1. Each round fits a Student t to the
    draws so far; every draw is weighted against the sum of all the proposals.
    """
    count = len(priors)
    from_prior = int(_PRIOR_SHARE * _DRAWS_PER_ROUND)
    from_fit = _DRAWS_PER_ROUND - from_prior
    cube = rng.random((_DRAWS_PER_ROUND, count))
    log_like = evaluate(log_likelihood, from_unit_cube(priors, cube))
    if log_like.max() == -np.inf:
        raise ValueError(
            f"The likelihood is zero at all {len(cube)} prior draws. Narrow the priors to where "
            "it is defined."
        )
    prior_draws, fitted_density, proposals = len(cube), np.zeros(len(cube)), []
    for rounds_left in reversed(range(_MAX_ROUNDS + 1)):
        log_weights = log_like - np.log(prior_draws + from_fit * fitted_density)
        weights = softmax(log_weights)
        if _effective(weights) >= effective_samples or not rounds_left:
            break
        guide = _flattened(log_weights, _FIT_SAMPLES * count)
        shape = np.cov(cube.T, aweights=guide, ddof=0) + _NARROWEST**2 * np.eye(count)
        proposals.append(multivariate_t(guide @ cube, shape, df=_DEGREES_OF_FREEDOM))
        fitted = proposals[-1].rvs(from_fit, random_state=rng).reshape(from_fit, count)
        new = np.vstack([fitted, rng.random((from_prior, count))])
        new = new[((new > 0) & (new < 1)).all(axis=1)]
        prior_draws += from_prior
        fitted_density = np.append(
            fitted_density + proposals[-1].pdf(cube), sum(fit.pdf(new) for fit in proposals)
        )
        log_like = np.append(log_like, evaluate(log_likelihood, from_unit_cube(priors, new)))
        cube = np.vstack([cube, new])
    return Posterior(from_unit_cube(priors, cube), weights, float(log_like.max()))
