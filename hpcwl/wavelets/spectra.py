"""Scattering spectra (Cheng et al. 2023) of all pairs of bins, as sums over Fourier modes."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hpcwl.wavelets import inputs, kernels
from hpcwl.wavelets.base import WaveletStatistic
from hpcwl.wavelets.filters import Pair
from hpcwl.wavelets.grids import CORRELATED
from hpcwl.wavelets.inputs import Chunk, PreparedWeight
from hpcwl.wavelets.kernels import Doubles, Floats, Indices
from hpcwl.wavelets.transform import Level


@dataclass(frozen=True, eq=False)
class ScatteringCovariances:
    """Real parts of means over pixels, with V = w (|W| - <|W|>) for a weight w of mean 1."""

    power: Doubles  # <w |W_a|^2>, (..., a, J, L)
    c01: Doubles  # <V_a[j1, l1] W_b[j2, l2]*>, (..., a, b, j1, j2, l1, l2); NaN for j1 > j2
    # <(V_a[j1, l1] * psi) (V_b[j2, l2] * psi)*> / <w^2> with psi[j3, l3], as
    # (..., a, b, j1, j2, j3, l1, l2, l3); NaN for j1 > j3 or j2 > j3
    c11: Doubles


class ScatteringSpectra(WaveletStatistic[list[Level]]):
    """How the moduli of wavelet fields correlate across scales and bins, for periodic maps.

    The settings are those of `PhaseHarmonics`. With `isotropic`, which is quicker, V is averaged
    over orientation, so that its axes l have length 1.
    """

    _cutoff = 2e-5

    def __init__(
        self,
        shape: Sequence[int],
        scales: Iterable[float] = range(6),
        orientations: int = 3,
        exact: bool = False,
        *,
        wavelet: str = "bump",
        pooled: bool = False,
        isotropic: bool = False,
    ) -> None:
        super().__init__(shape, scales, orientations, wavelet, exact, pooled)
        self.isotropic = bool(isotropic)
        self._kept = 1 if isotropic else self.orientations

    def __call__(
        self, maps: ArrayLike, weight: ArrayLike | PreparedWeight | None = None
    ) -> ScatteringCovariances:
        """Measure maps (..., bins, ny, nx). Leading axes of `weight` broadcast to the `...`."""
        maps = inputs.checked_bins(maps, self.shape)
        batch, bins, prepared = maps.shape[:-3], maps.shape[-3], self._prepared(weight)
        count, field = math.prod(batch), (len(self.scales), bins, self._kept)
        # In the order in which they are found: the last filter, then (j, bin, l) of each factor.
        last = count, len(self.scales), self.orientations
        power = np.empty((count, *field[:2], self.orientations))
        c01, c11 = np.full((*last, *field, bins), np.nan), np.full((*last, *field, *field), np.nan)
        with self._busy:
            for chunk in prepared.chunks(batch, 1):
                (own,) = chunk.members
                spectra, units = self._spectra("maps", maps, own * bins + np.arange(bins))
                self._correlate(spectra, units, chunk, power[own], c01[own], c11[own])
        blocks = (
            power.transpose(0, 2, 1, 3),
            c01.transpose(0, 4, 6, 3, 1, 5, 2),
            c11.transpose(0, 4, 7, 3, 6, 1, 5, 8, 2),
        )
        return ScatteringCovariances(*(x.reshape(batch + x.shape[1:]) for x in blocks))

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"isotropic": self.isotropic}

    def _grids(self, refinement: int) -> list[Pair]:
        return [self._grid(CORRELATED, j, j, refinement) for j in range(len(self.scales))]

    def _plan(self, grids: list[Pair]) -> list[Level]:
        scales = range(len(self.scales))
        return [self._level(j, grids[j], self.orientations, scales[j:]) for j in scales]

    def _correlate(
        self,
        spectra: Floats,
        units: Doubles,
        chunk: Chunk,
        power: Doubles,
        c01: Doubles,
        c11: Doubles,
    ) -> None:
        """Fill in one patch's blocks."""
        levels, moduli = self._planned(chunk.refinement), []
        gains, weight = (
            np.repeat(units, self._kept),
            chunk.weights[levels[0].synthesis.grid][chunk.which[0]],
        )
        mean_square = len(weight) * float(weight @ weight)
        for j, level in enumerate(levels):
            own, squares = self._moduli(j, level, spectra, chunk)
            power[j] = squares.reshape(len(units), -1) * units[:, None] ** 2
            moduli.append(own.reshape(len(gains), -1, *own.shape[1:]).mean(1))
            scale = np.tile(gains, j + 1)
            pairs = np.outer(scale, scale) / mean_square
            for l, values in enumerate(self._bands[j].paired):
                rows = self._scratch("rows", (j + 1, len(gains), *values.shape))
                for earlier, source, target in zip(levels, moduli, rows, strict=False):
                    np.multiply(_box(source, earlier.onward[j][l], values), values, out=target)
                rows = rows.reshape(len(scale), -1)
                fields = _box(spectra, self._offsets[j][l], values).reshape(len(units), -1)
                mixed, same = c01[j, l, : j + 1], c11[j, l, : j + 1, :, :, : j + 1]
                mixed[:] = (rows @ fields.T * np.outer(scale, units)).reshape(mixed.shape)
                same[:] = (rows @ rows.T * pairs).reshape(same.shape)

    def _moduli(
        self, j: int, level: Level, spectra: Floats, chunk: Chunk
    ) -> tuple[Floats, Doubles]:
        """For each (bin, orientation): the spectrum of V, and the mean square of the modulus."""
        layer, analysis = level.synthesis, level.analysis
        jobs = np.stack(
            np.divmod(np.arange(len(spectra) * self.orientations), self.orientations), 1
        )
        weights, which = chunk.weights[layer.grid], chunk.which.repeat(len(jobs))
        out, sums = self._scratch("V", analysis.window.shape(len(jobs))), np.empty(jobs.shape)
        weight = weights[which[0]] * np.float32(weights.shape[1])
        for first in layer.batches(spectra, self._offsets[j], jobs):
            kernels.keep_modulus(layer.fields, weights, which, first, sums, analysis.fields)
            analysis.fields *= weight
            analysis.write(out, first)
        return out, sums[:, 1]


def _box(spectra: Floats, offset: Indices, like: Floats) -> Floats:
    return spectra[:, offset[0] : offset[0] + len(like), offset[1] : offset[1] + like.shape[1]]
