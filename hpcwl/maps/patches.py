"""Tile a footprint with square gnomonic patches, so that flat wavelets can measure it."""

from dataclasses import dataclass

import healpy as hp
import numpy as np
from numpy.typing import NDArray

from hpcwl import compiled
from hpcwl.arrays import Flags, Floats, Ints, Singles
from hpcwl.maps.grid import frame_at
from hpcwl.maps.healpix import pixel_arcmin

_HALF_SIDE = np.radians(pixel_arcmin(1) / 60) / 8  # A frame spans 14.66 degrees at every nside.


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
    points = np.array(hp.pix2vec(nside, pixels)).T
    # The count depends on where the rows of patches start; a sample is enough to choose that.
    sample = points[:: 1 + len(points) // 20_000]
    start = min(np.arange(8) / 8, key=lambda start: len(_sweep(sample, start)))
    frames = _sweep(points, start)
    owner = np.full(12 * nside**2, -1)
    nearest = np.full(len(pixels), np.inf)
    for index, frame in enumerate(frames):
        reach = _reach(points, frame)
        owner[pixels[reach < nearest]] = index
        nearest = np.minimum(reach, nearest)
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
    inside = owner[corners] >= 0
    return Tiling(
        np.ascontiguousarray(np.searchsorted(pixels, corners) * inside, np.int32),
        np.ascontiguousarray(share * inside, np.float32),
        weight[used].astype(np.float32),
    )


def _reach(points: Floats, frame: Floats) -> Floats:
    """How far out in a frame each point lies: 0 at the centre and 1 on the edge."""
    along, east, north = frame @ points.T
    return np.maximum(abs(east), abs(north)) / (np.maximum(along, 1e-9) * _HALF_SIDE)


def _sweep(points: Floats, start: float) -> list[Floats]:
    """Frames that cover all points, laid eastwards along strips of declination."""
    dec = np.arcsin(points[:, 2])
    ra = np.arctan2(points[:, 1], points[:, 0])
    around = np.sort(ra)
    cut = around[np.argmax(np.diff(around, append=around[0] + 2 * np.pi))] + 1e-9
    ra = (ra - cut) % (2 * np.pi) + cut  # Continuous except in the footprint's widest gap.
    height = 1.84 * _HALF_SIDE  # Less than a side, since parallels curve across a frame.
    bottom = dec.min() - start * height
    strips = ((dec - bottom) // height).astype(int)
    frames = []
    uncovered = np.ones(len(points), bool)
    for strip in np.unique(strips):
        near = np.flatnonzero(abs(strips - strip) <= 1)
        while (left := near[uncovered[near] & (strips[near] == strip)]).size:
            middle = np.clip(bottom + (strip + 0.5) * height, -np.pi / 2, np.pi / 2)
            frames.append(_next_frame(points[left], ra[left], middle))
            uncovered[near] &= _reach(points[near], frames[-1]) > 1
    return frames


def _next_frame(points: Floats, ra: Floats, dec: float) -> Floats:
    """The frame furthest east in a strip that leaves no point behind it."""
    first = np.argmin(ra)
    widest = min(_HALF_SIDE / max(np.cos(dec), 1e-9), np.pi / 4)
    for step in widest * np.linspace(1, 0, 26):
        frame = frame_at(ra[first] + step, dec)
        behind: Flags = ra <= ra[first] + step
        if (_reach(points[behind], frame) <= 1).all():
            break
    return frame
