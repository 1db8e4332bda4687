"""Catch a wrong sign of e2. Lensing makes E modes only, and that sign would share them with B."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hpcwl.arrays import Singles
from hpcwl.errors import Problem
from hpcwl.maps.base import MassMaps
from hpcwl.maps.flat import FlatLayout, FlatMaps, Shear
from hpcwl.maps.sphere import SphereLayout, SphereMaps

# Pure noise exceeds this difference of two significances about once in 1000 times.
_CLEARLY_BETTER = 3.0
_BANDS = 6


def excess_of_e(maps: MassMaps, lmax: int) -> float:
    """The significance of the first bin's excess of E over B power, below `lmax`."""
    layout = maps.layout
    area = 4 * np.pi * layout.sky_fraction
    lmin = max(4 * np.pi / np.sqrt(area), 2)
    edges = np.unique(np.geomspace(lmin, max(lmax, lmin), _BANDS + 1).astype(np.int64))
    if len(edges) < 2:
        return 0.0
    with np.errstate(invalid="ignore"):  # A band may hold no modes, or no power.
        e, b = (maps.band_powers(mode, edges)[0, 0] for mode in ("E", "B"))
        by_band = np.nan_to_num((e - b) / (e + b)) * np.sqrt(area * np.diff(edges**2) / (4 * np.pi))
    return float(by_band.sum() / np.sqrt(len(by_band)))


def _verdict(where: str, given: MassMaps, flipped: MassMaps, lmax: int) -> list[Problem]:
    as_given, if_flipped = excess_of_e(given, lmax), excess_of_e(flipped, lmax)
    if if_flipped - max(as_given, 0) < _CLEARLY_BETTER:
        return []
    cause = (
        f"the sign of e2 looks wrong: E exceeds B by {as_given:.1f} sigma as declared, "
        f"but by {if_flipped:.1f} sigma with e2 negated."
    )
    return [Problem(where, cause, "Declare the other signs; des and hsc differ in just this one.")]


def sphere_sign_problems(where: str, layout: SphereLayout, shear: Singles) -> list[Problem]:
    """For shear (bins, 2, footprint pixels), with all bins joined."""
    one_bin = replace(layout, densities=(1.0,), mask_convergence=False)
    joined = shear.mean(0, keepdims=True)
    given, flipped = (
        SphereMaps.from_shear(one_bin, joined * np.array([[1], [sign]], np.float32), None)
        for sign in (1, -1)
    )
    return _verdict(where, given, flipped, layout.lmax)


def flat_sign_problems(
    where: str, layout: FlatLayout, shear: Sequence[Shear], smooth_arcmin: float
) -> list[Problem]:
    """For each field's shear (bins, ny, nx), with all bins joined."""
    one_bin = replace(layout, densities=(1.0,))
    joined = [field.mean(0, keepdims=True) for field in shear]
    given, flipped = (
        FlatMaps.from_shear(one_bin, fields, None)
        for fields in (joined, [f.conj() for f in joined])
    )
    # Far beyond the smoothing there is only what the mask leaks.
    lmax = min(layout.highest_multipole / 2, 2.5 / np.radians(max(smooth_arcmin, 1e-3) / 60))
    return _verdict(where, given, flipped, int(lmax))
