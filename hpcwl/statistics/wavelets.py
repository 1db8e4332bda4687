"""Wavelet statistics of mass maps, averaged over patches: Gatti et al. (2023), eqs. 14 to 21."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import combinations, combinations_with_replacement, product
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt

from hpcwl import wavelets
from hpcwl.arrays import Floats
from hpcwl.maps.sphere import Mode, SphereLayout, SphereMaps
from hpcwl.options import Distinct
from hpcwl.statistics.base import Entry, Label, Statistic, numbered


class WaveletStatistic(Statistic):
    """The options that the wavelet statistics share."""

    scales: Distinct[NonNegativeInt] | None = None
    """Dyadic scales j, 0 being the finest; by default all that a patch holds."""
    orientations: int = Field(3, ge=2, le=32)
    """Orientations L in half a turn."""
    wavelet: Literal["bump", "morlet"] = "bump"
    """The family of filters."""

    def suited_to(self, layout: SphereLayout) -> Self:
        largest = wavelets.largest_scale(layout.patch_shape)
        scales = tuple(sorted(self.scales or range(largest + 1)))
        if scales[-1] > largest:
            raise ValueError(
                f"scale {scales[-1]} is too large for patches of {layout.patch_shape[0]} pixels. "
                f"Use scales up to {largest}, or raise maps.nside."
            )
        return self.model_copy(update={"scales": scales})

    def _indexed_scales(self) -> list[tuple[int, int]]:
        return list(enumerate(self.scales or ()))


class PhaseHarmonics(WaveletStatistic):
    """S11, S00, S01 and C01 of all pairs of bins. The modulus is on the first bin and scale."""

    subtract_noise: bool = True
    """Subtract from S01 and C01 the term with a noise map under the modulus."""

    @property
    def needs_noise(self) -> bool:
        return self.subtract_noise

    def entries(self, layout: SphereLayout, mode: Mode) -> Iterator[Entry]:
        unordered = list(combinations_with_replacement(range(layout.bins), 2))
        ordered = list(product(range(layout.bins), repeat=2))
        scales = self._indexed_scales()
        for name, pairs in ("wph.s11", unordered), ("wph.s00", unordered), ("wph.s01", ordered):
            for pair, (index, j) in product(pairs, scales):
                yield Label(name, mode, numbered(*pair), (j,), "j"), (*pair, index)
        for pair, ((i1, j1), (i2, j2)), offset in product(ordered, combinations(scales, 2), (0, 1)):
            label = Label("wph.c01", mode, numbered(*pair), (j1, j2), "j", offset)
            yield label, (*pair, i1, i2, offset)

    def measure(self, maps: SphereMaps, mode: Mode) -> dict[str, Floats]:
        transform, weight = _prepared(wavelets.PhaseHarmonics, self, maps.layout)
        noise = maps.required_noise.patches(mode).swapaxes(0, 1) if self.subtract_noise else None
        out = transform(maps.patches(mode).swapaxes(0, 1), weight, noise=noise)
        return {
            f"wph.{block}": _over_patches(getattr(out, block), maps.layout, axis=0)
            for block in ("s11", "s00", "s01", "c01")
        }


class Scattering(WaveletStatistic):
    """ST1 and ST2 of each bin, and of the cross-map of each pair of bins."""

    cross_maps: bool = True
    """Also measure the maps of eq. 21, whose a_lm are products of two bins'."""

    def entries(self, layout: SphereLayout, mode: Mode) -> Iterator[Entry]:
        fields = list(enumerate([*((b,) for b in range(layout.bins)), *self._pairs(layout)]))
        scales = self._indexed_scales()
        for (field, bins), (index, j) in product(fields, scales):
            yield Label("scattering.s1", mode, numbered(*bins), (j,), "j"), (field, index)
        for (field, bins), ((i1, j1), (i2, j2)), offset in product(
            fields, combinations_with_replacement(scales, 2), range(self.orientations)
        ):
            label = Label("scattering.s2", mode, numbered(*bins), (j1, j2), "j", offset)
            yield label, (field, i1, i2, offset)

    def measure(self, maps: SphereMaps, mode: Mode) -> dict[str, Floats]:
        layout, alm, patches = maps.layout, maps.alm[mode], maps.patches(mode)
        if pairs := self._pairs(layout):
            crossed = layout.patches(np.stack([alm[a] * alm[b] for a, b in pairs]))
            patches = np.concatenate([patches, crossed])
        transform, weight = _prepared(wavelets.Scattering, self, layout)
        out = transform(patches, weight)
        first = np.arange(self.orientations)
        by_offset = _over_patches(out.s2, layout, axis=1)[
            ..., first, (first + first[:, None]) % self.orientations
        ]
        return {
            "scattering.s1": _over_patches(out.s1, layout, axis=1).mean(-1),
            "scattering.s2": by_offset.mean(-1),
        }

    def _pairs(self, layout: SphereLayout) -> list[tuple[int, ...]]:
        return list(combinations(range(layout.bins), 2)) if self.cross_maps else []


@lru_cache(maxsize=4)
def _prepared(kind: type, options: WaveletStatistic, layout: SphereLayout) -> tuple[Any, Any]:
    """A transform and its patch weights, set up once for all mocks."""
    transform = kind(
        layout.patch_shape,
        scales=options.scales,
        orientations=options.orientations,
        wavelet=options.wavelet,
        exact=layout.exact,
    )
    return transform, transform.prepare(layout.tiling.weight)


def _over_patches(values: Floats, layout: SphereLayout, *, axis: int) -> Floats:
    return np.average(values, axis, layout.tiling.areas)
