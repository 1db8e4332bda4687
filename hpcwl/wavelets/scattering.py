"""Scattering coefficients: means of the moduli of one and of two wavelet transforms."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hpcwl.wavelets import inputs, kernels
from hpcwl.wavelets.base import WaveletStatistic
from hpcwl.wavelets.filters import Band
from hpcwl.wavelets.grids import GridRule
from hpcwl.wavelets.inputs import PreparedWeight
from hpcwl.wavelets.kernels import Doubles, Floats, Indices
from hpcwl.wavelets.transform import Analysis, Synthesis, Window, batch_size

# A modulus that is filtered again must be right mode by mode, not only in the mean.
FILTERED_AGAIN = GridRule(single_cycle=44, least=14)
AVERAGED = GridRule(single_cycle=26, least=9)


@dataclass(frozen=True, eq=False)
class ScatteringCoefficients:
    """Weighted means of U1 = |map * psi[j1, l1]| and U2 = |U1 * psi[j2, l2]|."""

    s1: Doubles  # <U1>, (..., J, L)
    power: Doubles  # <U1^2>, (..., J, L)
    s2: Doubles  # <U2>, (..., j1, j2, l1, l2); NaN for the pairs of scales left out


@dataclass(frozen=True)
class _Branch:
    """One first-layer scale, and the second-layer scales that start from it."""

    synthesis: Synthesis
    offsets: Indices
    analysis: Analysis
    onward: dict[int, Indices]  # For each j2, where its boxes lie in the spectrum of U1.


class Scattering(WaveletStatistic):
    """The two-layer scattering transform of periodic maps of one shape.

    `scales` are increasing integers j, with 0 the finest; output axes follow their order.
    `wavelet` is "bump" or "morlet". The second layer takes j2 >= j1, or j2 > j1 without
    `equal_scales`. With `exact`, every field is sampled on the map's own pixels.
    """

    _cutoff = 1e-3

    def __init__(
        self,
        shape: Sequence[int],
        scales: Iterable[int] = range(6),
        orientations: int = 3,
        wavelet: str = "bump",
        equal_scales: bool = True,
        exact: bool = False,
    ) -> None:
        super().__init__(shape, scales, orientations, wavelet, exact)
        self.equal_scales = bool(equal_scales)
        fields = self._chunk * self.orientations
        self._jobs = np.stack(np.divmod(np.arange(fields * orientations), orientations), axis=1)
        self._branches = [self._branch(j1, fields) for j1 in range(len(self.scales))]
        self._second = {
            j2: self._synthesis(self._bands[j2], AVERAGED, len(self._jobs))
            for j2 in self._branches[0].onward
        }

    def __call__(
        self, maps: ArrayLike, weight: ArrayLike | PreparedWeight | None = None
    ) -> ScatteringCoefficients:
        """Measure maps (..., ny, nx). Leading axes of `weight` broadcast to theirs."""
        maps = inputs.checked_images("maps", maps, self.shape)
        batch, prepared = maps.shape[:-2], self._prepared(weight)
        which = prepared.index(batch)
        count, n_j, n_l = math.prod(batch), len(self.scales), self.orientations
        sums = np.empty((count, n_j, n_l, 2))
        s2 = np.full((count, n_j, n_j, n_l, n_l), np.nan)
        units = np.empty((count, 1, 1))
        with self._busy:
            for start in range(0, count, self._chunk):
                part = slice(start, min(start + self._chunk, count))
                spectra, units[part, 0, 0] = self._spectra("maps", maps, start, part.stop)
                self._scatter(spectra, prepared, which[part], sums[part], s2[part])
        s2 *= units[..., None, None]
        return ScatteringCoefficients(
            s1=(sums[..., 0] * units).reshape(*batch, n_j, n_l),
            power=(sums[..., 1] * units**2).reshape(*batch, n_j, n_l),
            s2=s2.reshape(batch + s2.shape[1:]),
        )

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"equal_scales": self.equal_scales}

    def _synthesis(self, band: Band, rule: GridRule, count: int) -> Synthesis:
        grid = self._add_grid(band, rule)
        return Synthesis(band, grid, batch_size(grid, count))

    def _branch(self, j1: int, count: int) -> _Branch:
        band = self._bands[j1]
        later = range(j1 if self.equal_scales else j1 + 1, len(self.scales))
        synthesis = self._synthesis(band, FILTERED_AGAIN, count)
        window = Window.around([self._bands[j2] for j2 in later] or [band])
        return _Branch(
            synthesis,
            self._input.window.offsets(band),
            Analysis(synthesis.grid, window, synthesis.batch),
            {j2: window.offsets(self._bands[j2]) for j2 in later},
        )

    def _scatter(
        self, spectra: Floats, weight: PreparedWeight, which: Indices, sums: Doubles, s2: Doubles
    ) -> None:
        """Fill in both layers for a chunk of maps, one first-layer scale at a time."""
        count, n_l = len(spectra), self.orientations
        which1, which2 = which.repeat(n_l), which.repeat(n_l**2)
        jobs1, jobs2 = self._jobs[: len(which1)], self._jobs[: len(which2)]
        sums1, means2 = np.empty((len(jobs1), 2)), np.empty(len(jobs2))
        for j1, branch in enumerate(self._branches):
            layer, analysis = branch.synthesis, branch.analysis
            weights, moduli = weight.on_grid[layer.grid], analysis.window.empty(len(jobs1))
            for first in layer.batches(spectra, branch.offsets, jobs1):
                kernels.keep_modulus(layer.fields, weights, which1, first, sums1, analysis.fields)
                if branch.onward:
                    analysis.write(moduli, first)
            sums[:, j1] = sums1.reshape(count, n_l, 2)
            for j2, offsets in branch.onward.items():
                layer = self._second[j2]
                weights = weight.on_grid[layer.grid]
                for first in layer.batches(moduli, offsets, jobs2):
                    kernels.mean_modulus(layer.fields, weights, which2, first, means2)
                s2[:, j1, j2] = means2.reshape(count, n_l, n_l)
