"""Lognormal density shells. Their spectra are right, their higher moments only roughly."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np
from glass import grf

from hpcwl.arrays import Alm, Floats
from hpcwl.maps import harmonics
from hpcwl.maps.harmonics import Band
from hpcwl.maps.healpix import pixel_window
from hpcwl.skies.sky import ShellSky
from hpcwl.streams import stream
from hpcwl.theory.cosmology import Background, Cosmology, Nonlinear, background, matter_power
from hpcwl.theory.limber import shell_spectrum


def shell_edges(shells: int, z_max: float) -> Floats:
    """Redshift edges evenly spaced in scale factor: thin where the lensing kernel varies most."""
    return 1 / np.linspace(1, 1 / (1 + z_max), shells + 1) - 1


def transfer_kmax_per_mpc(lmax: int) -> float:
    """How far CAMB must go for lensing spectra up to `lmax`. Its cost is in proportion."""
    return float(np.clip(lmax / 100, 2, 20))


def gaussian_spectrum(spectrum: Floats) -> Floats:
    """C_l of the Gaussian field whose exponential has the given C_l (Tessore et al. 2023)."""
    gaussian, _, converged = grf.solve(spectrum, grf.Lognormal(), pad=2 * len(spectrum), cltol=1e-4)
    if not converged:
        raise ValueError("No lognormal field has this shell's spectrum. Use fewer, thicker shells.")
    return np.maximum(gaussian, 0)


def lognormal_shell(gaussian: Floats, band: Band, rng: np.random.Generator) -> Alm:
    """Coefficients of the overdensity exp(g) / <exp(g)> - 1, where g has the C_l `gaussian`."""
    lmax = len(gaussian) - 1
    variance = (gaussian * (2 * np.arange(lmax + 1) + 1)).sum() / (4 * np.pi)
    field = harmonics.synthesise(harmonics.gaussian_alm(gaussian, rng), lmax, band)
    return harmonics.analyse_scalar(np.exp(field - np.float32(variance / 2)), lmax, band)


@dataclass(frozen=True, kw_only=True)
class LognormalCone:
    """Independent shells with Limber spectra, evenly spaced in scale factor."""

    cosmology: Cosmology
    shells: int
    z_max: float
    nside: int
    lmax: int
    nonlinear: Nonlinear = "takahashi"

    def sky(self, *key: int | str) -> ShellSky:
        """The realisation whose streams start with `key`: (seed, suite, sky)."""
        space, z_edges, spectra = _theory(self)
        band = Band.whole(self.nside)
        return ShellSky(
            space,
            z_edges,
            lambda shell: lognormal_shell(spectra[shell], band, stream(*key, shell, "density")),
        )


@lru_cache(maxsize=1)  # The skies of a fiducial suite share one call of CAMB.
def _theory(cone: LognormalCone) -> tuple[Background, Floats, list[Floats]]:
    space, z_edges = background(cone.cosmology), shell_edges(cone.shells, cone.z_max)
    kmax = transfer_kmax_per_mpc(cone.lmax)
    power = matter_power(
        cone.cosmology, z_max=cone.z_max, kmax_per_mpc=kmax, nonlinear=cone.nonlinear
    )
    window = pixel_window(cone.nside, cone.lmax)
    spectra = [
        gaussian_spectrum(shell_spectrum(near, far, cone.lmax, space, power) * window**2)
        for near, far in pairwise(z_edges)
    ]
    return space, z_edges, spectra
