"""What the readers of density shells share. They visit each shell once, in the order stored."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import IO, TypeVar

import numpy as np

from hpcwl.arrays import Floats
from hpcwl.errors import refuse

T = TypeVar("T")
MOST_SHELLS = 1000


@dataclass(frozen=True)
class Shell:
    """A RING map that is read only if `load` is called, during its visit."""

    where: object  # The file, for messages.
    pixels: int
    load: Callable[[], np.ndarray]


Visitor = Callable[[Shell], T]


def array_header(stream: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    """The shape and type of the .npy array that follows in a stream."""
    major, _ = np.lib.format.read_magic(stream)
    read = (
        np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    )
    shape, fortran_order, dtype = read(stream)
    if dtype.kind not in "fiu" or (fortran_order and math.prod(shape) > max(shape, default=1)):
        raise ValueError("it does not hold plain numbers, row by row")
    return shape, dtype


def read_values(stream: IO[bytes], count: int, dtype: np.dtype) -> np.ndarray:
    return np.frombuffer(stream.read(count * dtype.itemsize), dtype, count)


def near_to_far(
    where: object, z_near: Floats, z_far: Floats, visited: Mapping[int, T]
) -> tuple[Floats, list[T]]:
    """The redshift edges from 0, and the results in their order. `visited` is keyed by row."""
    rows = sorted(visited, key=z_far.__getitem__)
    z_edges = np.concatenate([[0], z_far[rows]])
    if not rows or (gaps := ~np.isclose(z_near[rows], z_edges[:-1], atol=1e-4)).any():
        behind = z_edges[gaps.argmax()] if rows else 0
        raise refuse(where, f"has no shell behind z = {behind:.4g}.", "Copy or unpack it again.")
    return z_edges, [visited[row] for row in rows]
