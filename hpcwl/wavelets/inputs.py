"""Checks on what callers pass in, and the forms in which the transform takes it."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hpcwl.wavelets.filters import NEGLIGIBLE, WAVELETS, Pair, largest_scale
from hpcwl.wavelets.kernels import Floats, Indices


@dataclass(frozen=True, eq=False)
class PreparedWeight:
    """Weights in the form that one transform needs. Made by its `prepare` method."""

    owner: str  # The repr of the transform, which fixes the grids.
    leading: tuple[int, ...]
    on_grid: dict[Pair, Floats]  # (weights, pixels), each summing to one

    def index(self, batch: tuple[int, ...]) -> Indices:
        """For each element of the flattened batch, the number of its weight."""
        numbers = np.arange(np.prod(self.leading, dtype=int)).reshape(self.leading)
        try:
            return np.broadcast_to(numbers, batch).flatten()
        except ValueError:
            raise ValueError(
                f"weight has leading axes {self.leading}, which do not broadcast to the maps' "
                f"batch axes {batch}. Give one weight for all maps, or match the last batch axes."
            ) from None


def checked_scales(scales: Iterable[int], shape: Pair) -> tuple[int, ...]:
    values = tuple(scales) if np.iterable(scales) else ()
    whole = values and all(isinstance(j, Integral) for j in values)
    if not whole or any(a >= b for a, b in itertools.pairwise((-1, *values))):
        raise ValueError(
            f"scales {scales!r} are not increasing integers from 0 up. "
            "Give one or more, such as range(4) or [2, 3, 4]."
        )
    if values[-1] > largest_scale(shape):
        raise ValueError(
            f"scale {values[-1]} is too large for maps of shape {shape}: its wavelet needs "
            f"{4 * 2 ** int(values[-1])} pixels a side. Use scales up to {largest_scale(shape)}, "
            "or larger maps."
        )
    return tuple(int(j) for j in values)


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


def position(flat: int, leading: tuple[int, ...]) -> str:
    """An element of a batch as a subscript, such as '[3, 1]'; empty if there is no batch."""
    return str([int(i) for i in np.unravel_index(flat, leading)]) if leading else ""


def normalised_weight(name: str, weight: NDArray) -> NDArray[np.float64]:
    """One weight map, scaled to sum to one."""
    weight = weight.astype(np.float64, order="C")
    least, most = weight.min(), weight.max()
    if least < 0 or not np.isfinite(most):
        raise ValueError(
            f"{name} holds {least if least < 0 else most}, so weighted means are undefined. "
            "Use finite weights of 0 or more, with 0 for unobserved pixels."
        )
    if most == 0:
        raise ValueError(
            f"{name} is 0 everywhere, so there is nothing to average. Leave this map out."
        )
    weight /= most
    weight[weight < NEGLIGIBLE**2] = 0
    return weight / weight.sum()


def take_images(images: NDArray, start: int, stop: int) -> NDArray:
    """A stretch of the flattened batch as native floats (n, pixels), copying no more than that."""
    if images.ndim == 2 or images.flags.c_contiguous:
        part = images.reshape(-1, *images.shape[-2:])[start:stop]
    else:
        part = images[np.unravel_index(np.arange(start, stop), images.shape[:-2])]
    dtype = np.float32 if images.dtype == np.float32 else np.float64
    return np.require(part, dtype, ["C", "A", "W"]).reshape(stop - start, -1)
