"""Where the truths of test mocks fall in their posteriors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from scipy.stats import multivariate_t

from hpcwl.arrays import Floats
from hpcwl.distributions import Distribution
from hpcwl.inference.preparation import table
from hpcwl.inference.sampling import LogLikelihood, evaluate, from_unit_cube

_DRAWS_PER_ROUND = 2000
_MAX_ROUNDS = 40
# The share of each later round that still comes from the prior, to find modes missed so far.
_PRIOR_SHARE = 0.1
_DEGREES_OF_FREEDOM = 5
# Effective samples, per parameter, on which a proposal's covariance must rest.
_FIT_SAMPLES = 10
# A mock is refused if it ends with less than this share of the effective samples asked for.
_TOLERATED_SHARE = 0.2


@dataclass(frozen=True)
class TruthQuantiles:
    """The marginal posteriors of m test mocks.

    `quantiles` (m, p) is the probability below the truth, uniform for a calibrated likelihood;
    `stds` (m, p) is the standard deviation; `effective_samples` (m,) is what both rest on.
    """

    quantiles: Floats
    stds: Floats
    effective_samples: Floats


def _effective(weights: Floats) -> float:
    return float(1 / np.sum(weights**2))


def _flattened(log_weights: Floats, effective: float) -> Floats:
    """Normalised weights, raised to a power small enough to spread them over `effective` points."""
    for power in 0.7 ** np.arange(80):
        weights = softmax(power * log_weights)
        if _effective(weights) >= effective:
            break
    return weights


def _weighted_posterior(
    log_likelihood: LogLikelihood,
    priors: Sequence[Distribution],
    effective_samples: int,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """Points and normalised weights, by adaptive multiple importance sampling.

    Works in the unit cube, where the prior density is 1. Each round fits a Student t to the
    draws so far; every draw is weighted against the sum of all the proposals.
    """
    count = len(priors)
    from_prior = int(_PRIOR_SHARE * _DRAWS_PER_ROUND)
    from_fit = _DRAWS_PER_ROUND - from_prior
    cube = rng.random((2 * _DRAWS_PER_ROUND, count))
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
        shape = np.cov(cube.T, aweights=guide, ddof=0)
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
    return from_unit_cube(priors, cube), weights


def truth_quantiles(
    log_likelihood: Callable[[Floats, Floats], Floats],
    summaries: ArrayLike,
    truths: ArrayLike,
    priors: Sequence[Distribution],
    rng: np.random.Generator,
    *,
    effective_samples: int = 1000,
) -> TruthQuantiles:
    """Locate truths (m, p) in the posteriors of their summaries (m, k).

    `log_likelihood` takes one summary (k,) and parameters (n, p). The quantiles are uniform only
    if the truths were drawn from `priors`; each has an error below 0.5 / sqrt(effective samples).
    """
    data = table("summaries", summaries, len(np.atleast_1d(summaries)))
    known = table("truths", truths, len(data))
    if known.shape[1] != len(priors):
        raise ValueError(
            f"truths has {known.shape[1]} columns but there are {len(priors)} priors; give one "
            "prior for each parameter."
        )
    quantiles, stds, effective = np.empty_like(known), np.empty_like(known), np.empty(len(known))
    for mock, (summary, truth) in enumerate(zip(data, known, strict=True)):
        points, weights = _weighted_posterior(
            partial(log_likelihood, summary), priors, effective_samples, rng
        )
        effective[mock] = _effective(weights)
        if effective[mock] < _TOLERATED_SHARE * effective_samples:
            raise ValueError(
                f"Test mock {mock} reached {effective[mock]:.0f} of {effective_samples} effective "
                "samples: its posterior is too thin or too curved for importance sampling. "
                "Narrow the priors or infer fewer parameters."
            )
        quantiles[mock] = np.minimum(weights @ (points < truth), 1)
        stds[mock] = np.sqrt(weights @ (points - weights @ points) ** 2)
    return TruthQuantiles(quantiles, stds, effective)
