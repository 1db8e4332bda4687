"""Shape noise in the pixels of a footprint."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from hpcwl import compiled
from hpcwl.arrays import Flags, Floats, Ints, Singles

_CHUNK = 1 << 14  # Galaxies rotated at a time; their buffers stay in the cache.


class ShapeNoise(Protocol):
    """The noise of one redshift bin."""

    @property
    def observed(self) -> Flags:
        """Which of the footprint's pixels hold galaxies."""

    @property
    def variance(self) -> Floats:
        """Of one shear component in each pixel."""

    def clustered(self, density: Singles) -> Singles:
        """The factor on the noise where a mock has this source density: eq. 2, with its F(p)."""

    def draw(self, rng: np.random.Generator) -> Singles:
        """One noise map (2, pixels)."""


@dataclass(frozen=True)
class GaussianNoise:
    """Gaussian noise with a given standard deviation per shear component."""

    std: Singles
    observed: Flags

    @property
    def variance(self) -> Floats:
        return self.std.astype(np.float64) ** 2

    def clustered(self, density: Singles) -> Singles:
        return np.reciprocal(np.sqrt(density))

    def draw(self, rng: np.random.Generator) -> Singles:
        return self.std * rng.standard_normal((2, len(self.std)), dtype=np.float32)


@dataclass(frozen=True)
class RotatedGalaxies:
    """The weighted mean of a catalogue's randomly rotated ellipticities, in each pixel."""

    amplitude: Singles  # w |e| / (the pixel's sum of w), sorted by pixel. Angles are forgotten.
    ends: Ints  # Where each pixel's galaxies end.
    observed: Flags
    a: float | None  # A of F(p), or None to keep the mean variance of the catalogue.
    b_term: Singles  # The rest of F(p).

    @classmethod
    def of(
        cls, parts: Sequence[tuple[np.ndarray, ...]], *, size: int, a: float | None, b: float
    ) -> "RotatedGalaxies":
        """From parts of a catalogue, each as pixel, |e| and weight. `a` and `b` are those of F(p).

        Pixels count within the footprint's `size`. The parts are sorted without being joined.
        """
        total, counts, variance = np.zeros(size), np.zeros(size, np.int64), np.zeros(size)
        for pixel, _, weight in parts:
            _count(pixel, weight, total, counts)
        ends = np.cumsum(counts)
        amplitude, next_free = np.empty(ends[-1], np.float32), ends - counts
        for pixel, modulus, weight in parts:
            values = weight * modulus / np.where(total[pixel] > 0, total[pixel], 1)
            _place(pixel, values, next_free, amplitude, variance)  # Of both components together.
        b_term = np.sqrt(np.maximum(1 - b * variance, 0)).astype(np.float32)
        return cls(amplitude, ends, total > 0, a, b_term)

    @property
    def variance(self) -> Floats:
        running = np.append(0, np.cumsum(self.amplitude**2, dtype=np.float64))
        return np.diff(running[self.ends], prepend=0) / 2

    def clustered(self, density: Singles) -> Singles:
        """Real galaxies cluster already, and F(p) keeps a mock from counting that twice."""
        factor = self.b_term / np.sqrt(density)
        a = self.a or np.mean(factor[self.observed] ** 2, dtype=np.float64) ** -0.5
        return np.multiply(factor, a, dtype=np.float32)

    def draw(self, rng: np.random.Generator) -> Singles:
        noise = np.zeros((2, len(self.ends)), np.float32)
        for start in range(0, len(self.amplitude), 16 * _CHUNK):
            amplitude = self.amplitude[start : start + 16 * _CHUNK]
            angles = rng.bit_generator.random_raw(len(amplitude) // 4 + 1).view(np.int16)
            _add_rotated(amplitude, angles, self.ends, start, noise)
        return noise


@compiled.kernel()
def _count(pixel: np.ndarray, weight: np.ndarray, total: Floats, counts: Ints) -> None:
    for i in range(len(pixel)):
        total[pixel[i]] += weight[i]
        counts[pixel[i]] += 1


@compiled.kernel()
def _place(
    pixel: np.ndarray, values: Floats, next_free: Ints, out: Singles, squares: Floats
) -> None:
    for i in range(len(pixel)):
        out[next_free[pixel[i]]] = values[i]
        next_free[pixel[i]] += 1
        squares[pixel[i]] += values[i] * values[i]


@compiled.kernel(fastmath=True)
def _add_rotated(
    amplitude: Singles, angles: NDArray[np.int16], ends: Ints, offset: int, noise: Singles
) -> None:
    """Add galaxies from number `offset` on to their pixels, each at an angle of 16 random bits."""
    one, two = np.float32(1), np.float32(2)
    first, second = np.empty(_CHUNK, np.float32), np.empty(_CHUNK, np.float32)
    pixel = np.searchsorted(ends, offset, side="right")
    for start in range(0, len(amplitude), _CHUNK):
        size, turn = amplitude[start : start + _CHUNK], angles[start : start + _CHUNK]
        for i in range(len(size)):
            # Taylor series of the half angle, good to 1e-6, vectorise where np.sin does not.
            x = (np.float32(turn[i]) + np.float32(0.5)) * np.float32(np.pi / 65536)
            y = x * x
            sine, cosine = one, one
            for n in (10, 8, 6, 4, 2):
                sine = one - sine * y * np.float32(1 / (n * (n + 1)))
                cosine = one - cosine * y * np.float32(1 / (n * (n - 1)))
            sine *= x
            first[i] = size[i] * (one - two * sine * sine)
            second[i] = size[i] * two * sine * cosine
        done = 0
        while done < len(size):
            end = ends[pixel] - offset - start
            stop = min(end, len(size))
            firsts, seconds = first[done:stop], second[done:stop]
            q = u = np.float32(0)
            for i in range(len(firsts)):
                q += firsts[i]
                u += seconds[i]
            noise[0, pixel] += q
            noise[1, pixel] += u
            pixel += stop == end
            done = stop
