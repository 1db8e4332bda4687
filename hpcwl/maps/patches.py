"""Tile a footprint with square gnomonic patches, so that flat wavelets can measure it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hpcwl import compiled
from hpcwl.arrays import Floats, Ints, Singles
from hpcwl.lazy import healpy as hp
from hpcwl.maps.grid import frame_at
from hpcwl.maps.healpix import pixel_arcmin

_HALF_SIDE = np.radians(pixel_arcmin(1) / 60) / 8  # A frame spans 14.66 degrees at every nside.
_STEPS = np.linspace(1, 0, 26)


@dataclass(frozen=True, eq=False)
class Tiling:
    """Patches (count, side, side), with north up the rows and RA increasing along them.

    Patch pixels interpolate between four HEALPix pixels: taking the nearest would skip a sixth of
    them and read others twice. Frames overlap, but each piece of sky has weight in one only.
    """

    source: NDArray[np.int32]  # (count, side, side, 4) positions in the footprint's pixel list.
    share: Singles  # Of each source; zero for those outside the footprint.
    weight: Singles

    def cut(self, values: Singles) -> Singles:
        """The patches of values on the footprint's pixels; zero outside the footprint."""
        flat = _interpolate(values, self.source.reshape(-1, 4), self.share.reshape(-1, 4))
        return flat.reshape(self.weight.shape)


@compiled.kernel()
def _interpolate(values: Singles, source: NDArray[np.int32], share: Singles) -> Singles:
    out = np.zeros(len(source), np.float32)
    for i in range(len(out)):
        for corner in range(4):
            out[i] += share[i, corner] * values[source[i, corner]]
    return out


def patch_side(nside: int) -> int:
    """Pixels along a patch, at the resolution of the map."""
    return nside // 4


def tile(nside: int, pixels: Ints) -> Tiling:
    """Cover the footprint's increasing RING `pixels` with few patches."""
    side = patch_side(nside)
    points = np.stack(hp.pix2vec(nside, pixels), axis=1)
    # The count depends on where the rows of patches start; a sample is enough to choose that.
    sample = _Sweep(points[:: 1 + len(points) // 20_000].copy())
    start = min(np.arange(8) / 8, key=lambda start: len(sample.frames(start)))
    sweep = _Sweep(points)
    frames = sweep.frames(start)
    owner, nearest = np.full(12 * nside**2, -1, np.int32), np.full(len(pixels), np.inf)
    for index, frame in enumerate(frames):
        near = sweep.between(*(np.arcsin(frame[0, 2]) + 1.5 * _HALF_SIDE * np.array([-1, 1])))
        reach = _reach(points[near], frame)
        owner[pixels[near][reach < nearest[near]]] = index
        np.minimum(reach, nearest[near], out=nearest[near])
    offset = (np.arange(side) - (side - 1) / 2) * (2 * _HALF_SIDE / side)
    plane = np.stack(np.broadcast_arrays(1.0, offset, offset[:, None]), axis=-1)
    theta, phi = (
        angle.reshape(-1, side, side) for angle in hp.vec2ang(np.array([plane @ f for f in frames]))
    )
    weight = owner[hp.ang2pix(nside, theta, phi)] == np.arange(len(frames))[:, None, None]
    used = weight.any(axis=(1, 2))
    corners, share = (
        np.moveaxis(x, 0, -1) for x in hp.get_interp_weights(nside, theta[used], phi[used])
    )
    inside, place = owner[corners] >= 0, np.zeros_like(owner)
    place[pixels] = np.arange(len(pixels))
    return Tiling(
        np.ascontiguousarray(place[corners]),
        np.ascontiguousarray(share * inside, np.float32),
        weight[used].astype(np.float32),
    )


@compiled.kernel(error_model="numpy")
def _reach(points: Floats, frame: Floats) -> Floats:
    """How far out in a frame each point lies: 0 at the centre and 1 on the edge."""
    reach = np.empty(len(points))
    for i, (x, y, z) in enumerate(points):
        along = frame[0, 0] * x + frame[0, 1] * y + frame[0, 2] * z
        east = frame[1, 0] * x + frame[1, 1] * y
        north = frame[2, 0] * x + frame[2, 1] * y + frame[2, 2] * z
        reach[i] = max(abs(east), abs(north)) / (max(along, 1e-9) * _HALF_SIDE)
    return reach


class _Sweep:
    """Lays frames over points that run from north to south."""

    def __init__(self, points: Floats) -> None:
        self._points, self._dec = points, np.arcsin(points[:, 2])
        self._southward = -self._dec
        ra = np.arctan2(points[:, 1], points[:, 0])
        around = np.sort(ra)
        cut = around[np.argmax(np.diff(around, append=around[0] + 2 * np.pi))] + 1e-9
        self._ra = (ra - cut) % (2 * np.pi) + cut  # Continuous except in the widest gap.

    def between(self, south: float, north: float) -> slice:
        return slice(*np.searchsorted(self._southward, [-north, -south], side="right"))

    def frames(self, start: float) -> list[Floats]:
        """Frames that cover all points, laid eastwards along strips of declination."""
        height = 1.84 * _HALF_SIDE  # Less than a side, since parallels curve across a frame.
        bottom = self._dec[-1] - start * height
        frames, uncovered = [], np.ones(len(self._points), bool)
        for strip in range(int((self._dec[0] - bottom) // height) + 1):
            own = self.between(bottom + strip * height, bottom + (strip + 1) * height)
            near = self.between(bottom + strip * height, bottom + (strip + 2) * height)
            middle = np.clip(bottom + (strip + 0.5) * height, -np.pi / 2, np.pi / 2)
            while (left := own.start + np.flatnonzero(uncovered[own])).size:
                frames.append(self._next_frame(left, middle))
                uncovered[near] &= _reach(self._points[near], frames[-1]) > 1
        return frames

    def _next_frame(self, left: Ints, dec: float) -> Floats:
        """The frame furthest east in a strip that leaves no point behind it."""
        ra = self._ra[left]
        first, widest = ra.min(), min(_HALF_SIDE / max(np.cos(dec), 1e-9), np.pi / 4)
        left = left[ra <= first + widest]
        ra, points = self._ra[left], self._points[left]
        for step in widest * _STEPS:
            frame = frame_at(first + step, dec)
            if not (_reach(points, frame) > 1)[ra <= first + step].any():
                break
        return frame
