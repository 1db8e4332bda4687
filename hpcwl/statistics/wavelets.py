"""Wavelet statistics of mass maps, averaged over patches.

Filters default to those of Gatti et al. (2023) on the sphere, and of Cheng et al. (2024) on flat
fields.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial, reduce
from itertools import combinations, combinations_with_replacement, pairwise, product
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
from hpcwl.statistics.joining import joined, subsets


class WaveletStatistic(Statistic):
    """The options that the wavelet statistics share."""

    scales: Distinct[NonNegativeInt] | None = None
    """Dyadic scales j, 0 the finest; by default all that a patch holds, or 2-4 on flat fields.
    Flat maps of under 64 pixels a side take the three largest that fit."""
    per_octave: int | None = Field(None, ge=1, le=8)
    """Steps from each of those scales to the next; by default 1."""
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

    @property
    def octaves(self) -> list[float]:
        """The j of every filter."""
        scales, steps = self.scales or (), self.per_octave or 1
        between = (a + (b - a) * n / steps for a, b in pairwise(scales) for n in range(steps))
        return [*between, *scales[-1:]]

    def _indexed_scales(self) -> list[tuple[int, float]]:
        return [(index, round(j, 3)) for index, j in enumerate(self.octaves)]


class PhaseHarmonics(WaveletStatistic):
    """S11, S00, S01 and C01 of all pairs of bins. The modulus is on the first bin and scale."""

    subtract_noise: bool | None = None
    """Subtract from S01 and C01 the term with noise under the modulus; by default on the sphere."""

    def suited_to(self, layout: Layout) -> Self:
        # The term undoes source clustering, which flat mocks do not have.
        clustered = not isinstance(layout, FlatLayout)
        return super().suited_to(layout)._with_defaults(subtract_noise=clustered)

    def entries(self, layout: Layout, mode: Mode) -> Iterator[Entry]:
        unordered = list(combinations_with_replacement(range(layout.bins), 2))
        ordered = list(product(range(layout.bins), repeat=2))
        scales = self._indexed_scales()
        for name, pairs in ("s11", unordered), ("s00", unordered), ("s01", ordered):
            for (a, b), (index, j) in product(pairs, scales):
                positive = a == b and name != "s01"
                yield Label(name, mode, numbered(a, b), (j,), "j", None, positive), (a, b, index)
        for pair, ((i1, j1), (i2, j2)), offset in product(ordered, combinations(scales, 2), (0, 1)):
            label = Label("c01", mode, numbered(*pair), (j1, j2), "j", offset)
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
        return {block: _over_patches(outs, block, maps.layout, axis=0) for block in blocks}


class Scattering(WaveletStatistic):
    """Scattering coefficients of each bin, and of maps that combine bins."""

    combine: Literal["adjacent", "joint", "cross", "none"] | None = None
    """Density-weighted means of each run of adjacent bins (the sphere's default) or of any bins
    (that of flat fields), or the DES paper's products of two bins' a_lm."""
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
                combine="joint" if flat else "adjacent",
                equal_scales=not flat,
                offsets=not flat,
                power=flat,
            )
        )
        if flat and suited.combine == "cross":
            raise ValueError('cross-maps are defined on the sphere only. Use combine = "joint".')
        subsets(suited.combine, layout.bins)
        return suited

    def entries(self, layout: Layout, mode: Mode) -> Iterator[Entry]:
        fields, scales = list(enumerate(subsets(self.combine, layout.bins))), self._indexed_scales()
        label = partial(Label, mode=mode, unit="j", positive=True)
        for (field, bins), (index, j) in product(fields, scales):
            yield label("s1", bins=numbered(*bins), scales=(j,)), (field, index)
        pairs = (combinations_with_replacement if self.equal_scales else combinations)(scales, 2)
        offsets = range(self.orientations or 0) if self.offsets else [None]
        for (field, bins), ((i1, j1), (i2, j2)), offset in product(fields, pairs, offsets):
            s2 = label("s2", bins=numbered(*bins), scales=(j1, j2), offset=offset)
            yield s2, (field, i1, i2, offset or 0)
        for (field, bins), (index, j) in product(fields, scales):
            if self.power and len(bins) <= 2:  # These hold all the Gaussian information.
                yield label("power", bins=numbered(*bins), scales=(j,)), (field, index)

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
            "s1": s1.mean(-1),
            "s2": s2 if self.offsets else s2.mean(-1, keepdims=True),
            "power": power.mean(-1),
        }

    def _with_combined(self, patches: Singles, maps: MassMaps, mode: Mode) -> Singles:
        sets = subsets(self.combine, maps.layout.bins)
        if self.combine != "cross":
            return joined(patches, sets, maps.layout.densities)
        assert isinstance(maps, SphereMaps)
        layout, alm = maps.layout, maps.alm[mode]
        cross = (layout.patches(layout.on_rings(alm[a] * alm[b])) for a, b in sets[len(alm) :])
        return np.stack([*patches, *cross])


class ScatteringSpectra(WaveletStatistic):
    """Correlations of wavelet moduli across scales and bins, over the wavelet powers.
    They are averaged over all orientations, and C11 over the order of its two bins."""

    def entries(self, layout: Layout, mode: Mode) -> Iterator[Entry]:
        for block, pairs, layers in (
            ("c01", product(range(layout.bins), repeat=2), 2),
            ("c11", combinations_with_replacement(range(layout.bins), 2), 3),
        ):
            sets = combinations_with_replacement(self._indexed_scales(), layers)
            for pair, scales in product(pairs, sets):
                indices, octaves = zip(*scales, strict=True)
                yield Label(block, mode, numbered(*pair), octaves, "j"), (*pair, *indices)

    def measure(self, maps: MassMaps, mode: Mode) -> dict[str, Floats]:
        groups = _prepared(wavelets.ScatteringSpectra, self, maps.layout, isotropic=True)
        outs = [
            transform(patches.swapaxes(0, 1), weight)
            for (transform, weight), patches in zip(groups, maps.patches(mode), strict=True)
        ]
        power, c01, c11 = (
            _over_patches(outs, n, maps.layout, axis=0) for n in ("power", "c01", "c11")
        )
        rms = np.sqrt(power.mean(-1))
        gain = np.einsum("aj,bk->abjk", *[1 / np.where(rms > 0, rms, np.inf)] * 2)
        c11 = c11.mean((-3, -2, -1)) * gain[..., None]
        return {"c01": c01.mean((-2, -1)) * gain, "c11": (c11 + c11.swapaxes(0, 1)) / 2}


@lru_cache(maxsize=32)
def _prepared(
    kind: type, options: WaveletStatistic, layout: Layout, **settings: Any
) -> list[tuple[Any, Any]]:
    """A transform and its weights for each group of patches, set up once for all mocks."""
    settings |= options.model_dump(include={"orientations", "wavelet", "equal_scales"})
    transforms = {
        shape: kind(shape, options.octaves, exact=layout.exact, pooled=True, **settings)
        for shape in layout.patch_shapes
    }
    return [
        (transforms[shape], transforms[shape].prepare(weights))
        for shape, weights in zip(layout.patch_shapes, layout.patch_weights, strict=True)
    ]


@lru_cache(maxsize=4)
def _shares(layout: Layout) -> list[Floats]:
    """Of the area, for each group's patches."""
    areas = [weights.sum((1, 2), np.float64) for weights in layout.patch_weights]
    return [own / np.concatenate(areas).sum() for own in areas]


def _over_patches(outs: Sequence[Any], block: str, layout: Layout, *, axis: int) -> Floats:
    parts = (
        np.einsum("...p,p->...", np.moveaxis(getattr(out, block), axis, -1), shares)
        for out, shares in zip(outs, _shares(layout), strict=True)
    )
    return reduce(np.add, parts)
