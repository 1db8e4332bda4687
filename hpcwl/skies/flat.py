"""Source planes on flat grids: from lognormal light cones, flat images or full-sky maps."""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise, product

import ducc0
import numpy as np
from scipy import ndimage

from hpcwl.arrays import Floats, Singles
from hpcwl.maps.flat import kaiser_squires, shear_of
from hpcwl.maps.grid import Grid
from hpcwl.skies.lensing import BornLens
from hpcwl.skies.lognormal import ShellTheory, shell_theory
from hpcwl.skies.placements import Placement
from hpcwl.skies.sky import SourcePlanes
from hpcwl.theory.limber import shell_spectrum


def theory_lmax(grid: Grid) -> int:
    """The multipole for which CAMB must be accurate. Lenses behind z = 0.1 need far lower k."""
    return int(np.pi / grid.pixel_radians / 12)


def lognormal_planes(theory: ShellTheory, grid: Grid, rng: np.random.Generator) -> SourcePlanes:
    """A periodic light cone of independent lognormal shells, with a plane behind each."""
    space, z_edges, _ = shell_theory(theory)
    weights = BornLens.of(space, z_edges).shell_weights()
    lensing = np.empty((len(z_edges), grid.size, 3), np.float32)
    shells = np.empty((len(z_edges) - 1, grid.size, 3), np.float32)
    lensing[0] = 0
    a_sum, b_sum = np.zeros((2, grid.size, 3), np.float32)
    for shell, (amplitude, variance) in enumerate(_gaussian_amplitudes(theory, grid)):
        modes = ducc0.fft.r2c(rng.standard_normal(grid.shape, np.float32)) * amplitude
        gaussian = ducc0.fft.c2r(modes, lastsize=grid.shape[1], forward=False, inorm=2)
        shells[shell] = with_shear(theory.shift * (np.exp(gaussian - np.float32(variance / 2)) - 1))
        a_sum += np.float32(weights[shell, 0]) * shells[shell]
        b_sum += np.float32(weights[shell, 1]) * shells[shell]
        np.multiply(
            b_sum, np.float32(-1 / space.distance_at(z_edges[shell + 1])), lensing[shell + 1]
        )
        lensing[shell + 1] += a_sum
    return SourcePlanes(space, z_edges, lensing, shells)


@lru_cache(maxsize=16)  # Each field of one cosmology.
def _gaussian_amplitudes(theory: ShellTheory, grid: Grid) -> list[tuple[Singles, float]]:
    """For each shell, the filter that turns white noise into its log density, and its variance."""
    space, z_edges, power = shell_theory(theory)
    ly, lx = grid.multipoles(half=True)
    window = (
        square_pixel_window(ly, lx, grid.pixel_radians) ** 2
        / (theory.shift * grid.pixel_radians) ** 2
    )
    # All shells interpolate between the same 512 multipoles, evenly spaced in their logarithm.
    ell = np.geomspace(10, 1.5 * np.pi / grid.pixel_radians, 512)
    position = np.interp(np.log(np.hypot(ly, lx) + 1), np.log(ell + 1), np.arange(len(ell)))
    below = np.minimum(position.astype(int), len(ell) - 2)
    found = []
    for near, far in pairwise(z_edges):
        spectrum = shell_spectrum(near, far, ell, space, power)
        target = window * (spectrum[below] + (position - below) * np.diff(spectrum)[below])
        correlation = ducc0.fft.c2r(target + 0j, lastsize=grid.shape[1], forward=False, inorm=2)
        gaussian = np.maximum(ducc0.fft.r2c(np.log1p(correlation)).real, 0)
        variance = (gaussian.sum() + gaussian[:, 1 : (grid.shape[1] + 1) // 2].sum()) / grid.size
        found.append((np.sqrt(gaussian).astype(np.float32), variance))
    return found


def square_pixel_window(ly: Floats, lx: Floats, pixel_radians: float) -> Floats:
    return np.sinc(ly * pixel_radians / (2 * np.pi)) * np.sinc(lx * pixel_radians / (2 * np.pi))


def with_shear(values: Singles) -> Singles:
    """(pixels, 3): a periodic map, and the two components of its shear."""
    shear = shear_of(values)
    return np.stack([values, shear.real, shear.imag], axis=-1).reshape(-1, 3)


def repixelled(image: Floats, given_arcmin: float, pixel_arcmin: float) -> Singles:
    """(n, n, 3): a square convergence map and its shear, averaged into larger pixels."""
    given = len(image)
    side = min(max(round(given * given_arcmin / pixel_arcmin), 2), given)
    numbers = np.fft.fftfreq(side, 1 / side)
    window = np.sinc(numbers / side) / np.sinc(numbers / given)
    kept = np.rint(numbers).astype(int)
    modes = ducc0.fft.c2c(image.astype(np.complex64), inorm=2)[np.ix_(kept, kept)] * np.outer(
        window, window
    )
    return with_shear(ducc0.fft.c2c(modes, forward=False).real.astype("f4")).reshape(side, side, 3)


def tiled(image: Singles, grid: Grid, corner: Floats) -> Singles:
    """(pixels, 3): a periodic image repeated over a grid, from a `corner` in the unit square."""
    starts = (corner * len(image)).astype(int)
    y, x = (
        (start + np.arange(n)) % len(image) for start, n in zip(starts, grid.shape, strict=True)
    )
    return image[np.ix_(y, x)].reshape(-1, 3)


def from_galaxies(galaxies: Floats, side_deg: float, pixel_arcmin: float) -> Singles:
    """(n, n, 3): the lensing of a square of galaxies (x, y, g1, g2) with noise-free shear.

    The signs are those that leave no B modes, and make peaks rather than troughs.
    """
    x_arcmin, y_arcmin, g1, g2 = galaxies
    side = max(round(60 * side_deg / pixel_arcmin), 2)
    where = np.array([y_arcmin, x_arcmin]) / (60 * side_deg)
    if not (where.size and ((where >= 0) & (where <= 1)).all() and np.isfinite([g1, g2]).all()):
        raise ValueError(
            f"has no galaxies, NaN, or some outside {side_deg} degrees. Check side_deg."
        )
    pixel = np.ravel_multi_index(np.minimum(where * side, side - 1).astype(int), (side, side))
    count, *sums = (np.bincount(pixel, g, side**2).reshape(side, side) for g in (None, g1, g2))
    nearest = ndimage.distance_transform_edt(
        count == 0, return_distances=False, return_indices=True
    )
    shear = ((sums[0] + 1j * sums[1]) / np.maximum(count, 1))[tuple(nearest)]
    kappa = min(kaiser_squires(shear), kaiser_squires(shear.conj()), key=lambda k: k.imag.var())
    if kappa.imag.std() > 0.7 * kappa.real.std():
        raise ValueError("has strong B modes under either sign of shear2. Give noise-free shear.")
    return with_shear((kappa.real * np.sign(np.mean(kappa.real**3))).astype(np.float32)).reshape(
        side, side, 3
    )


@dataclass(frozen=True)
class SphereView:
    """Where a placed grid samples a full-sky plane: 2 x 2 points in each pixel."""

    shape: tuple[int, int]
    points: Floats
    phase: np.ndarray

    @classmethod
    def of(cls, grid: Grid, placement: Placement) -> "SphereView":
        moved = replace(grid, frame=placement.directions(grid.frame))
        points = np.concatenate([moved.points((y, x)) for y, x in product((-0.25, 0.25), repeat=2)])
        return cls(grid.shape, points, moved.shear_phase(points))

    def on_grid(self, values: Floats, signs: tuple[float, float]) -> Singles:
        """(pixels, 3) from kappa and the shear at the points; `signs` make that Q and U."""
        shear = (signs[0] * values[1] + 1j * signs[1] * values[2]) * self.phase
        stacked = np.stack([values[0], shear.real, shear.imag], axis=-1)
        return stacked.reshape(4, -1, 3).mean(0).astype(np.float32)

    def signs(self, values: Floats) -> tuple[float, float]:
        """Those under which Kaiser-Squires of the shear gives the kappa stored with it."""
        parts = [self.on_grid(values, one).reshape(*self.shape, 3) for one in ((1, 0), (0, 1))]
        maps = [parts[0][..., 0], *(kaiser_squires(p[..., 1] + 1j * p[..., 2]).real for p in parts)]
        # Gradients weigh the small scales, which the edges of a field do not spoil.
        kappa, *from_each = (np.diff(one)[2:-2, 2:-2].ravel() for one in maps)
        factors = np.linalg.lstsq(np.transpose(from_each), kappa)[0]
        if not ((abs(factors) > 0.4) & (abs(factors) < 1.8)).all():
            raise ValueError(
                "its second and third maps are not the shear of its first, under any signs. "
                "Give kappa, gamma1 and gamma2 in that order."
            )
        return float(np.sign(factors[0])), float(np.sign(factors[1]))
