"""The parameters of skies and mocks, and the uniform numbers behind their draws."""

import numpy as np
from scipy.stats import qmc

from hpcwl.arrays import Floats
from hpcwl.streams import stream

# Each parameter's fiducial value, then the lowest and highest that the models can take.
COSMOLOGICAL = {
    "Omega_m": (0.3, 0.05, 0.99),
    "S8": (0.8, 0.05, 2.0),
    "w": (-1.0, -3.0, -0.2),
    "n_s": (0.9649, 0.5, 1.5),
    "h": (0.7022, 0.3, 1.2),
    "Omega_b_h2": (0.02237, 0.005, 0.06),
    "m_nu": (0.06, 0.0, 2.0),
}


def nuisance_parameters(bins: int) -> dict[str, tuple[float, float, float]]:
    """As `COSMOLOGICAL`, for the parameters that each mock draws anew."""
    shared = {
        "A_IA": (0.0, -50.0, 50.0),
        "eta_IA": (0.0, -20.0, 20.0),
        "b_source": (1.0, 0.0, 10.0),
    }
    per_bin = [f"{kind}_{number}" for kind in ("m", "dz") for number in range(1, bins + 1)]
    return (
        shared | dict.fromkeys([*per_bin, "delta_m"], (0.0, -0.9, 0.9)) | {"A_psf": (1.0, 0, 1e3)}
    )


def sobol_points(seed: int, suite: str, count: int) -> Floats:
    """(count, 7) in the unit cube. A larger design begins with the smaller one."""
    design = qmc.Sobol(len(COSMOLOGICAL), rng=stream(seed, suite, "design"))
    # Half a step keeps the points off 0, where a normal's quantile is infinite.
    return design.random_base2(int(np.ceil(np.log2(count))))[:count] + 2.0**-31


def even_share(numbers: np.ndarray, share: float, step: float = 0.6180339887498949) -> np.ndarray:
    """Pick that share of any run of whole numbers, each by its own value alone.

    Irrational steps do not line up with a Sobol design, as taking every other sky would.
    """
    return numbers * step % 1 < share
