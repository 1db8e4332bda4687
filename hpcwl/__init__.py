"""Simulation-based cosmological inference from weak-lensing mass maps."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"
__all__ = [
    "PhaseHarmonics",
    "Scattering",
    "ScatteringSpectra",
    "flat_convergence",
    "load",
    "moments",
    "sphere_convergence",
]

if TYPE_CHECKING:
    from hpcwl.maps.flat import flat_convergence
    from hpcwl.maps.sphere import sphere_convergence
    from hpcwl.results import load
    from hpcwl.statistics.moments import moments
    from hpcwl.wavelets import PhaseHarmonics, Scattering, ScatteringSpectra

_HOMES = {
    "PhaseHarmonics": "hpcwl.wavelets",
    "Scattering": "hpcwl.wavelets",
    "ScatteringSpectra": "hpcwl.wavelets",
    "flat_convergence": "hpcwl.maps.flat",
    "load": "hpcwl.results",
    "moments": "hpcwl.statistics.moments",
    "sphere_convergence": "hpcwl.maps.sphere",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command line starts quickly."""
    if name not in _HOMES:
        raise AttributeError(f"module 'hpcwl' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
