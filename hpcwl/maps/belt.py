"""Fourier transforms along the rings of HEALPix's equatorial belt.

These rings have one length, so many go through an FFT at once. That is twice as quick as ducc0's
general routine, which takes them singly. Only the orders m that a ring resolves are handled.
"""

import ducc0
import numpy as np

from hpcwl.arrays import Floats, Singles
from hpcwl.maps.rings import Legendre

_RINGS_AT_ONCE = 32  # Even, since the first pixels of alternate rings share an azimuth.


def to_pixels(values: Legendre, first_azimuths: Floats, out: Singles) -> None:
    """Write (fields, rings, pixels) from (fields, rings, m)."""
    pixels, phases = out.shape[-1], _phases(first_azimuths, values.shape[-1])
    phases[:, pixels // 2 :] *= 2  # A real FFT counts its last mode once, and the others twice.
    modes = np.zeros((_RINGS_AT_ONCE, pixels // 2 + 1), np.complex64)
    # Rows whose stride is a power of two would take three times as long.
    rows = ducc0.misc.empty_noncritical((_RINGS_AT_ONCE, pixels), np.float32)
    for part in _parts(values):
        count = len(values[part])
        np.multiply(values[part], phases[:count], out=modes[:count, : values.shape[-1]])
        out[part] = ducc0.fft.c2r(modes[:count], (1,), pixels, forward=False, out=rows[:count])


def from_pixels(maps: Singles, first_azimuths: Floats, out: Legendre) -> None:
    """The adjoint: write (fields, rings, m) from (fields, rings, pixels)."""
    phases = _phases(-first_azimuths, out.shape[-1])
    for part in _parts(maps):
        modes = ducc0.fft.r2c(maps[part], (1,))[:, : out.shape[-1]]
        np.multiply(modes, phases[: len(modes)], out=out[part])


def _phases(azimuths: Floats, orders: int) -> Legendre:
    two = np.exp(1j * np.outer(azimuths[:2], np.arange(orders))).astype(np.complex64)
    return np.tile(two, (_RINGS_AT_ONCE // 2, 1))


def _parts(array: np.ndarray) -> list[tuple[int, slice]]:
    firsts = range(0, array.shape[1], _RINGS_AT_ONCE)
    return [(field, slice(n, n + _RINGS_AT_ONCE)) for field in range(len(array)) for n in firsts]
