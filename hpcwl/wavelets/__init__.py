"""Wavelet statistics of planar maps: scattering coefficients and phase harmonics."""

from hpcwl.wavelets.filters import largest_scale
from hpcwl.wavelets.harmonics import PhaseHarmonicMoments, PhaseHarmonics
from hpcwl.wavelets.inputs import PreparedWeight
from hpcwl.wavelets.scattering import Scattering, ScatteringCoefficients
from hpcwl.wavelets.spectra import ScatteringCovariances, ScatteringSpectra

__all__ = [
    "PhaseHarmonicMoments",
    "PhaseHarmonics",
    "PreparedWeight",
    "Scattering",
    "ScatteringCoefficients",
    "ScatteringCovariances",
    "ScatteringSpectra",
    "largest_scale",
]
