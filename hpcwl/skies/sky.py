"""The kinds of simulated sky that the forward models take."""

from collections.abc import Callable
from dataclasses import dataclass

from hpcwl.arrays import Alm, Floats, Singles
from hpcwl.theory.cosmology import Background


@dataclass(frozen=True)
class ShellSky:
    """A light cone of density shells, made or read one at a time from near to far."""

    space: Background
    z_edges: Floats  # One more than the shells, starting at 0.
    overdensity: Callable[[int], Alm]  # Of the shell with this index, pixel window included.


@dataclass(frozen=True)
class ConvergenceSky:
    """The noise-free full-sky convergence of each redshift bin, with no densities."""

    alm: Alm  # (bins, n), pixel window included.


Sky = ShellSky | ConvergenceSky


@dataclass(frozen=True)
class SourcePlanes:
    """The lensing of one flat field, for sources at several redshifts."""

    space: Background
    z: Floats  # Starts at 0, where the plane is empty.
    lensing: Singles  # (planes, pixels, 3): kappa, g1 and g2.
    shells: Singles | None  # (planes - 1, pixels, 3): overdensity and tidal field in between.
