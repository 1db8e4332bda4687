"""What scattering and phase harmonics have in common: settings, filters, weights and input."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hpcwl.wavelets import inputs, kernels
from hpcwl.wavelets.filters import Band, Pair, checked_shape, make_band
from hpcwl.wavelets.grids import GridRule, resampled_weight
from hpcwl.wavelets.inputs import PreparedWeight
from hpcwl.wavelets.kernels import Doubles, Floats
from hpcwl.wavelets.transform import BATCH_PIXELS, Analysis, Window


class WaveletStatistic:
    """A filter bank for one map shape, with the buffers and plans that its calls reuse."""

    # Unless exact, a filter's box ends where the filter falls below this.
    _cutoff: float

    def __init__(
        self,
        shape: Sequence[int],
        scales: Iterable[int],
        orientations: int,
        wavelet: str,
        exact: bool,
    ) -> None:
        self.shape = checked_shape(shape)
        self.scales = inputs.checked_scales(scales, self.shape)
        inputs.check_family(wavelet, orientations)
        self.orientations, self.wavelet, self.exact = int(orientations), wavelet, bool(exact)
        cutoff = 0 if exact else self._cutoff
        self._bands = [
            make_band(wavelet, self.shape, j, self.orientations, cutoff) for j in self.scales
        ]
        self._chunk = max(BATCH_PIXELS // math.prod(self.shape), 1)
        self._input = Analysis(self.shape, Window.around(self._bands), self._chunk)
        self._grids: set[Pair] = set()
        self._busy = Lock()  # Calls share buffers, so threads must take turns.

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self._settings().items())
        return f"{type(self).__name__}({settings})"

    def __reduce__(self) -> tuple[Any, ...]:
        # Plans point into buffers, so a copy has to be built afresh.
        return partial(type(self), **self._settings()), ()

    def prepare(self, weight: ArrayLike) -> PreparedWeight:
        """Check and resample weights (..., ny, nx) once, for use as `weight` in many calls."""
        weight = inputs.checked_images("weight", weight, self.shape)
        leading = weight.shape[:-2]
        on_grid = {
            grid: np.empty((math.prod(leading), math.prod(grid)), np.float32)
            for grid in self._grids
        }
        for number, index in enumerate(np.ndindex(leading)):
            name = "weight" + inputs.position(number, leading)
            normalised = inputs.normalised_weight(name, weight[index])
            for grid, resampled in on_grid.items():
                resampled[number] = resampled_weight(normalised, grid).ravel()
        return PreparedWeight(repr(self), leading, on_grid)

    def _settings(self) -> dict[str, Any]:
        names = "shape", "scales", "orientations", "wavelet", "exact"
        return {name: getattr(self, name) for name in names}

    def _add_grid(self, band: Band, rule: GridRule) -> Pair:
        """Choose a grid for a band, and note that weights are needed on it."""
        grid = self.shape if self.exact else rule.grid(band, self.shape)
        self._grids.add(grid)
        return grid

    @cached_property
    def _uniform(self) -> PreparedWeight:
        sizes = {grid: math.prod(grid) for grid in self._grids}
        on_grid = {grid: np.full((1, n), 1 / n, np.float32) for grid, n in sizes.items()}
        return PreparedWeight(repr(self), (), on_grid)

    def _prepared(self, weight: ArrayLike | PreparedWeight | None) -> PreparedWeight:
        if weight is None:
            return self._uniform
        if not isinstance(weight, PreparedWeight):
            return self.prepare(weight)
        if weight.owner != repr(self):
            raise ValueError(
                f"weight was prepared for {weight.owner}, whose grids may differ from those of "
                f"{self!r}. Prepare it with the transform that uses it."
            )
        return weight

    def _spectra(self, name: str, maps: NDArray, start: int, stop: int) -> tuple[Floats, Doubles]:
        """Spectra of a stretch of the flattened batch, and the unit that each is in."""
        spectra, units = self._input.window.empty(stop - start), np.empty(stop - start)
        for first in range(0, stop - start, self._chunk):
            part = inputs.take_images(maps, start + first, min(start + first + self._chunk, stop))
            kernels.standardise(part, self._input.fields, units[first:])
            self._input.write(spectra, first)
        if not units.max() < 1e150:
            bad = start + int(np.argmin(units < 1e150))
            raise ValueError(
                f"{name}{inputs.position(bad, maps.shape[:-2])} holds "
                f"{np.abs(inputs.take_images(maps, bad, bad + 1)).max()}, which would make its "
                "statistics non-finite. Set unobserved pixels to 0, and give them zero weight."
            )
        return spectra, units
