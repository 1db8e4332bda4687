"""The wavelet transform that both statistics share: real fields to spectra, and back by filter.

Fields are [y, x] and spectra [kx, ky]. Each 2-D FFT is two 1-D passes that transpose on the
way, and the pass along y skips the kx that no filter needs. Small fields go in batches.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hpcwl.wavelets import fft, kernels
from hpcwl.wavelets.filters import Band, Pair
from hpcwl.wavelets.kernels import Floats, Indices

# Pixels of maps, and of their complex fields, that are transformed at once: enough to hide
# Python's overhead, few enough for all the buffers of a step to stay in the second-level cache.
BATCH_PIXELS = 2 * 128 * 128
_FIELD_PIXELS = 128 * 128


def batch_size(grid: Pair, count: int) -> int:
    """How many fields to transform at once, when they usually come `count` at a time."""
    most = max(_FIELD_PIXELS // (grid[0] * grid[1]), 1)
    return max(size for size in range(1, most + 1) if count % size == 0)


@dataclass(frozen=True)
class Window:
    """The rectangle of modes that is kept of a spectrum."""

    corner: Pair
    size: Pair

    @classmethod
    def around(cls, bands: Sequence[Band]) -> "Window":
        y0, x0 = np.min([band.corners.min(axis=0) for band in bands], axis=0).tolist()
        y1, x1 = np.max([band.corners.max(axis=0) + band.box for band in bands], axis=0).tolist()
        return cls((y0, x0), (y1 - y0, x1 - x0))

    def shape(self, count: int) -> tuple[int, int, int]:
        """The shape of `count` spectra, as real and imaginary pairs."""
        return count, self.size[1], 2 * self.size[0]

    def offsets(self, band: Band) -> Indices:
        """Row and column at which each of the band's boxes starts in such a spectrum."""
        return np.ascontiguousarray((band.corners - self.corner)[:, ::-1] * (1, 2))


class Analysis:
    """Turns the real fields written to `fields` (batch, pixels) into windows of their spectra."""

    def __init__(self, grid: Pair, window: Window, batch: int) -> None:
        ny, nx = grid
        x0, width = window.corner[1], window.size[1]
        rows = min(max(-x0, x0 + width - 1), nx // 2) + 1
        fields = fft.zeros((batch, ny, nx), np.float32)
        half = fft.zeros((batch, rows, ny), np.complex64)
        self.window, self.batch = window, batch
        self.fields = fields.reshape(batch, -1)
        self._along_x, between = fft.plan_real(fields, rows)
        self._along_y = fft.plan(between.swapaxes(1, 2), half, forward=True)
        self._unfolding = half.view(np.float32), ny, nx, *window.corner

    def write(self, spectra: Floats, first: int) -> None:
        """Transform the batch, and store as much of it as fits in `spectra` from `first` on."""
        self._along_x()
        self._along_y()
        kernels.unfold(*self._unfolding, spectra[first : first + self.batch])


class Synthesis:
    """Samples one band's wavelet fields on a grid, into `fields` (batch, 2 * pixels).

    Each box is moved to k = 0, so a field is known up to a phase ramp that depends on the
    filter alone. Moduli and products of two fields of one filter do not see it.
    """

    def __init__(self, band: Band, grid: Pair, batch: int) -> None:
        ny, nx = grid
        width = min(band.box[1], nx)
        between = fft.padded_zeros(batch, nx, ny)
        fields = fft.zeros((batch, ny, nx), np.complex64)
        # Boxes that are written whole need no zeros of their own, which leaves more in the cache.
        memory = fields if band.box[0] >= ny else fft.zeros((batch, width, ny), np.complex64)
        boxes = memory.ravel()[: batch * width * ny].reshape(batch, width, ny)
        self.grid, self.batch = grid, batch
        self.fields = fields.view(np.float32).reshape(batch, -1)
        self._filters = band.paired
        self._boxes = boxes.view(np.float32)
        self._along_y = fft.plan(boxes, between[:, :width], forward=False)
        self._along_x = fft.plan(between.swapaxes(1, 2), fields, forward=False)

    def batches(
        self, spectra: Floats, offsets: Indices, jobs: Indices, kept: Floats | None = None
    ) -> Iterator[int]:
        """Fill `fields` for each batch of (spectrum, orientation) jobs; yield its first job.

        Given room for whole batches, all the jobs' fields are `kept` there instead.
        """
        shape = -1, self.batch, *self.grid
        targets = () if kept is None else kept.view(np.complex64).reshape(shape)
        for number, first in enumerate(range(0, len(jobs), self.batch)):
            kernels.apply_filters(spectra, self._filters, offsets, jobs, first, self._boxes)
            self._along_y()
            self._along_x(*targets[number : number + 1])
            yield first


@dataclass(frozen=True)
class Level:
    """One scale on one grid: from a map's spectrum to its fields, and on to spectra of moduli."""

    synthesis: Synthesis
    analysis: Analysis
    onward: dict[int, Indices]  # For each scale that follows, its offsets in those spectra.
