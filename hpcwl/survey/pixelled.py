"""Galaxies summed into HEALPix pixels, a part of the catalogue at a time."""

from dataclasses import dataclass, field
from itertools import takewhile

import ducc0
import numpy as np
from numpy.typing import NDArray

from hpcwl import compiled
from hpcwl.arrays import Flags, Floats, Ints, Singles
from hpcwl.survey.noise import RotatedGalaxies
from hpcwl.survey.shapes import Galaxies

# Galaxies are kept in arrays this long, because the C library gives only large ones back.
_JOINED = 9_000_000


@dataclass(frozen=True)
class PixelledPart:
    """One bin's galaxies in a part of a catalogue, reduced to what the sums need."""

    pixel: NDArray[np.int32]
    weight: Singles
    e: NDArray[np.complex64]  # Less its additive bias.
    totals: Floats  # The sums of w, w times the response, and w m.


def pixelled(nside: int, galaxies: Galaxies) -> dict[int, PixelledPart]:
    """By bin. This is the costly step, and any rank can do it."""
    angles = np.radians(np.column_stack([90 - galaxies.dec_deg, galaxies.ra_deg]))
    pixel = ducc0.healpix.Healpix_Base(nside, "RING").ang2pix(angles).astype(np.int32)
    shapes = galaxies.shapes
    response, weight = shapes.response, shapes.weight
    totals = np.array([np.bincount(shapes.bin, weight * x) for x in (1.0, response, shapes.m)]).T
    e, weight = (shapes.e - response * shapes.c).astype(np.complex64), weight.astype(np.float32)
    members = {
        int(index): np.flatnonzero(shapes.bin == index) for index in np.flatnonzero(totals[:, 0])
    }
    return {
        i: PixelledPart(pixel[own], weight[own], e[own], totals[i]) for i, own in members.items()
    }


@dataclass
class PixelledBin:
    """One bin's running sums. Parts are added in a fixed order, so rounding never varies."""

    nside: int
    keep_galaxies: bool  # For rotating them later.
    totals: Floats = field(default_factory=lambda: np.zeros(3))
    parts: list[tuple[np.ndarray, ...]] = field(default_factory=list)  # Pixel, |e| and weight.

    def __post_init__(self) -> None:
        # Fine pixels hold few galaxies, so single precision suffices where memory matters.
        self.sums = np.zeros(
            (12 * self.nside**2, 3), np.float64 if self.nside <= 512 else np.float32
        )

    def add(self, part: PixelledPart) -> None:
        _add(part.pixel, part.weight, part.e, self.sums)
        self.totals += part.totals
        if self.keep_galaxies:
            self.parts.append((part.pixel, abs(part.e), part.weight))
            loose = list(takewhile(lambda one: len(one[0]) < _JOINED, self.parts[::-1]))[::-1]
            if sum(len(one[0]) for one in loose) >= _JOINED:
                self.parts[-len(loose) :] = [tuple(map(np.concatenate, zip(*loose, strict=True)))]

    @property
    def observed(self) -> Flags:
        return self.sums[:, 0] > 0

    def shear(self, pixels: Ints, extra_m: float) -> Singles:
        """Calibrated (Q, U) at some pixels; zero where there are no galaxies."""
        weight, *e = self.sums[pixels].T
        return (e / np.where(weight > 0, weight * self._response(extra_m), 1)).astype(np.float32)

    def rotated(self, pixels: Ints, extra_m: float, a: float | None, b: float) -> RotatedGalaxies:
        """The noise of the galaxies in a footprint's `pixels`. This uses up the stored galaxies."""
        position = np.full(len(self.sums), -1, np.int32)
        position[pixels] = np.arange(len(pixels))
        response, kept = np.float32(self._response(extra_m)), []
        while self.parts:
            pieces = (np.array_split(column, 16) for column in self.parts.pop(0))
            for pixel, modulus, weight in zip(*pieces, strict=True):
                inside = (pixel := position[pixel]) >= 0
                kept.append((pixel[inside], modulus[inside] / response, weight[inside]))
        return RotatedGalaxies.of(kept, size=len(pixels), a=a, b=b)

    def _response(self, extra_m: float) -> float:
        response, m = self.totals[1:] / self.totals[0]
        return response * (1 + m + extra_m)


@compiled.kernel()
def _add(
    pixel: NDArray[np.int32], weight: Singles, e: NDArray[np.complex64], sums: np.ndarray
) -> None:
    for i in range(len(pixel)):
        sums[pixel[i], 0] += weight[i]
        sums[pixel[i], 1] += weight[i] * e[i].real
        sums[pixel[i], 2] += weight[i] * e[i].imag
