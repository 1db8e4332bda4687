"""Pseudo power spectra: those of the masked maps, with no correction for mask or noise."""

from collections.abc import Iterator
from itertools import combinations_with_replacement, pairwise
from typing import Self

import numpy as np
from pydantic import Field

from hpcwl.arrays import Floats, Ints
from hpcwl.maps.base import Layout, MassMaps, Mode
from hpcwl.maps.flat import FlatLayout
from hpcwl.statistics.base import Entry, Label, Statistic, numbered


class Power(Statistic):
    """Pseudo-C_l of all pairs of bins, averaged over the modes in bands of multipole."""

    bands: int | None = Field(None, ge=1, le=10_000)
    """The number of bands, evenly spaced in log l; by default 12, or up to 8 on flat fields."""
    lmin: int | None = Field(None, ge=2)
    """The lowest multipole; by default 8, or 300 on flat fields that hold it."""
    lmax: int | None = None
    """The highest multipole; by default that of the maps, or 3500 on such fields."""

    def suited_to(self, layout: Layout) -> Self:
        highest = layout.highest_multipole
        if not isinstance(layout, FlatLayout):
            return self._with_defaults(bands=12, lmin=8, lmax=highest)._within(highest)
        # The paper's range, moved as far as a much smaller or coarser map needs.
        lowest = round(4 * highest / max(map(max, layout.patch_shapes)))
        lmax = highest if 4 * lowest > 3500 else min(3500, highest)
        ranged = self._with_defaults(lmin=max(min(300, lmax // 8), lowest, 2), lmax=lmax)
        for bands in [self.bands] if self.bands else range(8, 0, -1):
            suited = ranged._with_defaults(bands=bands)._within(highest)
            filled = np.concatenate([band for _, band, _ in layout.band_modes(suited.edges())])
            if len(np.unique(filled)) == bands:
                return suited
        raise ValueError("a band holds no mode of these fields. Raise lmin, or use fewer bands.")

    def _within(self, highest: int) -> Self:
        bands, lmin, lmax = self._range()
        if not lmin + bands - 1 <= lmax <= highest:
            raise ValueError(
                f"{bands} bands from l = {lmin} to {lmax} do not fit in maps that end at "
                f"l = {highest}. Use fewer bands, or multipoles that the maps hold."
            )
        return self

    def entries(self, layout: Layout, mode: Mode) -> Iterator[Entry]:
        for a, b in combinations_with_replacement(range(layout.bins), 2):
            for band, (low, end) in enumerate(pairwise(self.edges().tolist())):
                label = Label("cl", mode, numbered(a, b), (low, end - 1), "ell", None, a == b)
                yield label, (a, b, band)

    def measure(self, maps: MassMaps, mode: Mode) -> dict[str, Floats]:
        return {"cl": maps.band_powers(mode, self.edges())}

    def _range(self) -> tuple[int, int, int]:
        return self.bands or 0, self.lmin or 0, self.lmax or 0

    def edges(self) -> Ints:
        """Each band's first multipole, and one past the last band."""
        bands, lmin, lmax = self._range()
        edges = np.rint(np.geomspace(lmin, lmax + 1, bands + 1)).astype(np.int64)
        return np.maximum(edges, lmin + np.arange(bands + 1))  # No band is narrower than 1.
