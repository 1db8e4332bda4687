"""Checks on what callers pass in, and the forms in which the transform takes it."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hpcwl.wavelets.filters import NEGLIGIBLE, WAVELETS, Pair, largest_scale
from hpcwl.wavelets.kernels import Floats, Indices


@dataclass(frozen=True, eq=False)
class Chunk:
    """A few elements of a batch, whose weights call for the same grids."""

    members: Indices  # Their places in the flattened batch.
    refinement: int
    weights: dict[Pair, Floats]  # By grid: (weights, pixels), each summing to one.
    which: Indices  # For each member, the row of its weight.


@dataclass(frozen=True, eq=False)
class PreparedWeight:
    """Weights in the form that one transform needs. Made by its `prepare` method."""

    owner: str  # The repr of the transform, which fixes the grids.
    refinements: Indices  # One for each weight, along the weights' leading axes.
    on_grids: dict[int, dict[Pair, Floats]]  # By refinement: its weights in order, by grid.

    def chunks(self, batch: tuple[int, ...], size: int) -> Iterator[Chunk]:
        """Split a batch, so that no element's grids depend on the weights of the others."""
        leading, refinements = self.refinements.shape, self.refinements.ravel()
        try:
            numbers = np.broadcast_to(np.arange(len(refinements)).reshape(leading), batch).ravel()
        except ValueError:
            raise ValueError(
                f"weight has leading axes {leading}, which do not broadcast to the maps' batch "
                f"axes {batch}. Give one weight for all maps, or match the last batch axes."
            ) from None
        for refinement, weights in self.on_grids.items():
            selected = refinements == refinement
            members = np.flatnonzero(selected[numbers])
            which = (np.cumsum(selected) - 1)[numbers[members]]
            for start in range(0, len(members), size):
                part = slice(start, start + size)
                yield Chunk(members[part], refinement, weights, which[part])


def checked_scales(scales: Iterable[float], shape: Pair) -> tuple[float, ...]:
    values = tuple(scales) if np.iterable(scales) else ()
    numbers = values and all(isinstance(j, Real) and not j < 0 for j in values)
    if not numbers or not all(a < b for a, b in itertools.pairwise((-1, *values))):
        raise ValueError(
            f"scales {scales!r} are not increasing numbers from 0 up. "
            "Give one or more, such as range(4) or [2, 2.5, 3]."
        )
    if values[-1] > largest_scale(shape):
        raise ValueError(
            f"scale {values[-1]} is too large for maps of shape {shape}: a wavelet needs "
            f"4 x 2^j pixels a side. Use scales up to {largest_scale(shape)}, or larger maps."
        )
    return tuple(float(j) if j % 1 else int(j) for j in values)


def check_family(wavelet: str, orientations: int) -> None:
    if not isinstance(wavelet, str) or wavelet not in WAVELETS:
        raise ValueError(f"wavelet {wavelet!r} is unknown. Use {' or '.join(map(repr, WAVELETS))}.")
    if not isinstance(orientations, Integral) or int(orientations) < 2:
        raise ValueError(
            f"orientations={orientations!r} cannot cover half a turn. Give an integer of 2 or more."
        )


def checked_images(name: str, images: ArrayLike, shape: Pair) -> NDArray:
    """`images` as a real array (..., ny, nx), not copied."""
    if np.ma.is_masked(images):
        raise ValueError(
            f"{name} is a masked array, whose mask would be ignored. "
            "Fill the masked pixels with 0, and give them zero weight."
        )
    array = np.asarray(images)
    if array.dtype.kind not in "biuf":
        raise ValueError(
            f"{name} has dtype {array.dtype}, but the statistics are defined for real values. "
            "Pass real numbers; the two parts of a complex field are two maps."
        )
    if array.shape[-2:] != shape:
        raise ValueError(
            f"{name} has shape {array.shape}, but the filters were built for {shape}. "
            "Make those its last two axes, or build a transform for its shape."
        )
    return array


def checked_bins(maps: ArrayLike, shape: Pair) -> NDArray:
    """As `checked_images`, for maps (..., bins, ny, nx)."""
    array = checked_images("maps", maps, shape)
    if array.ndim < 3 or array.shape[-3] == 0:
        raise ValueError(
            f"maps has shape {array.shape}, which holds no bins. "
            "Give (..., bins, ny, nx); a single map is maps[None]."
        )
    return array


def position(flat: int, leading: tuple[int, ...]) -> str:
    """An element of a batch as a subscript, such as '[3, 1]'; empty if there is no batch."""
    return str([int(i) for i in np.unravel_index(flat, leading)]) if leading else ""


def normalised_weight(name: str, weight: NDArray) -> Floats:
    """One weight map, scaled to sum to one."""
    least, most = float(weight.min()), float(weight.max())
    if least < 0 or not np.isfinite(most):
        raise ValueError(
            f"{name} holds {least if least < 0 else most}, so weighted means are undefined. "
            "Use finite weights of 0 or more, with 0 for unobserved pixels."
        )
    if most == 0:
        raise ValueError(
            f"{name} is 0 everywhere, so there is nothing to average. Leave this map out."
        )
    scaled = np.divide(weight, most, dtype=np.float64, order="C")
    scaled[scaled < NEGLIGIBLE**2] = 0
    scaled /= scaled.sum()
    return scaled.astype(np.float32)


def take_images(images: NDArray, members: Indices) -> NDArray:
    """Elements of the flattened batch as native floats (n, pixels), copying no more than those."""
    images = images[None]
    part = images[np.unravel_index(members, images.shape[:-2])]
    dtype = np.float32 if images.dtype == np.float32 else np.float64
    return np.ascontiguousarray(part, dtype).reshape(len(members), -1)
