"""Flat nu-wCDM cosmologies: distances, growth and the matter power spectrum, from CAMB."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import scipy

from hpcwl import threads
from hpcwl.arrays import Floats
from hpcwl.lazy import camb

HUBBLE_DISTANCE_MPC_H = 2997.92458
HIGHEST_REDSHIFT = 12.0
NEUTRINO_EV_PER_DENSITY = 93.14  # The sum of the masses over Omega_nu h^2.

MatterPower = Callable[[float, Floats], Floats]
"""P(z, k) in Mpc^3, for one redshift and increasing wavenumbers in 1/Mpc."""

Nonlinear = Literal["takahashi", "mead2020", "mead2020_feedback"]


@dataclass(frozen=True, kw_only=True)
class Cosmology:
    """The seven parameters of Gatti et al. (2023), Table 1. `Omega_m` includes neutrinos."""

    Omega_m: float
    S8: float
    w: float
    n_s: float
    h: float
    Omega_b_h2: float
    m_nu: float  # The sum of the masses in eV, carried by one species.

    @property
    def sigma_8(self) -> float:
        return self.S8 / (self.Omega_m / 0.3) ** 0.5

    @property
    def lensing_per_mpc2(self) -> float:
        """3/2 Omega_m (H0 / c)^2."""
        return 1.5 * self.Omega_m * (self.h / HUBBLE_DISTANCE_MPC_H) ** 2


@dataclass(frozen=True)
class Background:
    """Comoving distance and linear growth (1 today) on a fine redshift grid."""

    cosmology: Cosmology
    z: Floats
    distance_mpc: Floats
    growth: Floats

    def distance_at(self, z: Floats) -> Floats:
        return np.interp(z, self.z, self.distance_mpc)


def background(cosmology: Cosmology) -> Background:
    """Tabulate a cosmology from today to `HIGHEST_REDSHIFT`."""
    z = np.expm1(np.linspace(0, np.log1p(HIGHEST_REDSHIFT), 2048))
    results = camb.get_background(_camb_parameters(cosmology), no_thermo=True)
    return Background(cosmology, z, results.comoving_radial_distance(z), _growth(cosmology, z))


def matter_power(
    cosmology: Cosmology,
    *,
    z_max: float,
    lmax: int,
    nonlinear: Nonlinear = "takahashi",
    feedback: float = 0,
) -> MatterPower:
    """The nonlinear power spectrum, normalised to sigma_8 and accurate for lensing up to `lmax`.

    It is multiplied by HMcode's suppression by baryons (Mead et al. 2021), to the power `feedback`.
    """
    kmax_per_mpc = float(np.clip(lmax / 100, 2, 20))  # CAMB's cost is in proportion.
    parameters = _camb_parameters(cosmology)
    redshifts = np.expm1(np.linspace(np.log1p(z_max), 0, 14))
    parameters.set_matter_power(redshifts=redshifts, kmax=kmax_per_mpc, nonlinear=True, silent=True)
    parameters.Transfer.high_precision = False
    parameters.NonLinearModel.set_params(halofit_version=nonlinear)
    camb.config.print_fortran_warnings = False  # It would remark on every small kmax.
    camb.config.ThreadNum = threads.count
    results = camb.get_transfer_functions(parameters)
    # The transfer functions do not depend on the amplitude, so rescaling needs no second run.
    results.calc_power_spectra()
    amplitude = parameters.InitPower.As * (cosmology.sigma_8 / results.get_sigma8_0()) ** 2
    results.Params.InitPower.set_params(As=amplitude, ns=cosmology.n_s)

    def spectrum(model: Nonlinear) -> MatterPower:
        results.Params.NonLinearModel.set_params(halofit_version=model)
        results.calc_power_spectra()
        return results.get_matter_power_interpolator(
            hubble_units=False, k_hunit=False, extrap_kmax=1e4, silent=True
        ).P

    power = spectrum(nonlinear)
    if not feedback:
        return power
    hydro, dark = spectrum("mead2020_feedback"), spectrum("mead2020")

    def suppressed(z: float, k: Floats) -> Floats:
        known = np.minimum(k, kmax_per_mpc)  # The ratio of two extrapolations would run away.
        return power(z, k) * (hydro(z, known) / dark(z, known)) ** feedback

    return suppressed


def _camb_parameters(cosmology: Cosmology) -> Any:
    parameters = camb.CAMBparams(WantCls=False, Want_CMB=False, DoLensing=False)
    parameters.set_cosmology(
        H0=100 * cosmology.h, ombh2=cosmology.Omega_b_h2, mnu=cosmology.m_nu, YHe=0.245
    )
    matter = cosmology.Omega_m * cosmology.h**2
    parameters.omch2 = matter - parameters.ombh2 - parameters.omnuh2
    if parameters.omch2 <= 0:
        raise ValueError(f"{cosmology} leaves no cold dark matter. Raise Omega_m or h.")
    parameters.set_dark_energy(w=cosmology.w)
    parameters.InitPower.set_params(As=2e-9, ns=cosmology.n_s)
    parameters.Reion.Reionization = False
    parameters.WantDerivedParameters = False
    return parameters


def _growth(cosmology: Cosmology, z: Floats) -> Floats:
    """The growing mode with smooth dark energy, for increasing `z` that starts at 0."""
    omega_m, w = cosmology.Omega_m, cosmology.w

    def slope(state: Floats, log_a: float) -> tuple[float, float]:
        matter = omega_m / (omega_m + (1 - omega_m) * np.exp(-3 * w * log_a))
        friction = 0.5 - 1.5 * w * (1 - matter)
        return state[1], 1.5 * matter * state[0] - friction * state[1]

    log_a = np.concatenate([[-12.0], -np.log1p(z[::-1])])
    growth = scipy.integrate.odeint(slope, [1.0, 1.0], log_a, rtol=1e-8)[:0:-1, 0]
    return growth / growth[0]
