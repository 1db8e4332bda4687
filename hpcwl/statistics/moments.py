"""Second and third moments of top-hat smoothed maps: Gatti et al. (2023), eqs. 5 to 8."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations_with_replacement
from typing import Annotated, Self

import ducc0
import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field
from scipy.special import j1, legendre_p_all

from hpcwl.arrays import Floats, Singles
from hpcwl.maps import harmonics
from hpcwl.maps.base import Layout, MassMaps, Mode, checked_maps
from hpcwl.maps.flat import FlatLayout, FlatMaps, convolved
from hpcwl.maps.healpix import nside_of
from hpcwl.maps.sphere import SphereLayout, SphereMaps
from hpcwl.options import Distinct
from hpcwl.statistics.base import Entry, Label, Statistic, numbered
from hpcwl.statistics.triples import sphere_triples, triples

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
    layout = SphereLayout(
        nside=nside, lmax=lmax, pixels=np.arange(12 * nside**2), densities=(), exact=exact
    )
    alm = [
        harmonics.analyse_scalar(x / u, lmax, layout.band)
        for x, u in zip(values, unit, strict=True)
    ]
    out = sphere_moments(
        SphereMaps(layout=layout, alm={"E": np.stack(alm)}), None, "E", scales_arcmin
    )
    return MomentValues(
        np.einsum("abs,a,b->abs", out.second, unit, unit),
        np.einsum("abcs,a,b,c->abcs", out.third, unit, unit, unit),
    )


def sphere_moments(
    maps: SphereMaps, noise: SphereMaps | None, mode: Mode, scales_arcmin: Sequence[float]
) -> MomentValues:
    """Full-sky moments, less the three <kappa N N> terms if `noise` is given."""
    lmax = maps.layout.lmax
    windows = np.array([top_hat(float(scale), lmax) for scale in scales_arcmin])
    power = harmonics.summed_power(maps.alm[mode], lmax)
    second = np.einsum("abl,sl->abs", power, windows**2) / (4 * np.pi)
    radii = np.radians(np.array(scales_arcmin) / 60)
    return MomentValues(second, sphere_triples(maps, noise, mode, windows, radii))


def flat_moments(
    maps: FlatMaps, noise: FlatMaps | None, mode: Mode, scales_arcmin: Sequence[float]
) -> MomentValues:
    """As `sphere_moments`, with sums over whole periodic fields divided by the observed area."""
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
            third[..., index] += triples(smoothed, weights, bins)
    return MomentValues(second, third)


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


def smoothed(maps: MassMaps, mode: Mode, radius_arcmin: float) -> Singles:
    """(bins, observed pixels) under a top hat."""
    if isinstance(maps, SphereMaps):
        window = top_hat(radius_arcmin, maps.layout.lmax)
        alm = harmonics.filtered(maps.alm[mode], window)
        return np.stack([maps.layout.on_footprint(one) for one in alm])
    assert isinstance(maps, FlatMaps)
    parts = []
    for field, grid, mask in zip(maps.fields, maps.layout.grids, maps.layout.masks, strict=True):
        both = convolved(field, flat_top_hat(radius_arcmin, *grid.multipoles()))[:, mask]
        parts.append(both.real if mode == "E" else both.imag)
    return np.ascontiguousarray(np.hstack(parts))


class Moments(Statistic):
    """Second and third moments of all combinations of bins."""

    scales_arcmin: Distinct[Annotated[float, Field(gt=0, le=_LARGEST_ARCMIN)]] | None = None
    """Radii of the top hats; by default eight from 8.2 to 221, or 2 to 16 pixels on flat fields."""
    subtract_noise: bool | None = None
    """Subtract the three <kappa N N> terms from third moments; by default on the sphere."""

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
        for name, order in ("second", 2), ("third", 3):
            for bins in combinations_with_replacement(range(layout.bins), order):
                positive = bins == (bins[0], bins[0])
                for index, scale in enumerate(self.scales_arcmin or ()):
                    label = Label(name, mode, numbered(*bins), (scale,), "arcmin", None, positive)
                    yield label, (*bins, index)

    def measure(self, maps: MassMaps, mode: Mode) -> dict[str, Floats]:
        measure: Callable[..., MomentValues] = (
            flat_moments if isinstance(maps, FlatMaps) else sphere_moments
        )
        noise = maps.required_noise if self.subtract_noise else None
        out = measure(maps, noise, mode, self.scales_arcmin)
        return {"second": out.second, "third": out.third}
