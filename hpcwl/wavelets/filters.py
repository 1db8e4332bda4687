"""Bump-steerable and Morlet filters, each held on the box of Fourier modes where it matters.

A mode is a signed number of cycles across the map. Pairs are (y, x), like shapes.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral

import numpy as np
from numpy.typing import NDArray

Pair = tuple[int, int]
Profile = Callable[[NDArray[np.float32], NDArray[np.float32]], NDArray[np.float32]]

# Below this a filter is lost in float32 rounding, and products with it could be denormal.
NEGLIGIBLE = 1e-9


def checked_shape(shape: Sequence[int]) -> Pair:
    """Return `shape` as two Python integers, or say why no wavelet fits it."""
    sides = tuple(shape) if np.iterable(shape) else ()
    if len(sides) != 2 or not all(isinstance(n, Integral) and int(n) >= 4 for n in sides):
        raise ValueError(
            f"shape {shape!r} cannot hold a wavelet. Give (ny, nx), two integers of 4 or more."
        )
    return int(sides[0]), int(sides[1])


def largest_scale(shape: Sequence[int]) -> int:
    """The largest scale j allowed on maps of this shape: 2**(j + 2) fits in the shorter side."""
    return min(checked_shape(shape)).bit_length() - 3


def bump(j: float, l: int, orientations: int) -> tuple[Profile, float]:
    """The bump-steerable filter of (ky, kx), and the |k| where it ends, in radians per pixel."""
    centre = 0.85 * math.pi / 2**j
    angle = math.pi * l / orientations
    power = orientations - 1
    peak = math.sqrt(4**power / math.comb(2 * power, power) / orientations) / 1.29

    def profile(ky: NDArray[np.float32], kx: NDArray[np.float32]) -> NDArray[np.float32]:
        k = np.maximum(np.sqrt(ky * ky + kx * kx), NEGLIGIBLE)
        # 1 - u^2 with u = k / centre - 1, factored to stay accurate near k = 0.
        gap = np.maximum(k / centre * (2 - k / centre), 0.02)
        cosine = np.maximum((ky * math.sin(angle) + kx * math.cos(angle)) / k, 0)
        return peak * np.exp(1 - 1 / gap) * cosine**power

    return profile, 2 * centre


def morlet(j: float, l: int, orientations: int) -> tuple[Profile, float]:
    """The Morlet filter of (ky, kx), and the |k| where it ends, in radians per pixel."""
    sigma, centre, slant = 0.8 * 2**j, 0.75 * math.pi / 2**j, 4 / orientations
    angle = (orientations // 2 - 1 - l) * math.pi / orientations
    cos, sin = math.cos(angle), math.sin(angle)

    def gaussian(ky: NDArray, kx: NDArray, offset: float) -> NDArray:
        along, across = ky * cos + kx * sin - offset, (kx * cos - ky * sin) / slant
        return np.exp(np.maximum(-0.5 * sigma**2 * (along * along + across * across), -50))

    # The sampled wavelet has zero mean, so the aliases of k = 0 count too.
    aliases = 2 * np.pi * np.arange(-3, 4)
    wave, envelope = (gaussian(aliases[:, None], aliases, k).sum() for k in (centre, 0))
    admixture = float(wave / envelope)

    def profile(ky: NDArray[np.float32], kx: NDArray[np.float32]) -> NDArray[np.float32]:
        return gaussian(ky, kx, centre) - admixture * gaussian(ky, kx, 0)

    return profile, centre + 6 * max(slant, 1) / sigma


WAVELETS = {"bump": bump, "morlet": morlet}


@dataclass(frozen=True)
class Band:
    """The filters of one scale, on boxes of one size. Modes wrap around the map's shape."""

    values: NDArray[np.float32]  # (L, box y, box x)
    corners: NDArray[np.int64]  # (L, 2): the first mode of each box
    bandwidth: float  # rms spread of |filter|^2 along its widest axis, in radians per pixel

    @property
    def box(self) -> Pair:
        return self.values.shape[1], self.values.shape[2]

    @cached_property
    def paired(self) -> NDArray[np.float32]:
        """The values laid out like a spectrum: [l, kx, ky], twice each to match (re, im) pairs."""
        return np.repeat(self.values.swapaxes(1, 2), 2, axis=2)


def make_band(wavelet: str, shape: Pair, j: float, orientations: int, cutoff: float) -> Band:
    """Sample the filters of scale `j`, and crop them to where they exceed `cutoff`."""
    definitions = [WAVELETS[wavelet](j, l, orientations) for l in range(orientations)]
    sampled = np.stack([_sample(profile, reach, shape) for profile, reach in definitions])
    origin = np.array(sampled.shape[1:]) // 2
    bounds = np.array([_bounds(np.abs(values) > cutoff) for values in sampled])
    box = (bounds[..., 1] - bounds[..., 0]).max(axis=0)
    first = np.minimum(bounds[..., 0], sampled.shape[1:] - box)
    cropped = [s[y : y + box[0], x : x + box[1]] for s, (y, x) in zip(sampled, first, strict=True)]
    return Band(np.stack(cropped), first - origin, _bandwidth(*definitions[0]))


def _sample(profile: Profile, reach: float, shape: Pair) -> NDArray[np.float32]:
    """Sum a filter's aliases on the modes within its reach, with k = 0 at index size // 2."""
    sizes = [min(2 * int(reach * n / (2 * np.pi)) + 1, n) for n in shape]
    values = np.zeros(sizes, np.float32)
    axes = (_aliases(n, size, reach) for n, size in zip(shape, sizes, strict=True))
    for (rows, ky), (columns, kx) in itertools.product(*axes):
        values[rows, columns] += profile(ky[:, None], kx)
    values[np.abs(values) < NEGLIGIBLE] = 0
    values[sizes[0] // 2, sizes[1] // 2] = 0
    return values


def _aliases(n: int, size: int, reach: float) -> Iterator[tuple[slice, NDArray[np.float32]]]:
    """For each image of an axis's `size` central modes: those within reach, and their k."""
    turns = math.ceil(reach / (2 * np.pi))
    for turn in range(-turns, turns + 1):
        k = 2 * np.pi * ((np.arange(size) - size // 2) / n + turn)
        start, stop = np.searchsorted(k, [-reach, reach])
        if stop > start:
            yield slice(start, stop), k[start:stop].astype(np.float32)


def _bounds(kept: NDArray[np.bool_]) -> list[Pair]:
    """Start and stop, on each axis, of the box around the kept modes and k = 0.

    A steep spectrum can make the faint tail towards k = 0 the largest contribution.
    """
    used = (np.append(np.flatnonzero(kept.any(1 - axis)), kept.shape[axis] // 2) for axis in (0, 1))
    return [(int(indices.min()), int(indices.max()) + 1) for indices in used]


def _bandwidth(profile: Profile, reach: float) -> float:
    k = np.linspace(-reach, reach, 65, dtype=np.float32)
    ky, kx = np.meshgrid(k, k, indexing="ij")
    power = profile(ky, kx).astype(np.float64).ravel() ** 2
    spread = np.cov(ky.ravel(), kx.ravel(), aweights=power, ddof=0)
    return math.sqrt(np.linalg.eigvalsh(spread)[-1])
