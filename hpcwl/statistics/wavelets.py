"""Wavelet statistics of mass maps, averaged over patches.

Options left out take the values of Gatti et al. (2023) on the sphere and of Cheng et al. (2024)
on flat fields.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import combinations, combinations_with_replacement, product
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt

from hpcwl import wavelets
from hpcwl.arrays import Floats, Singles
from hpcwl.maps.base import Layout, MassMaps, Mode
from hpcwl.maps.flat import FlatLayout
from hpcwl.maps.sphere import SphereMaps
from hpcwl.options import Distinct
from hpcwl.statistics.base import Entry, Label, Statistic, numbered

_MOST_JOINED_BINS = 10


class WaveletStatistic(Statistic):
    """The options that the wavelet statistics share."""

    scales: Distinct[NonNegativeInt] | None = None
    """Dyadic scales j, 0 the finest; by default all that a patch holds, or 2-4 on flat fields.
    Flat maps of under 64 pixels a side take the three largest that fit."""
    orientations: int | None = Field(None, ge=2, le=32)
    """Orientations L in half a turn; by default 3, or 4 on flat fields."""
    wavelet: Literal["bump", "morlet"] | None = None
    """The family of filters; by default bump, or Morlet on flat fields."""

    def suited_to(self, layout: Layout) -> Self:
        smallest = min(layout.patch_shapes, key=min)
        largest = wavelets.largest_scale(smallest)
        if isinstance(layout, FlatLayout):
            suited = self._with_defaults(
                scales=range(max(largest, 0) + 1)[:5][-3:], orientations=4, wavelet="morlet"
            )
        else:
            suited = self._with_defaults(scales=range(largest + 1), orientations=3, wavelet="bump")
        scales = tuple(sorted(suited.scales or ()))
        if scales[-1] > largest:
            raise ValueError(
                f"scale {scales[-1]} is too large for a patch of {smallest[0]} x {smallest[1]} "
                f"pixels. Use scales up to {largest}, or smaller pixels."
            )
        return suited.model_copy(update={"scales": scales})

    def _indexed_scales(self) -> list[tuple[int, int]]:
        return list(enumerate(self.scales or ()))


class PhaseHarmonics(WaveletStatistic):
    """S11, S00, S01 and C01 of all pairs of bins. The modulus is on the first bin and scale."""

    subtract_noise: bool | None = None
    """Subtract from S01 and C01 the term with noise under the modulus; by default on the sphere."""

    @property
    def needs_noise(self) -> bool:
        return bool(self.subtract_noise)

    def suited_to(self, layout: Layout) -> Self:
        # The term undoes source clustering, which flat mocks do not have.
        clustered = not isinstance(layout, FlatLayout)
        return super().suited_to(layout)._with_defaults(subtract_noise=clustered)

    def entries(self, layout: Layout, mode: Mode) -> Iterator[Entry]:
        unordered = list(combinations_with_replacement(range(layout.bins), 2))
        ordered = list(product(range(layout.bins), repeat=2))
        scales = self._indexed_scales()
        for name, pairs in ("wph.s11", unordered), ("wph.s00", unordered), ("wph.s01", ordered):
            for (a, b), (index, j) in product(pairs, scales):
                positive = a == b and name != "wph.s01"
                yield Label(name, mode, numbered(a, b), (j,), "j", None, positive), (a, b, index)
        for pair, ((i1, j1), (i2, j2)), offset in product(ordered, combinations(scales, 2), (0, 1)):
            label = Label("wph.c01", mode, numbered(*pair), (j1, j2), "j", offset)
            yield label, (*pair, i1, i2, offset)

    def measure(self, maps: MassMaps, mode: Mode) -> dict[str, Floats]:
        groups = _prepared(wavelets.PhaseHarmonics, self, maps.layout)
        noise = maps.required_noise.patches(mode) if self.subtract_noise else [None] * len(groups)
        outs = [
            transform(data.swapaxes(0, 1), weight, None if apart is None else apart.swapaxes(0, 1))
            for (transform, weight), data, apart in zip(
                groups, maps.patches(mode), noise, strict=True
            )
        ]
        blocks = "s11", "s00", "s01", "c01"
        return {f"wph.{block}": _over_patches(outs, block, maps.layout, axis=0) for block in blocks}


class Scattering(WaveletStatistic):
    """Scattering coefficients of each bin, and of maps that combine bins."""

    combine: Literal["cross", "joint", "none"] | None = None
    """Products of two bins' a_lm (the sphere's default), or density-weighted means of any bins."""
    equal_scales: bool | None = None
    """Keep j2 = j1 in the second layer; by default on the sphere."""
    offsets: bool | None = None
    """Keep each angle between the two layers' orientations apart; by default on the sphere."""
    power: bool | None = None
    """Also the wavelet power of the maps of one or two bins; by default on flat fields."""

    def suited_to(self, layout: Layout) -> Self:
        flat = isinstance(layout, FlatLayout)
        suited = (
            super()
            .suited_to(layout)
            ._with_defaults(
                combine="joint" if flat else "cross",
                equal_scales=not flat,
                offsets=not flat,
                power=flat,
            )
        )
        if flat and suited.combine == "cross":
            raise ValueError('cross-maps are defined on the sphere only. Use combine = "joint".')
        if suited.combine == "joint" and layout.bins > _MOST_JOINED_BINS:
            raise ValueError(
                f'{layout.bins} bins have {2**layout.bins - 1} joint maps. Use combine = "none".'
            )
        return suited

    def entries(self, layout: Layout, mode: Mode) -> Iterator[Entry]:
        fields, scales = list(enumerate(self._subsets(layout))), self._indexed_scales()
        label = partial(Label, mode=mode, unit="j", positive=True)
        for (field, bins), (index, j) in product(fields, scales):
            yield label("scattering.s1", bins=numbered(*bins), scales=(j,)), (field, index)
        pairs = (combinations_with_replacement if self.equal_scales else combinations)(scales, 2)
        offsets = range(self.orientations or 0) if self.offsets else [None]
        for (field, bins), ((i1, j1), (i2, j2)), offset in product(fields, pairs, offsets):
            s2 = label("scattering.s2", bins=numbered(*bins), scales=(j1, j2), offset=offset)
            yield s2, (field, i1, i2, offset or 0)
        for (field, bins), (index, j) in product(fields, scales):
            if self.power and len(bins) <= 2:  # These hold all the Gaussian information.
                yield label("scattering.power", bins=numbered(*bins), scales=(j,)), (field, index)

    def measure(self, maps: MassMaps, mode: Mode) -> dict[str, Floats]:
        groups = _prepared(wavelets.Scattering, self, maps.layout)
        outs = [
            transform(self._with_combined(patches, maps, mode), weight)
            for (transform, weight), patches in zip(groups, maps.patches(mode), strict=True)
        ]
        s1, s2, power = (_over_patches(outs, n, maps.layout, axis=1) for n in ("s1", "s2", "power"))
        first = np.arange(s1.shape[-1])
        s2 = s2[..., first, (first + first[:, None]) % len(first)].mean(-1)
        return {
            "scattering.s1": s1.mean(-1),
            "scattering.s2": s2 if self.offsets else s2.mean(-1, keepdims=True),
            "scattering.power": power.mean(-1),
        }

    def _subsets(self, layout: Layout) -> list[tuple[int, ...]]:
        most = {"cross": 2, "joint": layout.bins}.get(str(self.combine), 1)
        return [s for size in range(most) for s in combinations(range(layout.bins), size + 1)]

    def _with_combined(self, patches: Singles, maps: MassMaps, mode: Mode) -> Singles:
        subsets = self._subsets(maps.layout)
        out = np.empty((len(subsets), *patches.shape[1:]), np.float32)
        out[: len(patches)] = patches
        for target, bins in list(zip(out, subsets, strict=True))[len(patches) :]:
            if isinstance(maps, SphereMaps) and self.combine == "cross":
                a, b = maps.alm[mode][list(bins)]
                target[:] = maps.layout.patches(maps.layout.on_rings(a * b))
            else:
                # Each mean adds one bin to a smaller one that is already made.
                share = maps.layout.densities[bins[-1]] / sum(
                    maps.layout.densities[b] for b in bins
                )
                np.multiply(out[subsets.index(bins[:-1])], np.float32(1 - share), out=target)
                target += np.float32(share) * out[bins[-1]]
        return out


@lru_cache(maxsize=4)
def _prepared(kind: type, options: WaveletStatistic, layout: Layout) -> list[tuple[Any, Any]]:
    """A transform and its weights for each group of patches, set up once for all mocks."""
    settings = options.model_dump(include={"scales", "orientations", "wavelet", "equal_scales"})
    transforms = {
        shape: kind(shape, exact=layout.exact, pooled=True, **settings)
        for shape in layout.patch_shapes
    }
    return [
        (transforms[shape], transforms[shape].prepare(weights))
        for shape, weights in zip(layout.patch_shapes, layout.patch_weights, strict=True)
    ]


@lru_cache(maxsize=4)
def _areas(layout: Layout) -> Floats:
    return np.concatenate([weights.sum((1, 2), np.float64) for weights in layout.patch_weights])


def _over_patches(outs: Sequence[Any], block: str, layout: Layout, *, axis: int) -> Floats:
    values = np.concatenate([getattr(out, block) for out in outs], axis)
    return np.average(values, axis, _areas(layout))
