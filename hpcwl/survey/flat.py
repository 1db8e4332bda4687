"""Galaxy-level mocks of flat fields: Cheng et al. (2024), eqs. 15 to 20."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hpcwl import compiled
from hpcwl.arrays import Floats, Singles
from hpcwl.maps.flat import Shear, convolved, shear_per_convergence
from hpcwl.skies.lensing import alignment_factor, between_planes
from hpcwl.skies.sky import SourcePlanes
from hpcwl.survey.fields import Field
from hpcwl.survey.viewing import LOWEST_DENSITY, Viewing

Real = np.floating
_CHUNK = 2048
_REDSHIFT_STEPS = 1 << 16
_TURNS = np.exp(2j * np.pi * np.arange(1024) / 1024).astype(np.complex64)


def observed_shear(
    field: Field, planes: SourcePlanes | None, viewing: Viewing, rngs: Sequence[np.random.Generator]
) -> Shear:
    """One mock's shear (bins, ny, nx), with a generator per bin; only noise without `planes`."""
    sums = np.empty((len(field.bins), *field.grid.shape), np.complex64)
    lens = np.zeros((1, field.grid.size, 3), np.float32) if planes is None else planes.lensing
    for index, (target, galaxies, rng) in enumerate(zip(sums, field.bins, rngs, strict=True)):
        # A pixel's Gaussian measurement errors add up to one Gaussian, so that is drawn instead.
        rng.standard_normal(dtype=np.float32, out=target.view(np.float32))
        target *= galaxies.error_std
        cells, shells, factors = _redshift_draws(planes, viewing, index)
        bits = rng.bit_generator.random_raw(len(galaxies.pixel) // 2 + 1).view(np.uint16)
        _add_galaxies(
            (galaxies.pixel, galaxies.intrinsic, galaxies.weight, bits),
            (cells, lens, shells, factors),
            np.float32(viewing.source_bias),
            np.float32(1 + galaxies.m + viewing.m[index]),
            galaxies.distortion,
            target.reshape(-1),
        )
    return field.shear(sums)


def psf_residual(field: Field, ell: Floats, spectrum: Floats, rng: np.random.Generator) -> Shear:
    """The smoothed, masked shear of a Gaussian convergence field; its C_l is 0 outside `ell`."""
    grid = field.grid
    power = np.interp(np.hypot(*grid.multipoles()), ell, spectrum, left=0, right=0)
    window = np.sqrt(power) / grid.pixel_radians * field.window * shear_per_convergence(grid.shape)
    white = rng.standard_normal(grid.shape, np.float32).astype(np.complex64)
    return convolved(white, window.astype(np.complex64)) * field.mask


def _redshift_draws(
    planes: SourcePlanes | None, viewing: Viewing, index: int
) -> tuple[NDArray[np.int16], Singles, Singles]:
    """A table from 16 random bits to a cell, the shells that align galaxies, and their factors.

    A galaxy in cell c lies between planes c // 2 and c // 2 + 1 and is lensed by plane
    (c + 1) // 2. The factors (2, shells) are each shell's alignment per unit tidal field,
    and its share of the sources.
    """
    no_shells = np.zeros((0, 0, 3), np.float32), np.zeros((2, 0), np.float32)
    if planes is None or planes.z is None:
        return np.full(_REDSHIFT_STEPS, 2 * index + 1 if planes else 0, np.int16), *no_shells
    sources, count = viewing.sources[index], len(planes.z) - 1
    shell, shares = between_planes(planes.space, planes.z, sources.z, sources.share)
    ends = np.rint(np.cumsum(shares) * _REDSHIFT_STEPS).astype(int)
    cells = np.repeat(np.arange(2 * count, dtype=np.int16), np.diff(ends, prepend=0))
    if not viewing.a_ia:
        return cells, *no_shells
    assert planes.shells is not None
    aligned = alignment_factor(sources.z, viewing.a_ia, viewing.eta_ia, planes.space)
    share = shares.sum(1)
    factor = np.bincount(shell, sources.share * aligned, count) / np.where(share > 0, share, 1)
    return cells, planes.shells, np.array([factor, share], np.float32)


@compiled.kernel(fastmath=True, error_model="numpy", inline="always")
def distorted(e1: Real, e2: Real, kappa: Real, g1: Real, g2: Real) -> tuple[Real, Real]:
    """The distortion (e1, e2) of a galaxy after lensing: eqs. 17 to 20."""
    one = np.float32(1)
    focus = one - kappa
    scale = np.float32(2) * focus / max(focus * focus + g1 * g1 + g2 * g2, np.float32(1e-12))
    d1, d2 = scale * g1, scale * g2
    a = one / (one + np.sqrt(max(one - d1 * d1 - d2 * d2, np.float32(0))))
    twist = a * (d1 * e2 - d2 * e1)
    # Noisy catalogues hold moduli above 1, for which strong lensing could make this zero.
    inverse = one / max(one + d1 * e1 + d2 * e2, np.float32(0.05))
    return (e1 + d1 + d2 * twist) * inverse, (e2 + d2 - d1 * twist) * inverse


@compiled.kernel(fastmath=True, error_model="numpy")
def _add_galaxies(
    galaxies: tuple, sky: tuple, bias: np.float32, gain: np.float32, distortion: bool, sums: Shear
) -> None:
    """Rotate and lens each galaxy, and add its w e to its pixel."""
    pixels, intrinsic, weight, bits = galaxies
    cells, lens, shells, factors = sky
    one, floor = np.float32(1), np.float32(LOWEST_DENSITY)
    density = np.zeros(shells.shape[1], np.float32)
    for shell in range(len(shells)):
        for pixel in range(len(density)):
            density[pixel] += factors[1, shell] * max(one + bias * shells[shell, pixel, 0], floor)
    work = np.empty((5, _CHUNK), np.float32)
    e1, e2, kappa, g1, g2 = work[0], work[1], work[2], work[3], work[4]
    for start in range(0, len(pixels), _CHUNK):
        size = min(_CHUNK, len(pixels) - start)
        # Look-ups and arithmetic are in separate loops, so that the arithmetic vectorises.
        for i in range(size):
            pixel, cell = pixels[start + i], cells[bits[2 * (start + i)]]
            e = intrinsic[start + i] * _TURNS[bits[2 * (start + i) + 1] % len(_TURNS)]
            plane, shell = (cell + 1) // 2, cell // 2
            e1[i], e2[i], kappa[i] = e.real, e.imag, lens[plane, pixel, 0]
            g1[i], g2[i] = lens[plane, pixel, 1], lens[plane, pixel, 2]
            if len(shells):
                # Denser shells along a line of sight hold more of its galaxies.
                share = max(one + bias * shells[shell, pixel, 0], floor) / density[pixel]
                g1[i] += factors[0, shell] * share * shells[shell, pixel, 1]
                g2[i] += factors[0, shell] * share * shells[shell, pixel, 2]
        if distortion:
            for i in range(size):
                e1[i], e2[i] = distorted(e1[i], e2[i], kappa[i], gain * g1[i], gain * g2[i])
        else:  # A shear estimate responds to the reduced shear, half the distortion if weak.
            for i in range(size):
                d1, d2 = distorted(one - one, one - one, kappa[i], gain * g1[i], gain * g2[i])
                half = one / (one + np.sqrt(max(one - d1 * d1 - d2 * d2, one - one)))
                e1[i], e2[i] = e1[i] + half * d1, e2[i] + half * d2
        for i in range(size):
            sums[pixels[start + i]] += weight[start + i] * np.complex64(complex(e1[i], e2[i]))
