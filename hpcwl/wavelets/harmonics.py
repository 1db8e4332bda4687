"""Wavelet phase harmonics: covariances of wavelet fields and their moduli, for all pairs of bins.

Covariances within one filter are sums over its grid. Those of a modulus with a field are sums
over the field's few Fourier modes (Parseval), so no field is needed on another scale's grid.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hpcwl.wavelets import inputs, kernels
from hpcwl.wavelets.base import WaveletStatistic
from hpcwl.wavelets.grids import GridRule
from hpcwl.wavelets.inputs import PreparedWeight
from hpcwl.wavelets.kernels import Doubles, Floats, Indices
from hpcwl.wavelets.transform import Analysis, Synthesis, Window, batch_size

CORRELATED = GridRule(single_cycle=60, least=24)
# Fields per batch of the input's FFT that are measured together: one patch of four bins.
FIELDS_PER_CHUNK = 4
_NO_OFFSET = np.zeros(2, np.int64)


@dataclass(frozen=True, eq=False)
class PhaseHarmonicMoments:
    """Real parts of weighted covariances between bins a and b, averaged over orientation."""

    s11: Doubles  # Cov(W_a, W_b), (..., a, b, J)
    s00: Doubles  # Cov(|W_a|, |W_b|), (..., a, b, J)
    s01: Doubles  # Cov(|W_a|, W_b), (..., a, b, J)
    c01: Doubles  # Cov(|W_a[j1, l + d]|, W_b[j2, l]), (..., a, b, j1, j2, d); NaN unless j1 < j2


@dataclass(frozen=True)
class _Scale:
    """The transform of one scale."""

    synthesis: Synthesis
    offsets: Indices  # Where its boxes lie in the spectrum of a map.
    analysis: Analysis
    onward: dict[int, Indices]  # For each j2 >= j, the same in the spectrum of a modulus.


@dataclass(frozen=True)
class _Chunk:
    """A few patches, ready to be filtered. Spectra are (patches * bins, kx, ky)."""

    maps: Floats
    noise: Floats | None
    gains: Floats  # (patches * bins, 2): from the units of map and noise to a common one
    weight: PreparedWeight
    which: Indices  # (patches,): the number of each one's weight
    probes: Floats  # (patches, 2, kx, ky): the weight's spectrum, and i times it

    def by_patch(self, array: Floats) -> Floats:
        return array.reshape(len(self.which), -1, *array.shape[1:])


class PhaseHarmonics(WaveletStatistic):
    """Wavelet phase harmonic moments of periodic maps of one shape.

    `scales` are increasing integers j, with 0 the finest; output axes follow their order.
    `wavelet` is "bump" or "morlet". With `exact`, every field is sampled on the map's own pixels.
    """

    _cutoff = 1e-4

    def __init__(
        self,
        shape: Sequence[int],
        scales: Iterable[int] = range(6),
        orientations: int = 3,
        exact: bool = False,
        *,
        wavelet: str = "bump",
    ) -> None:
        super().__init__(shape, scales, orientations, wavelet, exact)
        self._grids.add(self.shape)
        self._levels = [self._scale(j) for j in range(len(self.scales))]

    def __call__(
        self,
        maps: ArrayLike,
        weight: ArrayLike | PreparedWeight | None = None,
        noise: ArrayLike | None = None,
    ) -> PhaseHarmonicMoments:
        """Measure maps (..., bins, ny, nx). Leading axes of `weight` broadcast to the `...`.

        With `noise` maps N of the same shape, s01 and c01 are Cov(|W K_a| - |W N_a|, W K_b).
        """
        maps, noise = self._checked(maps, noise)
        batch, bins, prepared = maps.shape[:-3], maps.shape[-3], self._prepared(weight)
        which = prepared.index(batch)
        count, n_j = math.prod(batch), len(self.scales)
        same = np.zeros((2, n_j, count, bins, bins))
        mixed = np.zeros((n_j, n_j, 2, count, bins, bins))
        step = max(FIELDS_PER_CHUNK * self._chunk // bins, 1)
        with self._busy:
            for start in range(0, count, step):
                part = slice(start, min(start + step, count))
                chunk, units, common = self._load(maps, noise, prepared, which[part], start)
                for j, level in enumerate(self._levels):
                    self._measure(level, chunk, same[:, j, part], mixed[j, :, :, part])
                same[:, :, part] *= units[:, :, None] * units[:, None, :]
                mixed[:, :, :, part] *= common[:, :, None] * units[:, None, :]

        def arranged(sums: Doubles) -> Doubles:
            moved = np.moveaxis(sums / self.orientations, (-3, -2, -1), (0, 1, 2))
            return np.ascontiguousarray(moved).reshape(batch + moved.shape[1:])

        s11, s00 = (same + same.swapaxes(-1, -2)) / 2  # Rounding breaks the symmetry.
        s01 = mixed[range(n_j), range(n_j), 0]
        mixed[np.tril_indices(n_j)] = np.nan
        return PhaseHarmonicMoments(*map(arranged, (s11, s00, s01, mixed)))

    def _scale(self, j: int) -> _Scale:
        band, window = self._bands[j], Window.around(self._bands[j:])
        grid = self._add_grid(band, CORRELATED)
        batch = batch_size(grid, FIELDS_PER_CHUNK * self._chunk)
        return _Scale(
            Synthesis(band, grid, batch),
            self._input.window.offsets(band),
            Analysis(grid, window, batch),
            {j2: window.offsets(self._bands[j2]) for j2 in range(j, len(self._bands))},
        )

    def _checked(self, maps: ArrayLike, noise: ArrayLike | None) -> tuple[NDArray, NDArray | None]:
        maps = inputs.checked_images("maps", maps, self.shape)
        if maps.ndim < 3 or maps.shape[-3] == 0:
            raise ValueError(
                f"maps has shape {maps.shape}, which holds no bins. "
                "Give (..., bins, ny, nx); a single map is maps[None]."
            )
        if noise is not None:
            noise = inputs.checked_images("noise", noise, self.shape)
            if noise.shape != maps.shape:
                raise ValueError(
                    f"noise has shape {noise.shape}, but maps has {maps.shape}. "
                    "Give one noise map for each map."
                )
        return maps, noise

    def _load(
        self,
        maps: NDArray,
        noise: NDArray | None,
        weight: PreparedWeight,
        which: Indices,
        start: int,
    ) -> tuple[_Chunk, Doubles, Doubles]:
        """The patches from `start`, with the units (patches, bins) of maps and of differences."""
        count, bins = len(which), maps.shape[-3]
        stretch = start * bins, (start + count) * bins
        spectra, units = self._spectra("maps", maps, *stretch)
        noise_spectra, noise_units = None, np.zeros_like(units)
        if noise is not None:
            noise_spectra, noise_units = self._spectra("noise", noise, *stretch)
        common = np.maximum(units, noise_units)
        gains = np.stack([units, noise_units], axis=1) / np.where(common, common, 1)[:, None]

        probes = self._input.window.empty(count)
        for first in range(0, count, self._chunk):
            numbers = which[first : first + self._chunk]
            self._input.fields[: len(numbers)] = weight.on_grid[self.shape][numbers]
            self._input.write(probes, first)
        probes = np.stack([probes, (1j * probes.view(np.complex64)).view(np.float32)], axis=1)

        chunk = _Chunk(spectra, noise_spectra, gains.astype(np.float32), weight, which, probes)
        return chunk, units.reshape(count, bins), common.reshape(count, bins)

    def _measure(self, level: _Scale, chunk: _Chunk, same: Doubles, mixed: Doubles) -> None:
        """Add one scale's (s11, s00) to `same` and its [j2, d] covariances to `mixed`."""
        layer, analysis = level.synthesis, level.analysis
        count, pixels = len(chunk.maps), math.prod(layer.grid)
        weights = chunk.weight.on_grid[layer.grid]
        which = chunk.which.repeat(count // len(chunk.which))
        fields = np.empty((count, 2 * pixels), np.float32)
        moduli = np.empty((count, pixels), np.float32)
        noise_moduli = moduli if chunk.noise is None else np.empty_like(moduli)
        spectra, sums = analysis.window.empty(count), np.empty((count, 2))
        patch_weights = weights[chunk.which].reshape(len(chunk.which), *layer.grid)
        pair_weights = patch_weights.repeat(2, axis=2)
        for l in range(self.orientations):
            jobs = np.stack([np.arange(count), np.full(count, l)], axis=1)
            for first in layer.batches(chunk.maps, level.offsets, jobs):
                kernels.keep_modulus(layer.fields, weights, which, first, sums, moduli[first:])
                fields[first : first + layer.batch] = layer.fields[: count - first]
            _add_grid_products(fields, pair_weights, same[0])
            _add_grid_products(moduli, patch_weights, same[1])
            same[0] -= self._mean_products(level, l, chunk)
            if chunk.noise is not None:
                for first in layer.batches(chunk.noise, level.offsets, jobs):
                    target = noise_moduli[first:]
                    kernels.keep_modulus(layer.fields, weights, which, first, sums, target)
            for first in range(0, count, analysis.batch):
                kernels.weighted_difference(
                    moduli, noise_moduli, chunk.gains, weights, which, first, analysis.fields
                )
                analysis.write(spectra, first)
            self._add_mixed(level, l, chunk.by_patch(spectra), chunk, mixed)
        mixed *= pixels

    def _mean_products(self, level: _Scale, l: int, chunk: _Chunk) -> Doubles:
        """Re <W_a> <W_b>*, which a weight makes non-zero."""
        maps = chunk.by_patch(chunk.maps)
        means = np.zeros((*maps.shape[:2], 2))
        offset, which = level.offsets[l], np.full(len(maps), l)
        filters = level.synthesis.filters
        kernels.add_products(maps, offset, chunk.probes, offset, filters, which, means)
        means *= math.prod(self.shape)
        return np.einsum("mac,mbc->mab", means, means)

    def _add_mixed(
        self, level: _Scale, l1: int, moduli: Floats, chunk: _Chunk, mixed: Doubles
    ) -> None:
        """Correlate spectra of weighted, centred moduli with fields of this and larger scales."""
        maps = chunk.by_patch(chunk.maps)
        for d in (0, 1):
            l2 = (l1 - d) % self.orientations
            which = np.full(len(maps), l2)
            for j2 in list(level.onward)[d:]:
                other = self._levels[j2]
                kernels.add_products(
                    moduli,
                    level.onward[j2][l2],
                    maps,
                    other.offsets[l2],
                    other.synthesis.filters,
                    which,
                    mixed[j2, d],
                )


def _add_grid_products(fields: Floats, weights: Floats, out: Doubles) -> None:
    """Add weighted sums over the grid, for each pair of a patch's fields."""
    fields = fields.reshape(len(weights), -1, *weights.shape[1:])
    which = np.arange(len(weights))
    kernels.add_products(fields, _NO_OFFSET, fields, _NO_OFFSET, weights, which, out)
