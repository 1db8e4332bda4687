"""The rule that picks a grid for each wavelet field, and weights resampled to such grids."""

import math
from dataclasses import dataclass

import ducc0
import numpy as np
from numpy.typing import NDArray

from hpcwl.wavelets.filters import Band, Pair


@dataclass(frozen=True)
class GridRule:
    """Points per cycle of a filter's bandwidth that a grid needs.

    A wavelet field is exact on any grid that holds its filter's box. Its modulus is not: the
    cusps at the field's zeros give it Fourier amplitudes that fall as k^-3. With q points per
    cycle and b cycles across the map, aliasing moves a mean by about q^-3 / b, so a constant
    error needs q = `single_cycle` / b^(1/3). A few peaks may dominate a map however large it
    is, so q never falls below `least`.
    """

    single_cycle: float
    least: float

    def grid(self, band: Band, shape: Pair) -> Pair:
        cycles = [band.bandwidth * n / (2 * math.pi) for n in shape]
        density = max(self.single_cycle / math.prod(cycles) ** (1 / 6), self.least)
        ny, nx = (
            min(fast_length(max(density * b, box)), n)
            for b, box, n in zip(cycles, band.box, shape, strict=True)
        )
        return ny, nx


def fast_length(least: float) -> int:
    """The first length from `least` up for which FFTW's untimed plans are quick."""
    octave = 2 ** math.floor(math.log2(max(least, 8)))
    eighths = (8, 16) if octave < 32 else (8, 12, 16) if octave < 64 else (8, 10, 12, 14, 16)
    return next(octave * e // 8 for e in eighths if octave * e // 8 >= least)


def resampled_weight(weight: NDArray[np.float64], grid: Pair) -> NDArray[np.float64]:
    """Weights (..., ny, nx) for a smaller grid, with the same sum.

    Keeping the lowest modes is the adjoint of Fourier interpolation, so a weighted sum on the
    grid equals that of the interpolated field on the map's own pixels.
    """
    for axis, length in zip((-1, -2), grid[::-1], strict=True):
        if length < weight.shape[axis]:
            modes = ducc0.fft.r2c(weight, axes=(axis,)).take(range(length // 2 + 1), axis)
            weight = ducc0.fft.c2r(modes, axes=(axis,), lastsize=length, forward=False, inorm=2)
    return weight
