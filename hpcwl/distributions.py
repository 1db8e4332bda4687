"""One-dimensional distributions, shared by parameter designs and priors."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import ndtr, ndtri

from hpcwl.arrays import Floats


class Distribution(Protocol):
    """A density on the interval from `low` to `high`, either of which may be infinite."""

    @property
    def low(self) -> float: ...

    @property
    def high(self) -> float: ...

    def quantile(self, u: Floats) -> Floats:
        """Map uniform numbers in (0, 1) to draws."""

    def log_density(self, x: Floats) -> Floats:
        """The normalised log density; -inf outside the interval."""


def _inside(x: Floats, low: float, high: float, value: Floats | float) -> Floats:
    return np.where((x >= low) & (x <= high), value, -np.inf)


@dataclass(frozen=True)
class Uniform:
    """Flat between `low` and `high`."""

    low: float
    high: float

    def quantile(self, u: Floats) -> Floats:
        return self.low + u * (self.high - self.low)

    def log_density(self, x: Floats) -> Floats:
        return _inside(x, self.low, self.high, -np.log(self.high - self.low))


@dataclass(frozen=True)
class LogUniform:
    """Flat in the logarithm between `low` and `high`, both positive."""

    low: float
    high: float

    def quantile(self, u: Floats) -> Floats:
        return self.low * (self.high / self.low) ** u

    def log_density(self, x: Floats) -> Floats:
        density = 1 / (np.maximum(x, self.low) * np.log(self.high / self.low))
        return _inside(x, self.low, self.high, np.log(density))


@dataclass(frozen=True)
class Normal:
    """A Gaussian, cut to the interval from `low` to `high`."""

    mean: float
    std: float
    low: float = -np.inf
    high: float = np.inf

    def _cumulative_at_ends(self) -> Floats:
        return ndtr((np.array([self.low, self.high]) - self.mean) / self.std)

    def quantile(self, u: Floats) -> Floats:
        below, above = self._cumulative_at_ends()
        return self.mean + self.std * ndtri(below + u * (above - below))

    def log_density(self, x: Floats) -> Floats:
        below, above = self._cumulative_at_ends()
        log_norm = np.log(self.std * np.sqrt(2 * np.pi) * (above - below))
        return _inside(x, self.low, self.high, -0.5 * ((x - self.mean) / self.std) ** 2 - log_norm)
