"""What scattering and phase harmonics have in common: settings, filters, weights and input."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from threading import Lock
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hpcwl.arrays import Scratch
from hpcwl.wavelets import fft, inputs, kernels
from hpcwl.wavelets.filters import Pair, checked_shape, make_band
from hpcwl.wavelets.grids import GridRule, effective_area, refinement_for, resampled
from hpcwl.wavelets.inputs import PreparedWeight
from hpcwl.wavelets.kernels import Doubles, Floats, Indices
from hpcwl.wavelets.transform import (
    BATCH_PIXELS,
    Analysis,
    Level,
    Synthesis,
    Window,
    batch_size,
)

# Squares of maps in larger units could overflow float64.
LARGEST_UNIT = 1e145


Plan = TypeVar("Plan")


class WaveletStatistic(ABC, Generic[Plan]):
    """A filter bank for one map shape, with the buffers and plans that its calls reuse."""

    # Unless exact, a filter's box ends where the filter falls below this.
    _cutoff: float

    def __init__(
        self,
        shape: Sequence[int],
        scales: Iterable[float],
        orientations: int,
        wavelet: str,
        exact: bool,
        pooled: bool,
    ) -> None:
        self.shape = checked_shape(shape)
        self.scales = inputs.checked_scales(scales, self.shape)
        inputs.check_family(wavelet, orientations)
        self.orientations, self.wavelet, self.exact = int(orientations), wavelet, bool(exact)
        self.pooled = bool(pooled)
        cutoff = 0 if exact else self._cutoff
        self._bands = [
            make_band(wavelet, self.shape, j, self.orientations, cutoff) for j in self.scales
        ]
        self._chunk = max(BATCH_PIXELS // math.prod(self.shape), 1)
        with fft.planning():
            self._input = Analysis(self.shape, Window.around(self._bands), self._chunk)
        self._offsets = [self._input.window.offsets(band) for band in self._bands]
        self._syntheses: dict[tuple[int, Pair, int], Synthesis] = {}
        self._levels: dict[tuple[int, Pair], Level] = {}
        self._plans: dict[int, Plan] = {}
        self._scratch = Scratch()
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
        weights = [
            inputs.normalised_weight("weight" + inputs.position(number, leading), weight[index])
            for number, index in enumerate(np.ndindex(leading))
        ]
        areas = [*map(effective_area, weights)]
        areas = [sum(areas)] * len(areas) if self.pooled else areas
        refinements = np.array([*map(refinement_for, areas)], np.int64)
        rows: dict[int, dict[Pair, list[Floats]]] = {}
        for normalised, refinement in zip(weights, refinements.tolist(), strict=True):
            if refinement not in rows:
                rows[refinement] = {grid: [] for grid in self._grids(refinement)}
            group = rows[refinement]
            for grid, values in zip(group, resampled(normalised, group), strict=True):
                group[grid].append(values.ravel())
        on_grids = {r: {g: np.stack(w) for g, w in group.items()} for r, group in rows.items()}
        return PreparedWeight(repr(self), refinements.reshape(leading), on_grids)

    @abstractmethod
    def _grids(self, refinement: int) -> list[Pair]:
        """The grids on which weights are needed."""

    @abstractmethod
    def _plan(self, grids: list[Pair]) -> Plan:
        """The transforms on those grids."""

    def _planned(self, refinement: int) -> Plan:
        if refinement not in self._plans:
            with fft.planning():
                self._plans[refinement] = self._plan(self._grids(refinement))
        return self._plans[refinement]

    def _settings(self) -> dict[str, Any]:
        names = "shape", "scales", "orientations", "wavelet", "exact", "pooled"
        return {name: getattr(self, name) for name in names}

    def _grid(self, rule: GridRule, j: int, last: int, refinement: int) -> Pair:
        if self.exact:
            return self.shape
        return rule.grid(self._bands[j], self._bands[last], self.shape, refinement, self.pooled)

    def _synthesis(self, j: int, grid: Pair, count: int) -> Synthesis:
        """The synthesis of the j-th scale, for fields that come `count` at a time."""
        batch = batch_size(grid, count)
        if (j, grid, batch) not in self._syntheses:
            self._syntheses[j, grid, batch] = Synthesis(self._bands[j], grid, batch)
        return self._syntheses[j, grid, batch]

    def _level(self, j: int, grid: Pair, count: int, later: range) -> Level:
        """The j-th scale, whose moduli go on to the `later` scales."""
        if (j, grid) not in self._levels:
            synthesis = self._synthesis(j, grid, count)
            window = Window.around([self._bands[j2] for j2 in later or [j]])
            self._levels[j, grid] = Level(
                synthesis,
                Analysis(grid, window, synthesis.batch),
                {j2: window.offsets(self._bands[j2]) for j2 in later},
            )
        return self._levels[j, grid]

    @cached_property
    def _uniform(self) -> PreparedWeight:
        sizes = {grid: math.prod(grid) for grid in self._grids(0)}
        weights = {grid: np.full((1, n), 1 / n, np.float32) for grid, n in sizes.items()}
        return PreparedWeight(repr(self), np.zeros((), np.int64), {0: weights})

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

    def _spectra(self, name: str, maps: NDArray, members: Indices) -> tuple[Floats, Doubles]:
        """Spectra of some elements of the flattened batch, and the unit that each is in."""
        spectra = self._scratch(name, self._input.window.shape(len(members)))
        units = np.empty(len(members))
        for first in range(0, len(members), self._chunk):
            part = inputs.take_images(maps, members[first : first + self._chunk])
            kernels.standardise(part, self._input.fields, units[first:])
            self._input.write(spectra, first)
        if not units.max() < LARGEST_UNIT:
            bad = members[~(units < LARGEST_UNIT)][:1]
            pixels = inputs.take_images(maps, bad)[0]
            raise ValueError(
                f"{name}{inputs.position(bad[0], maps.shape[:-2])} holds "
                f"{pixels[np.abs(pixels).argmax()]}, which would make its statistics non-finite. "
                "Set unobserved pixels to 0, and give them zero weight."
            )
        return spectra, units
