"""A polynomial emulator of the mean data vector: Cheng et al. (2024), eq. 22."""

from dataclasses import dataclass
from itertools import combinations_with_replacement
from math import comb
from typing import Self

import numpy as np
from scipy.linalg import eigh

from hpcwl.arrays import Flags, Floats, Ints


def term_count(parameters: int, order: int) -> int:
    return comb(parameters + order, order)


@dataclass(frozen=True)
class Emulator:
    """A least-squares polynomial in the parameters, or in their logarithms where `logged`."""

    logged: Flags
    centre: Floats
    scale: Floats
    powers: Ints  # (terms, parameters)
    coefficients: Floats  # (terms, entries)

    @classmethod
    def fit(cls, parameters: Floats, vectors: Floats, order: int, logged: Flags) -> Self:
        """Fit all mocks, which equals fitting each cosmology's mean weighted by its count."""
        x = _variables(parameters, logged)
        count = x.shape[1]
        factors = combinations_with_replacement(range(count + 1), order)
        powers = np.array([np.bincount(term, minlength=count + 1)[1:] for term in factors])
        unfitted = cls(logged, x.mean(0), 2 * x.std(0), powers, np.empty(0))
        coefficients, _, rank, _ = np.linalg.lstsq(unfitted.terms(parameters), vectors)
        if rank < len(powers):
            raise ValueError(
                f"The cosmologies fix only {rank} of the {len(powers)} terms of order {order}. "
                "Lower the order, or add skies."
            )
        return cls(logged, unfitted.centre, unfitted.scale, powers, np.asarray(coefficients, float))

    def terms(self, parameters: Floats) -> Floats:
        x = (_variables(parameters, self.logged) - self.centre) / self.scale
        table = x[..., None] ** np.arange(self.powers.max() + 1)
        return table[:, np.arange(x.shape[1]), self.powers].prod(-1)

    def __call__(self, parameters: Floats) -> Floats:
        """Mean vectors (n, entries) at parameters (n, p)."""
        return self.terms(parameters) @ self.coefficients

    def left_out_residuals(self, parameters: Floats, vectors: Floats, skies: Ints) -> Floats:
        """(skies, entries): each sky's mean less what a fit to all the others predicts."""
        basis = np.linalg.qr(self.terms(parameters))[0]
        residuals = vectors - self(parameters)
        found = []
        for own in (skies == sky for sky in np.unique(skies)):
            # Leaving rows out of a linear fit divides their residuals by 1 - leverage.
            leverage = basis[own] @ basis[own].T
            found.append(np.linalg.lstsq(np.eye(own.sum()) - leverage, residuals[own])[0].mean(0))
        return np.array(found)


def _variables(parameters: Floats, logged: Flags) -> Floats:
    return np.where(logged, np.log(np.where(logged, parameters, 1)), parameters)


def noise_share(
    halves: tuple[Emulator, Emulator], at: Floats, steps: Floats, whitening: Floats
) -> float:
    """The largest share of the Fisher information at a point that is only the emulator's noise.

    Noise in the slopes looks like information, and so makes posteriors too narrow. The `halves`
    are fits to independent halves of the mocks, whose difference measures it.
    """
    first, second = ((e(at + np.diag(steps)) - e(at - np.diag(steps))) @ whitening for e in halves)
    noise, total = first - second, first + second
    return float(eigh(noise @ noise.T, total @ total.T, eigvals_only=True)[-1])
