"""Whether levels that should be uniform are so, when mocks are weighted and share skies."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import betainc

from hpcwl.arrays import Floats, Ints
from hpcwl.distributions import Distribution

FEWEST_SKIES = 8
LEVELS = np.array([0.05, 0.16, 0.32, 0.5, 0.68, 0.84, 0.95])
_PRIOR_STRIPS = 5


@dataclass(frozen=True)
class Calibration:
    """One level in [0, 1] for each mock, such as the rank of its truth in its posterior."""

    levels: Floats
    weights: Floats  # They add up to 1.
    effective_mocks: float  # Independent mocks of equal weight that would scatter as much.

    @classmethod
    def of(cls, levels: Floats, weights: Floats, skies: Ints) -> "Calibration":
        weights = weights / weights.sum()
        below = levels[:, None] <= LEVELS
        share = weights @ below
        sky = np.unique(skies, return_inverse=True)[1]
        by_sky = np.zeros((sky.max() + 1, len(LEVELS)))
        np.add.at(by_sky, sky, weights[:, None] * (below - share))
        fewest, most = 1 / np.sum(np.bincount(sky, weights) ** 2), 1 / np.sum(weights**2)
        # Skies that differ little by chance must not pass for independent mocks.
        scatter = np.sum(by_sky**2) * (fewest + 3) / max(fewest - 1, 1e-3)
        effective = np.sum(share * (1 - share)) / scatter if scatter > 1e-12 else fewest
        return cls(levels, weights, float(np.clip(effective, fewest, max(most, fewest))))

    def covered(self, levels: Floats) -> Floats:
        """The share of mocks at or below each level."""
        return np.clip(self.weights @ (self.levels[:, None] <= levels), 0, 1)

    def error(self, level: float) -> float:
        return float(np.sqrt(level * (1 - level) / self.effective_mocks))

    @property
    def p_value(self) -> float:
        """Of the largest departure at any of `LEVELS`."""
        return float(min(len(LEVELS) * self._chance(self.covered(LEVELS), LEVELS).min(), 1))

    def band(self, levels: Floats, p_value: float) -> tuple[Floats, Floats]:
        """The shares between which `self.p_value` stays above `p_value`."""
        shares = np.linspace(0, 1, 1001)[:, None]
        allowed = np.ma.masked_where(
            len(LEVELS) * self._chance(shares, levels) < p_value, shares + 0 * levels
        )
        return allowed.min(0).data, allowed.max(0).data

    def _chance(self, share: Floats, level: Floats) -> Floats:
        """Twice the smaller tail of the binomial distribution."""
        inside, outside = share * self.effective_mocks, (1 - share) * self.effective_mocks
        fewer = betainc(outside + 1e-9, inside + 1, 1 - level)
        return 2 * np.minimum(fewer, betainc(inside + 1e-9, outside + 1, level))


def prior_weights(values: Floats, priors: Sequence[Distribution]) -> Floats:
    """Weights that turn a suite's draws (n, p) of unknown density into draws from `priors`.

    They start as the priors' density. Raking then gives each fifth of each prior equal weight.
    """
    weights, strips = np.ones(len(values)), []
    for prior, x in zip(priors, values.T, strict=True):
        weights *= np.exp(prior.log_density(x))
        strips.append(
            np.searchsorted(prior.quantile(np.arange(1, _PRIOR_STRIPS) / _PRIOR_STRIPS), x)
        )
    for strip in 10 * strips:
        totals = np.bincount(strip, weights)
        weights /= np.where(totals > 0, totals, 1)[strip]
    return weights
