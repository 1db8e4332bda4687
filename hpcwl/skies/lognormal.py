"""Lognormal density shells. Their spectra are right, their higher moments only roughly."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np

from hpcwl.arrays import Alm, Floats
from hpcwl.lazy import grf
from hpcwl.maps import harmonics
from hpcwl.maps.harmonics import Band
from hpcwl.maps.healpix import pixel_window
from hpcwl.skies.sky import ShellSky
from hpcwl.streams import stream
from hpcwl.theory.cosmology import (
    Background,
    Cosmology,
    MatterPower,
    Nonlinear,
    background,
    matter_power,
)
from hpcwl.theory.limber import shell_spectrum

# A shifted lognormal has <delta^3> / <delta^2>^2 = 3 / shift. For a projected field of spectral
# index n, perturbation theory gives 36/7 - 3 (n + 2) / 2, about 4.5 on the scales of lensing.
SHIFT = 0.67


@dataclass(frozen=True, kw_only=True)
class ShellTheory:
    """What fixes the spectra of independent shells, which must be accurate up to `lmax`."""

    cosmology: Cosmology
    shells: int
    z_max: float
    lmax: int
    shift: float = SHIFT
    nonlinear: Nonlinear = "takahashi"
    feedback: float = 0.0


@lru_cache(maxsize=1)  # The skies of a fiducial suite share one call of CAMB.
def shell_theory(theory: ShellTheory) -> tuple[Background, Floats, MatterPower]:
    """The background, the shells' redshift edges and the matter power."""
    # Even steps in scale factor make the shells thin where the lensing kernel varies most.
    z_edges = 1 / np.linspace(1, 1 / (1 + theory.z_max), theory.shells + 1) - 1
    power = matter_power(
        theory.cosmology,
        z_max=theory.z_max,
        lmax=theory.lmax,
        nonlinear=theory.nonlinear,
        feedback=theory.feedback,
    )
    return background(theory.cosmology), z_edges, power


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


def lognormal_sky(theory: ShellTheory, nside: int, *key: int | str) -> ShellSky:
    """The full-sky realisation whose streams start with `key`: (seed, suite, sky)."""
    space, z_edges, _ = shell_theory(theory)
    spectra, band = _gaussian_spectra(theory, nside), Band.whole(nside)

    def overdensity(shell: int) -> Alm:
        rng = stream(*key, shell, "density")
        return np.float32(theory.shift) * lognormal_shell(spectra[shell], band, rng)

    return ShellSky(space, z_edges, overdensity)


@lru_cache(maxsize=1)
def _gaussian_spectra(theory: ShellTheory, nside: int) -> list[Floats]:
    space, z_edges, power = shell_theory(theory)
    ell, window = np.arange(theory.lmax + 1.0), pixel_window(nside, theory.lmax)
    return [
        gaussian_spectrum(
            shell_spectrum(near, far, ell, space, power) * (window / theory.shift) ** 2
        )
        for near, far in pairwise(z_edges)
    ]
