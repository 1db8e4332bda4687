"""Galaxies on flat grids, and their shear maps: Cheng et al. (2024), eqs. 1, 2 and 9."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hpcwl.arrays import Flags, Floats, Ints, Singles
from hpcwl.lazy import healpy as hp
from hpcwl.maps.flat import FlatLayout, Shear, convolved, gaussian_window
from hpcwl.maps.grid import Grid, field_numbers
from hpcwl.survey.shapes import Galaxies, Shapes

# The empty margin, in units of the smoothing, keeps opposite edges from mixing.
MARGIN = 2.5


@dataclass(frozen=True, eq=False)
class PlacedGalaxies:
    """One field's galaxies, with their shapes on the axes of its grid."""

    grid: Grid
    pixel: Ints
    shapes: Shapes


@dataclass(frozen=True, eq=False, kw_only=True)
class FieldBin:
    """What mocks need of one bin's galaxies in one field. They are sorted by pixel."""

    pixel: NDArray[np.int32]
    intrinsic: Singles
    weight: Singles
    distortion: bool
    m: float
    error_std: Singles  # Of each pixel's weighted sum of measurement errors.
    gain: Singles  # Turns a smoothed sum of w e into shear; zero where masked.

    @property
    def effective_count(self) -> float:
        weight = self.weight.astype(float)
        return weight.sum() ** 2 / (weight**2).sum()

    @property
    def sum_std(self) -> Singles:
        """The noise of each pixel's sum of w e, per component."""
        squares = np.bincount(self.pixel, (self.weight * self.intrinsic) ** 2, self.gain.size)
        return np.sqrt(self.error_std**2 + squares.reshape(self.gain.shape) / 2, dtype=np.float32)


@dataclass(frozen=True, eq=False, kw_only=True)
class Field:
    """A field's mask and smoothing, its galaxies, and the shear that their own shapes give."""

    grid: Grid
    mask: Flags
    smooth_arcmin: float
    window: Singles
    bins: list[FieldBin]
    observed: Shear

    def shear(self, sums: Shear) -> Shear:
        """Masked shear from each pixel's sum of w e, both (bins, ny, nx)."""
        shear = convolved(sums, self.window)
        for target, galaxies in zip(shear, self.bins, strict=True):
            target *= galaxies.gain
        return shear


def placed(
    galaxies: Galaxies, pixel_arcmin: float, smooth_arcmin: float
) -> Iterator[PlacedGalaxies]:
    """Group a catalogue into fields, and project each onto a grid of its own."""
    numbers = field_numbers(galaxies.points)
    for number in range(numbers.max() + 1):
        members = numbers == number
        grid = Grid.around(galaxies.points[members], pixel_arcmin, MARGIN * smooth_arcmin)
        yield on_grid(galaxies, grid, members)


def on_grid(galaxies: Galaxies, grid: Grid, members: Flags | None = None) -> PlacedGalaxies:
    """Project these `members` of a catalogue, or else all that the grid holds."""
    members = grid.holds(galaxies.points) if members is None else members
    points = galaxies.points[members]
    shapes = galaxies.shapes[members].turned(grid.shear_phase(points))
    return PlacedGalaxies(grid, grid.pixels(points), shapes)


def make_field(
    galaxies: PlacedGalaxies,
    smooth_arcmin: float,
    extra_m: Sequence[float],
    mask: Flags | None = None,
) -> Field:
    """Mask and calibrate a field. `extra_m` adds to the catalogue's mean m in each bin.

    A mock catalogue takes the data's `mask`, which it must nearly fill.
    """
    grid = galaxies.grid
    window = gaussian_window(grid.shape, smooth_arcmin / grid.pixel_arcmin)

    def summed(pixel: Ints, values: np.ndarray) -> np.ndarray:
        real, imaginary = (
            np.bincount(pixel, part, grid.size) for part in (values.real, values.imag)
        )
        return (real + 1j * imaginary).reshape(grid.shape)

    counts = np.bincount(galaxies.pixel, minlength=grid.size).reshape(grid.shape)
    own = _dense(convolved(counts + 0j, window).real) if counts.any() else counts > 0
    mask = own if mask is None else mask
    if own[mask].mean() < 0.9:
        raise ValueError(
            f"covers only {own[mask].mean():.0%} of a field. Give mocks of this survey."
        )
    bins, observed = [], []
    for index, extra in enumerate(extra_m):
        members = np.flatnonzero(galaxies.shapes.bin == index)
        if not len(members):
            ra, dec = np.concatenate(hp.vec2ang(grid.frame[0], lonlat=True))
            raise ValueError(
                f"the field at RA {ra:.1f}, Dec {dec:.1f} has no galaxies in bin {index + 1}. "
                "Check the bins, or remove stray galaxies."
            )
        members = members[np.argsort(galaxies.pixel[members], kind="stable")]
        pixel, shapes = galaxies.pixel[members], galaxies.shapes[members]
        m, w = shapes.mean(shapes.m) + extra, shapes.weight
        sums = [
            summed(pixel, w * values) for values in (1 + 1j * shapes.response, shapes.e, shapes.c)
        ]
        totals, e, c = convolved(np.array(sums), window)
        # A bin can be empty where the others are not, above all without smoothing.
        usable = mask & (totals.real > 1e-6 * totals.real.max())
        gain = usable / np.where(usable, totals.imag, 1) / (1 + m)
        observed.append(gain * (e - c * totals.imag / np.where(usable, totals.real, 1)))
        intrinsic, error = shapes.intrinsic_and_error()
        bins.append(
            FieldBin(
                pixel=pixel.astype(np.int32),
                intrinsic=intrinsic.astype(np.float32),
                weight=w.astype(np.float32),
                distortion=shapes.distortion,
                m=m,
                error_std=np.sqrt(summed(pixel, (w * error) ** 2).real).astype(np.float32),
                gain=gain.astype(np.float32),
            )
        )
    single = window.astype(np.float32)
    return Field(
        grid=grid,
        mask=mask,
        smooth_arcmin=smooth_arcmin,
        window=single,
        bins=bins,
        observed=np.array(observed, "c8"),
    )


def _dense(density: Floats) -> Flags:
    """The pixels with at least half the mean density of those same pixels."""
    mask = density > 1e-6 * density.max()
    while (smaller := mask & (density >= density[mask].mean() / 2)).sum() < mask.sum():
        mask = smaller
    return mask


def flat_layout(fields: Sequence[Field], *, exact: bool = False) -> FlatLayout:
    counts = np.sum([[one.effective_count for one in field.bins] for field in fields], axis=0)
    area_arcmin2 = sum(field.mask.sum() * field.grid.pixel_arcmin**2 for field in fields)
    return FlatLayout(
        densities=tuple(counts / area_arcmin2),
        exact=exact,
        grids=[field.grid for field in fields],
        masks=[field.mask for field in fields],
    )
