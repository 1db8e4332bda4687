"""Angular spectra in the Limber approximation."""

import numpy as np

from hpcwl.arrays import Floats
from hpcwl.theory.cosmology import Background, MatterPower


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
