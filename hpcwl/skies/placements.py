"""Placements of a footprint on a sky. The sky moves, so all mocks are in the data's frame."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

import ducc0
import numpy as np
import scipy

from hpcwl import threads
from hpcwl.arrays import Alm, Flags, Floats, Ints, Singles
from hpcwl.lazy import healpy as hp
from hpcwl.maps.harmonics import Band
from hpcwl.maps.healpix import regrade

Euler = tuple[float, float, float]
Scheme = Literal["auto", "shifts", "rotations"]
_NO_TURN = (0.0, 0.0, 0.0)
_CANDIDATES = 512


@dataclass(frozen=True, order=True)
class Placement:
    """The survey at (RA, Dec) sees the turned sky at (RA + shift, Dec), or at -Dec if mirrored."""

    turn: Euler = _NO_TURN  # Radians about the fixed z, y and z axes, in that order.
    shift_deg: int = 0
    mirrored: bool = False

    def directions(self, points: Floats) -> Floats:
        """Where survey unit vectors (n, 3) lie on the simulated sky."""
        rotation = scipy.spatial.transform.Rotation
        moved = rotation.from_euler("z", self.shift_deg, degrees=True).apply(points)
        moved[:, 2] *= -1 if self.mirrored else 1
        return rotation.from_euler("zyz", self.turn).apply(moved, inverse=True)


# Gatti et al. (2023): four DES footprints that do not overlap, then three shifts of that set.
SHIFTS = tuple(
    Placement(shift_deg=(shift + offset) % 360, mirrored=mirrored)
    for offset in (0, 45, 90, 135)
    for shift, mirrored in ((0, False), (180, False), (90, True), (270, True))
)
MOST_PLACEMENTS = 128


def choose_placements(nside: int, pixels: Ints, count: int, scheme: Scheme) -> list[Placement]:
    """`count` placements. A longer list begins with the shorter one.

    "auto" starts with the 16 shifts, which are cheapest, unless rotations would cover clearly
    more sky with their first four. Each rotation is the candidate on the least used sky.
    """
    cells = _coarse_cells(nside, pixels)
    if scheme == "auto":
        by_shifts = _covers(cells, SHIFTS[:4]).any(0).sum()
        by_rotations = _covers(cells, _extended([SHIFTS[0]], cells, 4)).any(0).sum()
        scheme = "shifts" if by_shifts >= 0.95 * by_rotations else "rotations"
    return _extended(list(SHIFTS if scheme == "shifts" else SHIFTS[:1]), cells, count)[:count]


def overlaps(nside: int, pixels: Ints, placements: list[Placement]) -> Floats:
    """(count, count): the share of one placement's sky that another also sees."""
    covers = _covers(_coarse_cells(nside, pixels), placements).astype(np.float64)
    return covers @ covers.T / covers.sum(1, keepdims=True)


def _coarse_cells(nside: int, pixels: Ints) -> Flags:
    mask = np.zeros(12 * nside**2, np.uint8)
    mask[pixels] = 1
    coverage = regrade(mask, 32)
    return coverage >= coverage.max() / 2


def _covers(cells: Flags, placements: Iterable[Placement]) -> Flags:
    points = np.array(hp.pix2vec(32, np.flatnonzero(cells))).T
    seen = [hp.vec2pix(32, *placement.directions(points).T) for placement in placements]
    return np.array([np.bincount(pixels, minlength=len(cells)) > 0 for pixels in seen])


def _extended(chosen: list[Placement], cells: Flags, count: int) -> list[Placement]:
    if len(chosen) >= count:
        return chosen
    # An additive recurrence spreads the candidates evenly over all rotations.
    u = np.arange(1, _CANDIDATES + 1)[:, None] * 1.2207440846057595 ** -np.arange(1.0, 4) % 1
    angles = np.column_stack([2 * np.pi * u[:, 0], np.arccos(1 - 2 * u[:, 1]), 2 * np.pi * u[:, 2]])
    candidates = [Placement(turn=tuple(turn)) for turn in angles.tolist()]
    covers = _covers(cells, candidates)
    used = _covers(cells, chosen).sum(0)
    while len(chosen) < count:
        best = int(np.argmin((covers * used).sum(1) / covers.sum(1)))
        chosen = [*chosen, candidates.pop(best)]
        used += covers[best]
        covers = np.delete(covers, best, axis=0)
    return chosen


class SkyViewer:
    """Evaluates a field and its shear on the footprint, in each placement.

    Right-angle shifts and the mirror permute HEALPix pixels, and 45 degrees is a phase, so all
    the shifts share one Legendre transform and every placement has the same band limit.
    """

    def __init__(self, nside: int, lmax: int, pixels: Ints, placements: list[Placement]) -> None:
        self.lmax, self.placements = lmax, placements
        theta, phi = hp.pix2ang(nside, pixels)
        mirror = hp.ang2pix(nside, np.pi - theta, phi)
        # The rings never depend on which placements are asked for, so neither does rounding.
        self._band = Band.covering(nside, np.concatenate([pixels, mirror]))
        self._sources = {
            (quarters, mirrored): hp.ang2pix(
                nside, np.pi - theta if mirrored else theta, phi + quarters * np.pi / 2
            )
            - self._band.start
            for quarters, mirrored in {(p.shift_deg // 90, p.mirrored) for p in placements}
        }

    def views(self, alm: Alm, wanted: Iterable[int]) -> Iterator[tuple[int, Singles]]:
        """Yield (placement number, rows of Q, U and the field), in any order."""

        def frame(number: int) -> tuple[Euler, int]:
            return self.placements[number].turn, self.placements[number].shift_deg % 90

        for turn, same_turn in groupby(sorted(wanted, key=frame), lambda n: frame(n)[0]):
            turned = (
                alm
                if turn == _NO_TURN
                else ducc0.sht.rotate_alm(alm, self.lmax, *turn, threads.count)
            )
            values = self._band.rings(self.lmax).shear_and_field(turned)
            for offset_deg, numbers in groupby(same_turn, lambda n: frame(n)[1]):
                maps = self._band.to_pixels(values, np.radians(offset_deg))
                for number in numbers:
                    yield number, self._gather(maps, self.placements[number])

    def _gather(self, maps: Singles, placement: Placement) -> Singles:
        view = maps.take(self._sources[placement.shift_deg // 90, placement.mirrored], axis=1)
        if placement.mirrored:
            view[1] *= -1
        return view
