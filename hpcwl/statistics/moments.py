"""Second and third moments of top-hat smoothed maps: Gatti et al. (2023), eqs. 5 to 8."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations_with_replacement
from typing import Annotated, Self

import ducc0
import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field
from scipy.special import j1, legendre_p_all

from hpcwl import compiled, threads
from hpcwl.arrays import Alm, Floats, Ints, Singles
from hpcwl.maps import harmonics
from hpcwl.maps.base import Layout, MassMaps, Mode, checked_maps
from hpcwl.maps.flat import FlatLayout, FlatMaps
from hpcwl.maps.harmonics import Band
from hpcwl.maps.healpix import nside_of
from hpcwl.maps.sphere import SphereMaps
from hpcwl.options import Distinct
from hpcwl.statistics.base import Entry, Label, Statistic, numbered

# Values of l theta. A top hat has its third zero at the last, and little power beyond it.
_NEEDS_PIXELS, _NEEDS_MORE_RINGS, _THIRD_ZERO = 3.2, 7.5, 10.2
_LARGEST_ARCMIN = 5400
_PAPER_ARCMIN = 8.2, 13.1, 21.0, 33.6, 54.0, 86.0, 138.0, 221.0


@dataclass(frozen=True)
class MomentValues:
    """Full-sky means: `second` is (bins, bins, scales) and `third` (bins, bins, bins, scales)."""

    second: Floats
    third: Floats


def moments(
    maps: ArrayLike, scales_arcmin: Sequence[float], lmax: int | None = None, exact: bool = False
) -> MomentValues:
    """Moments of RING maps (bins, npix), smoothed by top hats of the given radii.

    Only 2 <= l <= `lmax` enters; the default is 2 nside. With `exact`, third moments are means
    over HEALPix pixels. The default puts all but the smallest scales on coarser grids.
    """
    values = np.atleast_2d(checked_maps(maps))
    if values.ndim != 2:
        raise ValueError(f"The maps have shape {values.shape}. Give (bins, npix).")
    if not len(scales_arcmin) or not all(0 < s <= _LARGEST_ARCMIN for s in scales_arcmin):
        raise ValueError(
            f"scales_arcmin is {list(scales_arcmin)}. Give radii above 0, up to {_LARGEST_ARCMIN}."
        )
    nside = nside_of(values.shape[1])
    lmax = 2 * nside if lmax is None else lmax
    harmonics.check_band_limit(nside, lmax)
    # Cubes of maps in very small or large units would leave the range of single precision.
    unit = np.where(np.ptp(values, axis=1) > 0, np.ptp(values, axis=1), 1.0)
    band = Band.whole(nside)
    alm = np.stack([harmonics.analyse_scalar(one, lmax, band) for one in values / unit[:, None]])
    out = moments_of_alm(alm, None, scales_arcmin, lmax, band, exact=exact)
    return MomentValues(
        np.einsum("abs,a,b->abs", out.second, unit, unit),
        np.einsum("abcs,a,b,c->abcs", out.third, unit, unit, unit),
    )


def moments_of_alm(
    alm: Alm,
    noise: Alm | None,
    scales_arcmin: Sequence[float],
    lmax: int,
    sphere: Band,
    *,
    exact: bool,
) -> MomentValues:
    """Moments of fields (bins, n), less the three <kappa N N> terms if `noise` is given."""
    windows = np.array([top_hat(float(scale), lmax) for scale in scales_arcmin])
    second = np.einsum("abl,sl->abs", harmonics.summed_power(alm, lmax), windows**2) / (4 * np.pi)
    fields = alm if noise is None else np.concatenate([alm, noise])
    third = []
    for scale, window in zip(scales_arcmin, windows, strict=True):
        radius = np.radians(scale / 60)
        # With much power left at lmax, cubes alias on HEALPix too, so no other grid agrees.
        if exact or lmax * radius < _NEEDS_PIXELS:
            smoothed, weights = _on_pixels(fields, window, sphere)
        else:
            smoothed, weights = _on_small_grid(fields, window, radius)
        third.append(_third(smoothed, weights, len(alm)))
    return MomentValues(second, np.stack(third, axis=-1))


def flat_moments(
    maps: FlatMaps, noise: FlatMaps | None, mode: Mode, scales_arcmin: Sequence[float]
) -> MomentValues:
    """As `moments_of_alm`, with sums over whole periodic fields divided by the observed area."""
    layout, bins = maps.layout, maps.layout.bins
    second, third = (np.zeros((*[bins] * order, len(scales_arcmin))) for order in (2, 3))
    stacks = zip(*(one.patches(mode) for one in (maps, noise) if one), strict=True)
    for grid, stack in zip(layout.grids, stacks, strict=True):
        modes = ducc0.fft.r2c(np.concatenate(stack)[:, 0], (1, 2))
        weights = np.full(grid.shape[0], 1 / layout.pixel_count)
        for index, scale in enumerate(scales_arcmin):
            window = flat_top_hat(scale, *grid.multipoles(half=True))
            smoothed = ducc0.fft.c2r(modes * window, (1, 2), grid.shape[1], forward=False, inorm=2)
            second[..., index] += weights[0] * np.einsum(
                "ayx,byx", *[smoothed[:bins]] * 2, dtype=float
            )
            third[..., index] += _third(smoothed, weights, bins)
    return MomentValues(second, third)


def _third(smoothed: Singles, weights: Floats, bins: int) -> Floats:
    part = _pair_times_field(smoothed, weights, bins)
    return part + part.transpose(0, 2, 1) + part.transpose(2, 0, 1)


@lru_cache(maxsize=64)
def top_hat(radius_arcmin: float, lmax: int) -> Floats:
    """The window W_l of eq. 5, set to zero for l < 2."""
    cosine = np.cos(np.radians(radius_arcmin / 60))
    # Eq. 5 written with the derivative of P_l, which does not cancel at small radii.
    slope = legendre_p_all(lmax, cosine, diff_n=1)[1]
    ell = np.arange(2, lmax + 1)
    return np.concatenate([[0, 0], (1 + cosine) * slope[2:] / (ell * (ell + 1))])


def flat_top_hat(radius_arcmin: float, ly: Floats, lx: Floats) -> Singles:
    """The same window in the plane. The mean drops out."""
    x = np.hypot(ly, lx) * np.radians(radius_arcmin / 60)
    return (2 * j1(x) / np.where(x > 0, x, 1)).astype(np.float32)


def _on_pixels(fields: Alm, window: Floats, band: Band) -> tuple[Singles, Floats]:
    maps = np.empty((len(fields), band.size), np.float32)
    for alm, target in zip(fields, maps, strict=True):
        harmonics.synthesise(harmonics.filtered(alm, window), len(window) - 1, band, target)
    rows = 3 * band.nside
    return maps.reshape(len(fields), rows, -1), np.full(rows, 1 / band.size)


def _on_small_grid(fields: Alm, window: Floats, radius: float) -> tuple[Singles, Floats]:
    """Smoothed maps on Gauss-Legendre rings, and the weight of a point on each ring."""
    lmax = len(window) - 1
    kept = min(lmax, max(int(_THIRD_ZERO / radius), lmax // 4, 16))
    # Cubes alias on fewer than 1.5 kept rings, but hardly once the window has fallen away.
    rings = kept + 1 if kept * radius > _NEEDS_MORE_RINGS else 5 * kept // 4 + 1
    points = ducc0.fft.good_size(2 * rings - 1, True)
    maps = np.empty((len(fields), rings, points), np.float32)
    for alm, target in zip(fields, maps, strict=True):
        low = alm if kept == lmax else alm.take(_up_to(kept, lmax))
        smoothed = harmonics.filtered(low, window[: kept + 1])[None]
        ducc0.sht.synthesis_2d(
            alm=smoothed, spin=0, lmax=kept, geometry="GL", map=target[None], nthreads=threads.count
        )
    return maps, ducc0.sht.get_gridweights("GL", rings) / (4 * np.pi * points)


@lru_cache(maxsize=16)
def _up_to(kept: int, lmax: int) -> Ints:
    return np.flatnonzero(harmonics.degrees(lmax) <= kept)


@compiled.kernel(fastmath=True)
def _pair_times_field(maps: Singles, weights: Floats, bins: int) -> Floats:
    """The mean of (K_a K_b / 3 - N_a N_b) K_c, for maps K followed by any noise maps N."""
    means = np.zeros((bins, bins, bins))
    pair = np.empty(maps.shape[2], np.float32)
    for row in range(maps.shape[1]):
        for a in range(bins):
            for b in range(a + 1):
                first, second = maps[a, row], maps[b, row]
                for i in range(len(pair)):
                    pair[i] = first[i] * second[i] * np.float32(1 / 3)
                if len(maps) > bins:
                    first, second = maps[bins + a, row], maps[bins + b, row]
                    for i in range(len(pair)):
                        pair[i] -= first[i] * second[i]
                for c in range(bins):
                    field, total = maps[c, row], np.float32(0)
                    for i in range(len(pair)):
                        total += pair[i] * field[i]
                    means[a, b, c] += weights[row] * total
                    means[b, a, c] = means[a, b, c]
    return means


class Moments(Statistic):
    """Second and third moments of all combinations of bins."""

    scales_arcmin: Distinct[Annotated[float, Field(gt=0, le=_LARGEST_ARCMIN)]] | None = None
    """Radii of the top hats; by default eight from 8.2 to 221, or 2 to 16 pixels on flat fields."""
    subtract_noise: bool | None = None
    """Subtract the three <kappa N N> terms from third moments; by default on the sphere."""

    @property
    def needs_noise(self) -> bool:
        return bool(self.subtract_noise)

    def suited_to(self, layout: Layout) -> Self:
        if not isinstance(layout, FlatLayout):
            return self._with_defaults(scales_arcmin=_PAPER_ARCMIN, subtract_noise=True)
        half_side = min(map(min, layout.patch_shapes)) / 2
        radii = tuple(
            float(f"{n * layout.pixel_arcmin:.3g}") for n in (2, 4, 8, 16) if n <= half_side / 2
        )
        suited = self._with_defaults(scales_arcmin=radii, subtract_noise=False)
        if max(suited.scales_arcmin or [np.inf]) > half_side * layout.pixel_arcmin:
            raise ValueError("a top hat is wider than a field. Use smaller scales_arcmin.")
        return suited

    def entries(self, layout: Layout, mode: Mode) -> Iterator[Entry]:
        for name, order in ("moments.second", 2), ("moments.third", 3):
            for bins in combinations_with_replacement(range(layout.bins), order):
                positive = bins == (bins[0], bins[0])
                for index, scale in enumerate(self.scales_arcmin or ()):
                    label = Label(name, mode, numbered(*bins), (scale,), "arcmin", None, positive)
                    yield label, (*bins, index)

    def measure(self, maps: MassMaps, mode: Mode) -> dict[str, Floats]:
        scales = self.scales_arcmin or ()
        if isinstance(maps, FlatMaps):
            out = flat_moments(
                maps, maps.required_noise if self.subtract_noise else None, mode, scales
            )
        else:
            assert isinstance(maps, SphereMaps)
            layout, sphere = maps.layout, Band.whole(maps.layout.nside)
            noise = maps.required_noise.alm[mode] if self.subtract_noise else None
            out = moments_of_alm(
                maps.alm[mode], noise, scales, layout.lmax, sphere, exact=layout.exact
            )
        return {"moments.second": out.second, "moments.third": out.third}
