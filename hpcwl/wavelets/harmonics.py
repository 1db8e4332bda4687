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
from hpcwl.wavelets.filters import Pair
from hpcwl.wavelets.grids import CORRELATED
from hpcwl.wavelets.inputs import Chunk, PreparedWeight
from hpcwl.wavelets.kernels import Doubles, Floats, Indices
from hpcwl.wavelets.transform import Level

# Maps are measured together up to this many of the input's FFT batches, in whole patches.
BATCHES_PER_CHUNK = 4


@dataclass(frozen=True, eq=False)
class PhaseHarmonicMoments:
    """Real parts of weighted covariances between bins a and b, averaged over orientation."""

    s11: Doubles  # Cov(W_a, W_b), (..., a, b, J)
    s00: Doubles  # Cov(|W_a|, |W_b|), (..., a, b, J)
    s01: Doubles  # Cov(|W_a|, W_b), (..., a, b, J)
    c01: Doubles  # Cov(|W_a[j1, l + d]|, W_b[j2, l]), (..., a, b, j1, j2, d); NaN unless j1 < j2


@dataclass(frozen=True)
class _Patches:
    """A chunk of patches, ready to be filtered. Spectra are (patches * bins, kx, ky)."""

    chunk: Chunk
    maps: Floats
    noise: Floats | None
    units: Doubles  # (patches, bins), of the maps
    common_units: Doubles  # (patches, bins), in which noise is subtracted from maps
    gains: Floats  # (patches * bins, 2): from the units of map and noise to the common ones
    jobs: Indices  # (L, patches * bins, 2): for each filter, (spectrum, orientation)
    probes: Floats | None  # (patches, 2, kx, ky): any weight's spectrum, and i times it

    def by_patch(self, array: Floats) -> Floats:
        return array.reshape(self.units.shape + array.shape[1:])


class PhaseHarmonics(WaveletStatistic[list[Level]]):
    """Wavelet phase harmonic moments of periodic maps of one shape.

    `scales` are increasing octaves j, with 0 the finest; output axes follow their order.
    `wavelet` is "bump" or "morlet". With `exact`, every field is sampled on the map's own pixels.
    With `pooled`, grids suit a survey's mean over all its patches rather than each single map.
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
    ) -> None:
        super().__init__(shape, scales, orientations, wavelet, exact, pooled)
        self._fields_per_chunk = BATCHES_PER_CHUNK * self._chunk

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
        count, n_j = math.prod(batch), len(self.scales)
        same = np.empty((count, bins, bins, 2, n_j))
        mixed = np.empty((count, bins, bins, n_j, n_j, 2))
        with self._busy:
            for chunk in prepared.chunks(batch, max(self._fields_per_chunk // bins, 1)):
                patches = self._load(maps, noise, chunk)
                same[chunk.members], mixed[chunk.members] = self._measure(patches)
        a, b = np.triu_indices(bins, 1)
        same[:, b, a] = same[:, a, b]
        s01 = mixed[..., range(n_j), range(n_j), 0]
        mixed[:, :, :, *np.tril_indices(n_j)] = np.nan
        blocks = same[..., 0, :], same[..., 1, :], s01, mixed
        return PhaseHarmonicMoments(
            *(np.ascontiguousarray(block).reshape(batch + block.shape[1:]) for block in blocks)
        )

    def _grids(self, refinement: int) -> list[Pair]:
        """Each scale's grid, then the map's own for the weight's spectrum."""
        grids = [self._grid(CORRELATED, j, j, refinement) for j in range(len(self.scales))]
        return [*grids, self.shape]

    def _plan(self, grids: list[Pair]) -> list[Level]:
        scales = range(len(self.scales))
        return [self._level(j, grids[j], self._fields_per_chunk, scales[j:]) for j in scales]

    def _checked(self, maps: ArrayLike, noise: ArrayLike | None) -> tuple[NDArray, NDArray | None]:
        maps = inputs.checked_bins(maps, self.shape)
        if noise is not None:
            noise = inputs.checked_images("noise", noise, self.shape)
            if noise.shape != maps.shape:
                raise ValueError(
                    f"noise has shape {noise.shape}, but maps has {maps.shape}. "
                    "Give one noise map for each map."
                )
        return maps, noise

    def _load(self, maps: NDArray, noise: NDArray | None, chunk: Chunk) -> _Patches:
        count, bins = len(chunk.members), maps.shape[-3]
        members = (chunk.members[:, None] * bins + np.arange(bins)).ravel()
        spectra, units = self._spectra("maps", maps, members)
        noise_spectra, noise_units = None, np.zeros_like(units)
        if noise is not None:
            noise_spectra, noise_units = self._spectra("noise", noise, members)
        common = np.maximum(units, noise_units)
        gains = np.stack([units, noise_units], axis=1) / np.where(common, common, 1)[:, None]

        probes = None if chunk.weights is self._uniform.on_grids[0] else self._probes(chunk)
        jobs = np.stack(np.meshgrid(range(len(members)), range(self.orientations)), axis=-1)
        units, common = units.reshape(count, bins), common.reshape(count, bins)
        return _Patches(
            chunk, spectra, noise_spectra, units, common, gains.astype(np.float32), jobs, probes
        )

    def _probes(self, chunk: Chunk) -> Floats:
        count = len(chunk.members)
        window = self._input.window
        weight_spectra = self._scratch("weight spectra", window.shape(count))
        for first in range(0, count, self._chunk):
            rows = chunk.which[first : first + self._chunk]
            self._input.fields[: len(rows)] = chunk.weights[self.shape][rows]
            self._input.write(weight_spectra, first)
        probes = self._scratch("probes", (count, 2, *weight_spectra.shape[1:]))
        probes[:, 0] = weight_spectra
        np.multiply(weight_spectra.view(np.complex64), 1j, out=probes[:, 1].view(np.complex64))
        return probes

    def _measure(self, patches: _Patches) -> tuple[Doubles, Doubles]:
        """For each patch and pair of bins: (s11, s00) by j, and Cov(|W|, W) by (j1, j2, d)."""
        (count, bins), n_j = patches.units.shape, len(self.scales)
        same, mixed = (
            np.zeros((2, n_j, count, bins, bins)),
            np.zeros((n_j, n_j, 2, count, bins, bins)),
        )
        for j, level in enumerate(self._planned(patches.chunk.refinement)):
            for l in range(self.orientations):
                spectra = self._filter(j, level, l, patches, same[:, j])
                if patches.probes is not None:
                    same[0, j] -= self._product_of_means(j, l, patches, patches.probes)
                self._add_mixed(j, level, l, spectra, patches, mixed[j])
            mixed[j] *= math.prod(level.synthesis.grid)
        second = patches.units[:, None, :] / self.orientations
        same *= patches.units[:, :, None] * second
        mixed *= patches.common_units[:, :, None] * second
        return same.transpose(2, 3, 4, 0, 1), mixed.transpose(3, 4, 5, 0, 1, 2)

    def _filter(self, j: int, level: Level, l: int, patches: _Patches, same: Doubles) -> Floats:
        """Add <W W*> and s00 of one filter to `same`, and return spectra of weighted moduli.

        The moduli are centred, and those of the noise are subtracted.
        """
        layer, analysis, chunk = level.synthesis, level.analysis, patches.chunk
        count, pixels = len(patches.maps), math.prod(layer.grid)
        weights, which = chunk.weights[layer.grid], chunk.which.repeat(patches.units.shape[1])
        jobs, sums = patches.jobs[l], np.empty((count, 2))

        fields = self._scratch("fields", (count + -count % layer.batch, 2 * pixels))
        moduli = noise = self._scratch("moduli", (count, pixels))
        for first in layer.batches(patches.maps, self._offsets[j], jobs, fields):
            batch = fields[first : first + layer.batch]
            kernels.keep_modulus(batch, weights, which, first, sums, moduli[first:])
        kernels.add_covariances(
            patches.by_patch(fields[:count]),
            patches.by_patch(moduli),
            weights,
            chunk.which,
            same[0],
            same[1],
        )
        if patches.noise is not None:
            noise = self._scratch("fields", (count, pixels))  # Reuses the fields' buffer.
            for first in layer.batches(patches.noise, self._offsets[j], jobs):
                kernels.keep_modulus(layer.fields, weights, which, first, sums, noise[first:])

        spectra = self._scratch("modulus spectra", analysis.window.shape(count))
        for first in range(0, count, analysis.batch):
            kernels.weighted_difference(
                moduli, noise, patches.gains, weights, which, first, analysis.fields
            )
            analysis.write(spectra, first)
        return patches.by_patch(spectra)

    def _product_of_means(self, j: int, l: int, patches: _Patches, probes: Floats) -> Doubles:
        """Re <W_a> <W_b>*, which a weight makes non-zero."""
        maps, offset = patches.by_patch(patches.maps), self._offsets[j][l]
        means = np.zeros((*patches.units.shape, 2))
        kernels.add_overlaps(maps, offset, probes, offset, self._bands[j].paired[l], means)
        means *= math.prod(self.shape)
        return means @ means.swapaxes(1, 2)

    def _add_mixed(
        self, j1: int, level: Level, l1: int, moduli: Floats, patches: _Patches, mixed: Doubles
    ) -> None:
        """Correlate one filter's weighted moduli with the fields of its own and larger scales."""
        maps = patches.by_patch(patches.maps)
        for j2, offsets in level.onward.items():
            for d in (0, 1) if j2 > j1 else (0,):
                l2 = (l1 - d) % self.orientations
                values, offset = self._bands[j2].paired[l2], self._offsets[j2][l2]
                kernels.add_overlaps(moduli, offsets[l2], maps, offset, values, mixed[j2, d])
