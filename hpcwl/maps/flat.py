"""Kaiser-Squires mass maps of flat fields, with periodic boundaries."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import ducc0
import numpy as np
from numpy.typing import ArrayLike, NDArray

from hpcwl.arrays import Flags, Floats, Ints, Singles
from hpcwl.maps.base import Layout, MassMaps, Mode, checked_maps
from hpcwl.maps.grid import Grid

Shear = NDArray[np.complex64]  # g1 + i g2. Positive g1 stretches along x, positive g2 along x = y.


def convolved(maps: np.ndarray, window: np.ndarray) -> np.ndarray:
    """Complex maps (..., ny, nx) with their Fourier modes multiplied by `window`."""
    axes = maps.ndim - 2, maps.ndim - 1
    modes = ducc0.fft.c2c(maps, axes)
    modes *= window
    return ducc0.fft.c2c(modes, axes, forward=False, inorm=2, out=modes)


@lru_cache(maxsize=32)
def shear_per_convergence(shape: tuple[int, ...], dtype: str = "c8") -> np.ndarray:
    """The phase of each mode's shear. Shear cannot reveal the mean, so that is zero."""
    angle = np.arctan2(np.fft.fftfreq(shape[0])[:, None], np.fft.fftfreq(shape[1]))
    phase = np.exp(2j * angle).astype(dtype)
    phase[0, 0] = 0
    return phase


def shear_of(convergence: Singles) -> Shear:
    """The shear of a periodic map."""
    return convolved(convergence.astype(np.complex64), shear_per_convergence(convergence.shape))


def kaiser_squires(shear: np.ndarray) -> np.ndarray:
    """E + i B of shear (..., ny, nx)."""
    return convolved(shear, shear_per_convergence(shear.shape[-2:], shear.dtype.str).conj())


def flat_convergence(g1: ArrayLike, g2: ArrayLike) -> tuple[Floats, Floats]:
    """E- and B-mode convergence of periodic shear maps (..., ny, nx) with square pixels.

    x is the last axis. Positive `g1` stretches along x, and positive `g2` along x = y.
    """
    g1, g2 = checked_maps(g1), checked_maps(g2)
    if g1.shape != g2.shape or g1.ndim < 2 or not g1.size:
        raise ValueError(f"g1 has shape {g1.shape} and g2 {g2.shape}. Give equal (..., ny, nx).")
    convergence = kaiser_squires(g1 + 1j * g2)
    return convergence.real.copy(), convergence.imag.copy()


def gaussian_window(shape: tuple[int, ...], sigma_pixels: float) -> Floats:
    """The FFT of a Gaussian kernel. Sampled on the pixels, it stays positive however narrow."""
    sigma = max(sigma_pixels, 1e-3)
    y, x = (np.exp(-0.5 * (np.fft.fftfreq(n, 1 / n) / sigma) ** 2) for n in shape)
    return np.outer(np.fft.fft(y).real / y.sum(), np.fft.fft(x).real / x.sum())


@dataclass(frozen=True, eq=False, kw_only=True)
class FlatLayout(Layout):
    """The grids and masks of any number of fields. Each field is one patch."""

    grids: list[Grid]
    masks: list[Flags]

    @property
    def pixel_count(self) -> int:
        return sum(int(mask.sum()) for mask in self.masks)

    @property
    def pixel_arcmin(self) -> float:
        return self.grids[0].pixel_arcmin

    @cached_property
    def patch_weights(self) -> list[Singles]:
        return [mask[None].astype(np.float32) for mask in self.masks]

    @property
    def patch_shapes(self) -> list[tuple[int, int]]:
        return [grid.shape for grid in self.grids]

    @property
    def highest_multipole(self) -> int:
        return int(np.pi / self.grids[0].pixel_radians)

    def band_modes(self, edges: Ints) -> list[tuple[Ints, Ints, Floats]]:
        """For each field's real FFT: the modes within the bands, their band and their weight.

        A mode counts by its field's observed fraction, and twice if its mirror is left out.
        """
        return _band_modes(self, tuple(edges.tolist()))


@lru_cache(maxsize=4)
def _band_modes(layout: FlatLayout, edges: tuple[int, ...]) -> list[tuple[Ints, Ints, Floats]]:
    found = []
    for grid, mask in zip(layout.grids, layout.masks, strict=True):
        ly, lx = np.broadcast_arrays(*grid.multipoles(half=True))
        band = np.searchsorted(edges, np.hypot(ly, lx).ravel(), side="right") - 1
        modes = np.flatnonzero((band >= 0) & (band < len(edges) - 1))
        found.append((modes, band[modes], mask.mean() * (1 + (lx.ravel()[modes] > 0))))
    return found


@dataclass(frozen=True, eq=False, kw_only=True)
class FlatMaps(MassMaps):
    """Convergence (bins, ny, nx) in each field as E + i B, zero where it is masked."""

    layout: FlatLayout
    fields: list[Shear]

    @classmethod
    def from_shear(cls, layout: FlatLayout, shear: list[Shear], noise: list[Shear] | None) -> Self:
        """Invert each field's masked shear (bins, ny, nx), and its noise map."""
        noise_maps = None if noise is None else cls.from_shear(layout, noise, None)
        fields = [kaiser_squires(one) * mask for one, mask in zip(shear, layout.masks, strict=True)]
        return cls(layout=layout, fields=fields, noise=noise_maps)

    @property
    def arrays(self) -> list[np.ndarray]:
        return self.fields

    def patches(self, mode: Mode) -> list[Singles]:
        return [(field.real if mode == "E" else field.imag)[:, None] for field in self.fields]

    def band_powers(self, mode: Mode, edges: Ints) -> Floats:
        layout, bands = self.layout, len(edges) - 1
        power, count = np.zeros((layout.bins, layout.bins, bands)), np.zeros(bands)
        fields = zip(self.patches(mode), layout.grids, layout.masks, strict=True)
        for (maps, grid, mask), (modes, band, weight) in zip(
            fields, layout.band_modes(edges), strict=True
        ):
            spectra = ducc0.fft.r2c(maps[:, 0], (1, 2)).reshape(layout.bins, -1)[:, modes]
            scale = weight * grid.pixel_radians**2 / mask.sum()
            for a, b in np.ndindex(layout.bins, layout.bins):
                power[a, b] += np.bincount(
                    band, (spectra[a] * spectra[b].conj()).real * scale, bands
                )
            count += np.bincount(band, weight, bands)
        return power / count
