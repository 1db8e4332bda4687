"""Where the truths of test mocks fall in their posteriors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from hpcwl.arrays import Floats
from hpcwl.distributions import Distribution
from hpcwl.inference.importance import Posterior, weighted_posterior
from hpcwl.inference.preparation import table
from hpcwl.inference.surrogate import whitening

# A mock is refused if it ends with less than this share of the effective samples asked for.
_TOLERATED_SHARE = 0.2
_KERNEL_POINTS, _REGION_POINTS = 256, 512
_KERNEL_WIDTH = 0.6  # In the posterior's standard deviations.


@dataclass(frozen=True)
class TruthQuantiles:
    """The posteriors of m test mocks. The first three are uniform for a calibrated likelihood."""

    quantiles: Floats  # (m, p): the marginal probability below the truth.
    regions: Floats  # The probability of the densest region of the plane that holds the truth.
    tarp: Floats  # The probability closer than the truth to a random point (Lemos et al. 2023).
    means: Floats  # (m, p)
    covariances: Floats  # (m, p, p)
    best_log_likelihood: Floats
    effective_samples: Floats

    @property
    def stds(self) -> Floats:
        return np.sqrt(np.diagonal(self.covariances, axis1=1, axis2=2))


def truth_quantiles(
    log_likelihood: Callable[[Floats, Floats], Floats],
    summaries: ArrayLike,
    truths: ArrayLike,
    priors: Sequence[Distribution],
    rng: np.random.Generator,
    *,
    effective_samples: int = 1000,
    plane: Sequence[int] = (0, 1),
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
    rows = []
    for mock, (summary, truth) in enumerate(zip(data, known, strict=True)):
        found = weighted_posterior(partial(log_likelihood, summary), priors, rng, effective_samples)
        if found.effective_samples < _TOLERATED_SHARE * effective_samples:
            raise ValueError(
                f"Test mock {mock} reached {found.effective_samples:.0f} of {effective_samples} "
                "effective samples: its posterior is too thin or too curved for importance "
                "sampling. Narrow the priors or infer fewer parameters."
            )
        rows.append(
            (
                np.minimum(found.weights @ (found.points < truth), 1),
                _region(found, truth, list(plane[: len(priors)]), rng),
                _tarp(found, truth, rng),
                found.mean,
                found.covariance,
                found.best_log_likelihood,
                found.effective_samples,
            )
        )
    return TruthQuantiles(*map(np.array, zip(*rows, strict=True)))


def _region(found: Posterior, truth: Floats, plane: list[int], rng: np.random.Generator) -> float:
    """Half of the points shape the regions and the others weigh them, so smoothing adds no bias."""
    scaling = whitening(found.covariance[np.ix_(plane, plane)])
    points, halves = found.points[:, plane] @ scaling, []
    for first, count in enumerate((_KERNEL_POINTS, _REGION_POINTS)):
        weights = found.weights[first::2]
        steps = (np.arange(count) + rng.random()) / count * weights.sum()
        halves.append(points[first::2][np.searchsorted(np.cumsum(weights)[:-1], steps)])
    squares = cdist(np.vstack([truth[plane] @ scaling, halves[1]]), halves[0], "sqeuclidean")
    density = logsumexp(-squares / (2 * _KERNEL_WIDTH**2), axis=1)
    return float(np.mean(density[1:] > density[0]))


def _tarp(found: Posterior, truth: Floats, rng: np.random.Generator) -> float:
    """The reference is a posterior draw, since distant ones all around would average a shift away.

    Distances are in posterior widths, so units do not matter.
    """
    reference = rng.choice(found.points, p=found.weights)
    points = (np.vstack([truth, found.points]) - reference) @ whitening(found.covariance)
    squares = np.sum(points**2, axis=1)
    return min(float(found.weights @ (squares[1:] < squares[0])), 1.0)
