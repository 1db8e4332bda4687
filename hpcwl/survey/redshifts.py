"""Redshift distributions of source galaxies."""

from dataclasses import dataclass

import numpy as np

from hpcwl.arrays import Floats

_STEP = 0.002
_LOWEST = 1e-4


@dataclass(frozen=True)
class Sources:
    """One bin's galaxies as shares, adding up to 1, at a list of redshifts."""

    z: Floats
    share: Floats

    @classmethod
    def from_table(cls, z: Floats, density: Floats) -> "Sources":
        """Interpolate a tabulated n(z) of any normalisation; negative entries count as zero."""
        # The end rows stand for whole steps too: DES piles all higher redshifts into its last.
        low, high = max(1.5 * z[0] - 0.5 * z[1], 0), 1.5 * z[-1] - 0.5 * z[-2]
        count = max(round((high - low) / _STEP), len(z))
        fine = low + (np.arange(count) + 0.5) * (high - low) / count
        share = np.interp(fine, z, np.maximum(density, 0))
        return cls(fine[share > 0], share[share > 0] / share.sum())

    @classmethod
    def from_moments(cls, mean_z: float, std_z: float) -> "Sources":
        """A gamma distribution, which is positive and has a tail to high redshift."""
        z = np.linspace(_LOWEST, mean_z + 10 * std_z, 1000)
        log_density = ((mean_z / std_z) ** 2 - 1) * np.log(z) - z * mean_z / std_z**2
        return cls.from_table(z, np.exp(log_density - log_density.max()))

    @classmethod
    def plane(cls, z: float) -> "Sources":
        return cls(np.array([z]), np.ones(1))

    @property
    def mean_z(self) -> float:
        return float((self.z * self.share).sum())

    def shifted(self, dz: float) -> "Sources":
        """Moved by `dz`. The few galaxies that would pass the observer stop there."""
        return Sources(np.maximum(self.z + dz, _LOWEST), self.share)


@dataclass(frozen=True)
class RedshiftTable:
    """n(z) of several bins on one grid, as a file holds it."""

    z: Floats
    density: Floats  # (bins, redshifts)

    def sources(self) -> list[Sources]:
        return [Sources.from_table(self.z, density) for density in self.density]
