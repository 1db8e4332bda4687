"""Scattering coefficients: means of the moduli of one and of two wavelet transforms."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hpcwl.wavelets import inputs, kernels
from hpcwl.wavelets.base import WaveletStatistic
from hpcwl.wavelets.filters import Pair
from hpcwl.wavelets.grids import AVERAGED, FILTERED_AGAIN
from hpcwl.wavelets.inputs import Chunk, PreparedWeight
from hpcwl.wavelets.kernels import Doubles, Floats
from hpcwl.wavelets.transform import Level, Synthesis

# The first layer by j1, and the second by j2.
_Layers = tuple[list[Level], dict[int, Synthesis]]


@dataclass(frozen=True, eq=False)
class ScatteringCoefficients:
    """Weighted means of U1 = |map * psi[j1, l1]| and U2 = |U1 * psi[j2, l2]|."""

    s1: Doubles  # <U1>, (..., J, L)
    power: Doubles  # <U1^2>, (..., J, L)
    s2: Doubles  # <U2>, (..., j1, j2, l1, l2); NaN for the pairs of scales left out


class Scattering(WaveletStatistic[_Layers]):
    """The two-layer scattering transform of periodic maps of one shape.

    `scales` are increasing octaves j, with 0 the finest; output axes follow their order.
    `wavelet` is "bump" or "morlet". The second layer takes j2 >= j1, or j2 > j1 without
    `equal_scales`. With `exact`, every field is sampled on the map's own pixels. With
    `pooled`, grids suit a survey's mean over all its patches rather than each single map.
    """

    _cutoff = 2e-4

    def __init__(
        self,
        shape: Sequence[int],
        scales: Iterable[float] = range(6),
        orientations: int = 3,
        wavelet: str = "bump",
        equal_scales: bool = True,
        exact: bool = False,
        *,
        pooled: bool = False,
    ) -> None:
        super().__init__(shape, scales, orientations, wavelet, exact, pooled)
        self.equal_scales = bool(equal_scales)
        self._skip = 0 if equal_scales else 1
        # Row i is (spectrum, orientation) for the i-th field of a chunk, in either layer.
        fields = np.arange(self._chunk * self.orientations**2)
        self._jobs = np.stack(np.divmod(fields, self.orientations), axis=1)

    def __call__(
        self, maps: ArrayLike, weight: ArrayLike | PreparedWeight | None = None
    ) -> ScatteringCoefficients:
        """Measure maps (..., ny, nx). Leading axes of `weight` broadcast to theirs."""
        maps = inputs.checked_images("maps", maps, self.shape)
        batch, prepared = maps.shape[:-2], self._prepared(weight)
        count, n_j, n_l = math.prod(batch), len(self.scales), self.orientations
        sums = np.empty((count, n_j, n_l, 2))
        s2 = np.empty((count, n_j, n_j, n_l, n_l))
        units = np.empty((count, 1, 1))
        with self._busy:
            for chunk in prepared.chunks(batch, self._chunk):
                spectra, units[chunk.members, 0, 0] = self._spectra("maps", maps, chunk.members)
                sums[chunk.members], s2[chunk.members] = self._scatter(spectra, chunk)
        s2 *= units[..., None, None]
        return ScatteringCoefficients(
            s1=(sums[..., 0] * units).reshape(*batch, n_j, n_l),
            power=(sums[..., 1] * units**2).reshape(*batch, n_j, n_l),
            s2=s2.reshape(batch + s2.shape[1:]),
        )

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"equal_scales": self.equal_scales}

    def _grids(self, refinement: int) -> list[Pair]:
        """The first layer's grid for each scale, then the second's for each scale that it has."""
        scales = range(len(self.scales))
        first = [self._grid(FILTERED_AGAIN, j, scales[-1], refinement) for j in scales]
        return first + [self._grid(AVERAGED, j, j, refinement) for j in scales[self._skip :]]

    def _plan(self, grids: list[Pair]) -> _Layers:
        grid, scales = iter(grids), range(len(self.scales))
        count1, count2 = self._chunk * self.orientations, len(self._jobs)
        return (
            [self._level(j, next(grid), count1, scales[j + self._skip :]) for j in scales],
            {j: self._synthesis(j, next(grid), count2) for j in scales[self._skip :]},
        )

    def _scatter(self, spectra: Floats, chunk: Chunk) -> tuple[Doubles, Doubles]:
        """(<U1>, <U1^2>) and <U2> for a chunk of maps, one first-layer scale at a time."""
        levels, second = self._planned(chunk.refinement)
        count, n_j, n_l = len(spectra), len(self.scales), self.orientations
        which1, which2 = chunk.which.repeat(n_l), chunk.which.repeat(n_l**2)
        jobs1, jobs2 = self._jobs[: len(which1)], self._jobs[: len(which2)]
        sums1, means2 = np.empty((n_j, len(jobs1), 2)), np.full((n_j, n_j, len(jobs2)), np.nan)
        for j1, level in enumerate(levels):
            layer, analysis, sums = level.synthesis, level.analysis, sums1[j1]
            weights = chunk.weights[layer.grid]
            moduli = self._scratch("modulus spectra", analysis.window.shape(len(jobs1)))
            for first in layer.batches(spectra, self._offsets[j1], jobs1):
                kernels.keep_modulus(layer.fields, weights, which1, first, sums, analysis.fields)
                if level.onward:
                    analysis.write(moduli, first)
            for j2, offsets in level.onward.items():
                layer, means = second[j2], means2[j1, j2]
                weights = chunk.weights[layer.grid]
                for first in layer.batches(moduli, offsets, jobs2):
                    kernels.mean_modulus(layer.fields, weights, which2, first, means)
        return (
            sums1.reshape(n_j, count, n_l, 2).swapaxes(0, 1),
            means2.reshape(n_j, n_j, count, n_l, n_l).transpose(2, 0, 1, 3, 4),
        )
