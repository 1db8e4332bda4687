"""Angular spectra in the Limber approximation."""

from dataclasses import dataclass

import numpy as np

from hpcwl.arrays import Floats
from hpcwl.theory.cosmology import Background, MatterPower

_SLABS = 100


def shell_spectrum(
    z_near: float, z_far: float, ell: Floats, space: Background, power: MatterPower
) -> Floats:
    """C_l of the mean overdensity in a shell, at increasing multipoles.

    The mean is weighted by distance over scale factor, as lensing weights it. Thick shells
    then add up to nearly the convergence spectrum of a continuous light cone.
    """
    nodes, weights = np.polynomial.legendre.leggauss(12)
    near_mpc, far_mpc = space.distance_at(np.array([z_near, z_far]))
    half_mpc = (far_mpc - near_mpc) / 2
    distance_mpc = near_mpc + half_mpc * (nodes + 1)
    z = np.interp(distance_mpc, space.distance_mpc, space.z)
    step_mpc = weights * half_mpc
    profile = distance_mpc * (1 + z)
    profile /= profile @ step_mpc
    spectra = np.array(
        [power(zi, (ell + 0.5) / chi) for zi, chi in zip(z, distance_mpc, strict=True)]
    )
    return (step_mpc * (profile / distance_mpc) ** 2) @ spectra


@dataclass(frozen=True)
class LightCone:
    """Thin slabs out to the furthest source, and the matter power that each projects."""

    space: Background
    z_edges: Floats
    projected: Floats  # (slabs, multipoles): P over the squared distance and the thickness.

    @classmethod
    def of(cls, space: Background, power: MatterPower, z_max: float, ell: Floats) -> "LightCone":
        z_edges = 1 / np.linspace(1, 1 / (1 + z_max), _SLABS + 1) - 1
        z = (z_edges[1:] + z_edges[:-1]) / 2
        chi, thickness = space.distance_at(z), np.diff(space.distance_at(z_edges))
        spectra = np.array([power(zi, (ell + 0.5) / x) for zi, x in zip(z, chi, strict=True)])
        return cls(space, z_edges, spectra / (chi**2 * thickness)[:, None])

    def weights(self, z: Floats, share: Floats, aligned: Floats) -> Floats:
        """Each slab's convergence per overdensity, for sources with these shares at `z`.

        `aligned` is their intrinsic shear per unit tidal field.
        """
        middle = (self.z_edges[1:] + self.z_edges[:-1]) / 2
        chi, thickness = (
            self.space.distance_at(middle),
            np.diff(self.space.distance_at(self.z_edges)),
        )
        efficiency = np.maximum(1 - chi[:, None] / self.space.distance_at(z), 0) @ share
        strength = self.space.cosmology.lensing_per_mpc2
        own = np.histogram(z, self.z_edges, weights=share * aligned)[0]
        return strength * (1 + middle) * chi * thickness * efficiency + own

    def spectra(self, weights: Floats) -> Floats:
        """C_l (bins, bins, multipoles) for weights (bins, slabs)."""
        return (weights[:, None] * weights) @ self.projected
