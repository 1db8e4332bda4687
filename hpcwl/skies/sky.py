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
    """Noise-free full-sky convergence, with no densities: of source planes, or of each bin."""

    space: Background
    z: Floats | None  # 0 and then each plane's redshift; None if the maps are the bins'.
    convergence: Callable[[int], Alm]  # Of the map with this index, pixel window included.


Sky = ShellSky | ConvergenceSky


@dataclass(frozen=True)
class SourcePlanes:
    """The lensing of one flat field, for sources at several redshifts."""

    space: Background
    z: Floats | None  # Starts at 0, where the plane is empty. None if the next are the bins'.
    lensing: Singles  # (planes, pixels, 3): kappa, g1 and g2.
    shells: Singles | None  # (planes - 1, pixels, 3): overdensity and tidal field in between.
