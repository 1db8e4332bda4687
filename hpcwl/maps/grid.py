"""Tangent-plane grids for flat fields, and the grouping of galaxies into such fields."""

import math
from dataclasses import dataclass

import ducc0
import numpy as np
import scipy

from hpcwl.arrays import Flags, Floats, Ints
from hpcwl.lazy import healpy as hp

LARGEST_RADIUS_DEG = 25
MOST_PIXELS = 8192**2
_LINKING_NSIDE = 64  # Galaxies within a degree or two of each other share a field.


def frame_at(ra: float, dec: float) -> Floats:
    """Unit vectors to a point, to its east and to its north, as rows. Angles are in radians."""
    x, y, out, z = math.cos(ra), math.sin(ra), math.cos(dec), math.sin(dec)
    return np.array([[out * x, out * y, z], [-y, x, 0.0], [-z * x, -z * y, out]])


def frame_towards(direction: Floats) -> Floats:
    x, y, z = direction
    return frame_at(np.arctan2(y, x), np.arctan2(z, np.hypot(x, y)))


def _projected(frame: Floats, points: Floats) -> Floats:
    along, east, north = frame @ points.T
    return np.array([east / along, north / along])


@dataclass(frozen=True, eq=False)
class Grid:
    """Square pixels (ny, nx) on the plane that touches the sphere at their middle.

    x is the last axis and runs along the frame's east; y runs along its north.
    """

    frame: Floats
    shape: tuple[int, int]
    pixel_arcmin: float

    @classmethod
    def around(cls, points: Floats, pixel_arcmin: float, margin_arcmin: float) -> "Grid":
        """The grid, north up and quick to transform, that holds unit vectors (n, 3)."""
        frame = frame_towards(points.mean(0))
        if (points @ frame[0]).min() < np.cos(np.radians(LARGEST_RADIUS_DEG)):
            raise ValueError(
                f"a field reaches over {LARGEST_RADIUS_DEG} degrees from its centre, which is "
                "too far for a flat map. Split it, or use the sphere."
            )
        xy = _projected(frame, points)
        frame = frame_towards(np.r_[1, (xy.min(1) + xy.max(1)) / 2] @ frame)
        half_arcmin = 60 * np.degrees(abs(_projected(frame, points)).max(1)) + margin_arcmin
        nx, ny = np.floor(2 * half_arcmin / pixel_arcmin) + 1
        if nx * ny > MOST_PIXELS:
            raise ValueError(f"a field would have {ny:.0f} x {nx:.0f} pixels. Use larger pixels.")
        shape = ducc0.fft.good_size(int(ny), True), ducc0.fft.good_size(int(nx), True)
        return cls(frame, shape, pixel_arcmin)

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def pixel_radians(self) -> float:
        return np.radians(self.pixel_arcmin / 60)

    def holds(self, points: Floats) -> Flags:
        along, east, north = self.frame @ points.T
        half_y, half_x = np.array(self.shape) * self.pixel_radians / 2
        return (abs(east) < half_x * along) & (abs(north) < half_y * along)

    def pixels(self, points: Floats) -> Ints:
        """The flattened index of the pixel that holds each unit vector."""
        x, y = _projected(self.frame, points) / self.pixel_radians
        ny, nx = self.shape
        return np.ravel_multi_index(((y + ny / 2).astype(int), (x + nx / 2).astype(int)), (ny, nx))

    def points(self, offset: tuple[float, float] = (0, 0)) -> Floats:
        """Unit vectors (size, 3) to the pixels' centres, moved by `offset` (y, x) in pixels."""
        y, x = (np.arange(n) - (n - 1) / 2 + d for n, d in zip(self.shape, offset, strict=True))
        plane = np.stack(np.broadcast_arrays(1 / self.pixel_radians, x, y[:, None]), axis=-1)
        points = plane.reshape(-1, 3) @ self.frame
        return points / np.linalg.norm(points, axis=1, keepdims=True)

    def shear_phase(self, points: Floats) -> np.ndarray:
        """The factor that turns Q + iU at each point into g1 + i g2 on the grid's axes.

        Away from the centre, and most at high declination, north is not along y.
        """
        x, y = _projected(self.frame, points)
        north = np.array([0, 0, 1]) - points[:, 2:] * points
        along, east, up = self.frame @ north.T
        # Q stretches along north, so the phase is twice the angle from x to north.
        return np.exp(2j * np.arctan2(up - y * along, east - x * along))

    def multipoles(self, *, half: bool = False) -> tuple[Floats, Floats]:
        """l_y as a column and l_x as a row, for a full FFT or the `half` of a real one."""
        ny, nx = self.shape
        x = np.fft.rfftfreq(nx) if half else np.fft.fftfreq(nx)
        unit = 2 * np.pi / self.pixel_radians
        return unit * np.fft.fftfreq(ny)[:, None], unit * x


def field_numbers(points: Floats) -> Ints:
    """Number the connected groups of unit vectors (n, 3) from 0, in order of RA."""
    cells, cell_of = np.unique(hp.vec2pix(_LINKING_NSIDE, *points.T), return_inverse=True)
    neighbours = hp.get_all_neighbours(_LINKING_NSIDE, cells)
    linked = np.isin(neighbours, cells)
    links = np.nonzero(linked)[1], np.searchsorted(cells, neighbours[linked])
    graph = scipy.sparse.coo_array((np.ones(linked.sum()), links), shape=(len(cells),) * 2)
    count, group = scipy.sparse.csgraph.connected_components(graph, directed=False)
    x, y, _ = (np.bincount(group, v, count) for v in hp.pix2vec(_LINKING_NSIDE, cells))
    return np.argsort(np.argsort(np.arctan2(y, x) % (2 * np.pi)))[group][cell_of]
