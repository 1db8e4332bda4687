"""Born lensing and intrinsic alignment, as weights on density shells.

With S_s the tidal field of shell s, a source at distance chi has the shear

    sum over s of S_s (a_s - b_s / chi),    a_s, b_s = K int (chi', chi'^2) (1 + z') dchi',

where K = 3/2 Omega_m (H0 / c)^2 and the integrals stop at the source. Two running sums over
shells therefore serve every source redshift. The same weights on overdensities give convergence.
"""

from dataclasses import dataclass

import numpy as np
from scipy.integrate import cumulative_simpson

from hpcwl.arrays import Floats, Ints
from hpcwl.theory.cosmology import Background

C1_RHO_CRIT = 0.01388
PIVOT_REDSHIFT = 0.62


def alignment_factor(z: Floats, amplitude: float, eta: float, space: Background) -> Floats:
    """Intrinsic shear per unit tidal field: Gatti et al. (2023) eq. 4, with its minus sign."""
    evolution = ((1 + z) / (1 + PIVOT_REDSHIFT)) ** eta
    growth = np.interp(z, space.z, space.growth)
    return -amplitude * evolution * C1_RHO_CRIT * space.cosmology.Omega_m / growth


@dataclass(frozen=True)
class BornLens:
    """The lensing integrals of one light cone."""

    space: Background
    z_edges: Floats
    integrals: Floats  # (2, redshifts): a and b from the observer, on the background's grid.

    @classmethod
    def of(cls, space: Background, z_edges: Floats) -> "BornLens":
        strength, chi = space.cosmology.lensing_per_mpc2, space.distance_mpc
        integrands = strength * (1 + space.z) * np.array([chi, chi**2])
        return cls(space, z_edges, cumulative_simpson(integrands, x=chi, initial=0))

    def shell_weights(self) -> Floats:
        """(shells + 1, 2): a_s and b_s, then zeros for the empty space beyond the last shell."""
        at_edges = self._integrals_at(self.z_edges)
        return np.diff(at_edges, append=at_edges[:, -1:]).T

    def source_weights(self, z: Floats, share: Floats, a_ia: float, eta_ia: float) -> Floats:
        """(shells + 1, 3) for sources at redshifts `z` whose shares add up to 1.

        The sources in shell t have the summed shear n A - r B + own S_t, where A and B are the
        sums of a_s S_s and b_s S_s over nearer shells. The columns are n, r and own, which holds
        alignment and lensing within the shell. The last row is for sources beyond all shells.
        """
        shell = np.searchsorted(self.z_edges, z) - 1
        chi = self.space.distance_at(z)
        a, b = self._integrals_at(z) - self._integrals_at(self.z_edges)[:, shell]
        own = a - b / chi + alignment_factor(z, a_ia, eta_ia, self.space)
        columns = share, share / chi, share * own
        return np.array([np.bincount(shell, c, len(self.z_edges)) for c in columns], np.float64).T

    def _integrals_at(self, z: Floats) -> Floats:
        return np.array([np.interp(z, self.space.z, values) for values in self.integrals])


def between_planes(
    space: Background, z_planes: Floats, z: Floats, share: Floats
) -> tuple[Ints, Floats]:
    """Share sources out between the planes in front of and behind them.

    Returns each redshift's interval, and the shares (intervals, 2) of each interval's two planes.
    They interpolate in inverse distance, as lensing does. Sources behind all planes take the last.
    """
    edges_mpc = space.distance_at(z_planes)
    chi = np.minimum(space.distance_at(z), edges_mpc[-1])
    interval = np.searchsorted(edges_mpc, chi) - 1
    near, far = edges_mpc[interval], edges_mpc[interval + 1]
    odds = (chi - near) / (far - near) * np.where(near > 0, far / chi, 1)
    shares = [np.bincount(interval, share * part, len(z_planes) - 1) for part in (1 - odds, odds)]
    return interval, np.array(shares, np.float64).T
