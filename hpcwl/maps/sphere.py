"""Kaiser-Squires mass maps of a footprint on the sphere."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from hpcwl.arrays import Alm, Floats, Ints, Scratch, Singles
from hpcwl.maps import harmonics
from hpcwl.maps.base import MODES, Layout, MassMaps, Mode, checked_maps
from hpcwl.maps.harmonics import Band
from hpcwl.maps.healpix import nside_of, pixel_arcmin
from hpcwl.maps.patches import Tiling, patch_side, tile
from hpcwl.maps.rings import Legendre

# Convergence leaks out of the footprint, but at small scales hardly beyond this margin.
_MARGIN_RINGS = 28


@dataclass(frozen=True, eq=False, kw_only=True)
class SphereLayout(Layout):
    """The pixels, band limit and patches of a footprint."""

    nside: int
    lmax: int
    pixels: Ints  # The footprint, as increasing RING indices.
    mask_convergence: bool = False

    @cached_property
    def band(self) -> Band:
        return Band.covering(self.nside, self.pixels, _MARGIN_RINGS)

    @cached_property
    def in_band(self) -> Ints:
        return self.pixels - self.band.start

    @cached_property
    def tiling(self) -> Tiling:
        return tile(self.nside, self.pixels)

    @cached_property
    def scratch(self) -> Scratch:
        return Scratch()

    @property
    def pixel_count(self) -> int:
        return len(self.pixels)

    @property
    def pixel_arcmin(self) -> float:
        return pixel_arcmin(self.nside)

    @property
    def patch_weights(self) -> list[Singles]:
        return [self.tiling.weight]

    @property
    def patch_shapes(self) -> list[tuple[int, int]]:
        return [(patch_side(self.nside), patch_side(self.nside))]

    @property
    def highest_multipole(self) -> int:
        return self.lmax

    def on_footprint(self, alm: Alm) -> Singles:
        """One scalar field's values at the footprint's pixels."""
        return harmonics.synthesise(alm, self.lmax, self.band).take(self.in_band)

    def on_rings(self, alm: Alm) -> Legendre:
        return self.band.rings(self.lmax).synthesise(alm)

    def patches(self, values: Legendre) -> Singles:
        """Patches (count, side, side) of one scalar field, from what `on_rings` gives."""
        return self.tiling.cut(harmonics.on_pixels(values, self.band).take(self.in_band))

    def from_shear(self, shear: Singles, modes: Sequence[Mode] = MODES) -> dict[Mode, Alm]:
        """Convergence coefficients (bins, n) of shear (bins, 2, footprint pixels)."""
        bins = [
            harmonics.kaiser_squires(self._spread(x), self.lmax, self.band, modes) for x in shear
        ]
        alm = list(np.stack(bins, 1))
        if self.mask_convergence:
            alm = [self.from_cut(np.stack([*map(self.on_footprint, one)])) for one in alm]
        return dict(zip(modes, alm, strict=True))

    def from_cut(self, convergence: Singles) -> Alm:
        """Coefficients (bins, n) of maps (bins, footprint pixels) that are zero elsewhere."""
        return np.stack(
            [harmonics.analyse(x, self.lmax, self.band) for x in self._spread(convergence)]
        )

    def _spread(self, values: Singles) -> Singles:
        maps = np.zeros((len(values), self.band.size), np.float32)
        for target, source in zip(maps, values, strict=True):
            target[self.in_band] = source
        return maps


@dataclass(frozen=True, eq=False, kw_only=True)
class SphereMaps(MassMaps):
    """Convergence as coefficients (bins, n), by mode."""

    layout: SphereLayout
    alm: dict[Mode, Alm]
    _on_rings: dict[Mode, list[Legendre]] = field(default_factory=dict, init=False)
    _patches: dict[Mode, Singles] = field(default_factory=dict, init=False)

    @classmethod
    def from_shear(
        cls,
        layout: SphereLayout,
        shear: Singles,
        noise: Singles | None,
        modes: Sequence[Mode] = MODES,
    ) -> Self:
        """Invert shear and its noise map, both (bins, 2, footprint pixels)."""
        noise_maps = None if noise is None else cls.from_shear(layout, noise, None, modes)
        return cls(layout=layout, alm=layout.from_shear(shear, modes), noise=noise_maps)

    @property
    def has_b_modes(self) -> bool:
        return "B" in self.alm

    @property
    def arrays(self) -> list[np.ndarray]:
        return list(self.alm.values())

    def on_rings(self, mode: Mode) -> list[Legendre]:
        if mode not in self._on_rings:  # One transform of each bin serves all statistics.
            self._on_rings[mode] = [*map(self.layout.on_rings, self.alm[mode])]
        return self._on_rings[mode]

    def patches(self, mode: Mode) -> list[Singles]:
        if mode not in self._patches:  # Cut once for all statistics.
            self._patches[mode] = np.stack([*map(self.layout.patches, self.on_rings(mode))])
        return [self._patches[mode]]

    def band_powers(self, mode: Mode, edges: Ints) -> Floats:
        power = harmonics.summed_power(self.alm[mode], self.layout.lmax)[..., : edges[-1]]
        return np.add.reduceat(power, edges[:-1], axis=-1) / np.diff(edges**2)


def sphere_convergence(
    q: ArrayLike, u: ArrayLike, lmax: int | None = None
) -> tuple[Floats, Floats]:
    """E- and B-mode convergence of full-sky RING shear maps (Kaiser & Squires 1993).

    `q` and `u` have shape (..., npix) and HEALPix signs: positive Q is stretched north-south.
    Only 2 <= l <= `lmax` is kept; the default is 2 nside.
    """
    q, u = checked_maps(q), checked_maps(u)
    if q.shape != u.shape or not q.ndim:
        raise ValueError(f"q has shape {q.shape} and u {u.shape}. Give maps of the same shape.")
    nside = nside_of(q.shape[-1])
    lmax = 2 * nside if lmax is None else lmax
    harmonics.check_band_limit(nside, lmax)
    band = Band.whole(nside)
    for index in np.ndindex(q.shape[:-1]):
        shear = np.array([q[index], u[index]], np.float32)
        for target, alm in zip((q, u), harmonics.kaiser_squires(shear, lmax, band), strict=True):
            target[index] = harmonics.synthesise(alm, lmax, band)
    return q, u
