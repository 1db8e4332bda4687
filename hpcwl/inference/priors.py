"""The joint prior of an analysis: independent distributions, and parameters held fixed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import qmc

from hpcwl.arrays import Floats
from hpcwl.distributions import Distribution

LogLikelihood = Callable[[Floats], Floats]

_PLANE = "Omega_m", "S8", "sigma_8"


@dataclass(frozen=True)
class Prior:
    """`names` is the order in which a likelihood takes all the parameters."""

    names: tuple[str, ...]
    free: dict[str, Distribution]
    fixed: dict[str, float]

    @property
    def distributions(self) -> list[Distribution]:
        return list(self.free.values())

    @property
    def plane(self) -> list[str]:
        """Where shifts and regions are judged: Omega_m and S8, or what is free in their place."""
        return [name for name in _PLANE if name in self.free] or list(self.free)[:2]

    @property
    def plane_columns(self) -> list[int]:
        return [list(self.free).index(name) for name in self.plane]

    def given(self, values: Mapping[str, float]) -> "Prior":
        """With these parameters fixed."""
        free = {name: one for name, one in self.free.items() if name not in values}
        return Prior(self.names, free, self.fixed | dict(values))

    def complete(self, points: Floats) -> Floats:
        """All parameters (n, p) from the free ones."""
        columns = dict(zip(self.free, points.T, strict=True)) | self.fixed
        return np.column_stack(np.broadcast_arrays(*(columns[name] for name in self.names)))

    def of_free(self, log_likelihood: LogLikelihood) -> LogLikelihood:
        """A function of all the parameters as one of the free ones."""
        return lambda points: log_likelihood(self.complete(points))

    def even_draws(self, count: int, rng: np.random.Generator) -> Floats:
        """Free parameters that fill the prior more evenly than random draws would."""
        cube = qmc.Sobol(len(self.free), rng=rng).random_base2(int(np.ceil(np.log2(count))))
        return from_unit_cube(self.distributions, rng.permutation(cube[:count]) + 2.0**-31)


def from_unit_cube(priors: Sequence[Distribution], u: Floats) -> Floats:
    """Map points (n, p) of the unit cube to parameters; uniform points give prior draws."""
    return np.column_stack([prior.quantile(x) for prior, x in zip(priors, u.T, strict=True)])


def evaluate(log_likelihood: LogLikelihood, points: Floats) -> Floats:
    """Call the likelihood, refusing anything but one real number or -inf for each point."""
    values = np.asarray(log_likelihood(points), dtype=np.float64)
    if values.shape != (len(points),):
        raise ValueError(
            f"The log-likelihood returned shape {values.shape} for {len(points)} points; it must "
            "return one value for each."
        )
    bad = ~(values < np.inf)
    if bad.any():
        raise ValueError(
            f"The log-likelihood is {values[bad][0]} at {points[bad][0].tolist()}. Check the "
            "observation for NaN, and that the model is defined over the whole prior."
        )
    return values


def with_derived(prior: Prior, points: Floats) -> dict[str, Floats]:
    """The free parameters by name, and whichever of S8 and sigma_8 follows from them."""
    samples = dict(zip(prior.free, points.T, strict=True))
    known = samples | prior.fixed
    if "Omega_m" not in known or ("S8" in samples) == ("sigma_8" in samples):
        return samples
    ratio = np.sqrt(known["Omega_m"] / 0.3)
    if "S8" in samples:
        return samples | {"sigma_8": samples["S8"] / ratio}
    return samples | {"S8": samples["sigma_8"] * ratio}
