"""The rule that picks a grid for each wavelet field, and weights resampled to such grids."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import ducc0
import numpy as np
from numpy.typing import NDArray

from hpcwl.wavelets.fft import fast_length
from hpcwl.wavelets.filters import Band, Pair

# Grids are refined each time the area that a weight covers shrinks by this factor.
AREA_STEP = 2
_COARSEST = -4
# A mean's error is a share of its scatter that depends on q alone, and here is about 0.012.
LEAST_POOLED = 10.5


@dataclass(frozen=True)
class GridRule:
    """Points per cycle of a filter's bandwidth that a grid needs.

    A wavelet field is exact on any grid. Its modulus is not: the
    cusps at the field's zeros give it Fourier amplitudes that fall as k^-3. With q points per
    cycle and b cycles across the map, aliasing moves a mean by about q^-3 / b, so a constant
    error needs q = `single_cycle` / b^(1/3). A few peaks may dominate a map however large it
    is, so q never falls below `least`. A mean over a fraction f of the map has an error
    f^(-1/2) times larger, with longer tails, which f^(-1/5) on q undoes. The largest wavelets
    average over so few cycles that one cusp can matter, so no side has under `least_points`.
    """

    single_cycle: float
    least: float
    least_points: int

    def grid(self, band: Band, last: Band, shape: Pair, refinement: int, pooled: bool) -> Pair:
        """The grid for `band`. The `last` filter before the mean sets how many cycles it spans."""
        across = last.bandwidth * math.sqrt(math.prod(shape)) / (2 * math.pi)
        density = max(self.single_cycle / across ** (1 / 3), self.least)
        density = max(density * AREA_STEP ** (refinement / 5), LEAST_POOLED * pooled)
        if len(band.values) == 2:
            density *= 1.2  # Two broad filters alias about twice as much as three or more.
        points = self.least_points * AREA_STEP ** (refinement / 4)
        ny, nx = (
            min(fast_length(max(density * band.bandwidth * n / (2 * math.pi), points)), n)
            for n in shape
        )
        return ny, nx


# A modulus that is filtered again must be right in the few modes that the largest scale keeps.
FILTERED_AGAIN = GridRule(single_cycle=29, least=11, least_points=32)
AVERAGED = GridRule(single_cycle=18, least=7.5, least_points=32)
# Signed covariances can be far smaller than their factors, so they need the finest grids.
CORRELATED = GridRule(single_cycle=105, least=40, least_points=48)


def refinement_for(area: float) -> int:
    """About how many `AREA_STEP`s an effective area, in maps, is below 1; negative if above."""
    return max(round(-math.log(area, AREA_STEP)), _COARSEST)


def effective_area(weight: NDArray[np.float32]) -> float:
    """The share of its map that a weight of unit sum covers."""
    return min(1 / (weight.size * float(np.square(weight).sum())), 1)


def resampled(weight: NDArray[np.float32], grids: Iterable[Pair]) -> Iterator[NDArray[np.float32]]:
    """A weight (ny, nx) on each of `grids`, with the same sum.

    Keeping the lowest modes is the adjoint of Fourier interpolation, so a weighted sum on a
    grid equals that of the interpolated field on the map's own pixels.
    """
    spectrum = ducc0.fft.r2c(weight)
    for ny, nx in grids:
        if (ny, nx) == weight.shape:
            yield weight
            continue
        modes = spectrum[:, : nx // 2 + 1]
        if ny < len(weight):
            nyquist = (modes[ny // 2] + modes[-ny // 2]) / 2
            modes = np.vstack([modes[: ny // 2], nyquist, modes[1 - ny // 2 :]])
        yield ducc0.fft.c2r(modes, lastsize=nx, forward=False, inorm=2)
