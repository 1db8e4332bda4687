"""Pseudo power spectra: those of the masked maps, with no correction for mask or noise."""

from collections.abc import Iterator
from itertools import combinations_with_replacement
from typing import Self

import numba
import numpy as np
from pydantic import Field

from hpcwl.arrays import Alm, Floats, Ints
from hpcwl.maps.sphere import Mode, SphereLayout, SphereMaps
from hpcwl.statistics.base import Entry, Label, Statistic, numbered


@numba.njit(cache=True)
def summed_power(alm: Alm, lmax: int) -> Floats:
    """(2l + 1) C_l of every pair of fields, as (fields, fields, lmax + 1)."""
    power = np.zeros((len(alm), len(alm), lmax + 1))
    for a in range(len(alm)):
        for b in range(a + 1):
            start = 0
            for m in range(lmax + 1):
                first, second, total = alm[a, start:], alm[b, start:], power[a, b, m:]
                copies = 2.0 if m else 1.0
                for i in range(len(total)):
                    x, y = np.complex128(first[i]), np.complex128(second[i])
                    total[i] += copies * (x.real * y.real + x.imag * y.imag)
                start += len(total)
            for l in range(lmax + 1):
                power[b, a, l] = power[a, b, l]
    return power


class Power(Statistic):
    """Pseudo-C_l of all pairs of bins, averaged over the modes in bands of multipole."""

    bands: int = Field(12, ge=1, le=10_000)
    """The number of bands, evenly spaced in log l."""
    lmin: int = Field(8, ge=2)
    """The lowest multipole."""
    lmax: int = Field(0, ge=0)
    """The highest multipole; 0 stands for that of the maps."""

    def suited_to(self, layout: SphereLayout) -> Self:
        lmax = self.lmax or layout.lmax
        if not self.lmin + self.bands - 1 <= lmax <= layout.lmax:
            raise ValueError(
                f"{self.bands} bands from l = {self.lmin} to {lmax} do not fit in maps that end "
                f"at l = {layout.lmax}. Use fewer bands, or multipoles that the maps hold."
            )
        return self.model_copy(update={"lmax": lmax})

    def entries(self, layout: SphereLayout, mode: Mode) -> Iterator[Entry]:
        edges = self._edges().tolist()
        for pair in combinations_with_replacement(range(layout.bins), 2):
            for band in range(self.bands):
                ells = edges[band], edges[band + 1] - 1
                yield Label("power.cl", mode, numbered(*pair), ells, "ell"), (*pair, band)

    def measure(self, maps: SphereMaps, mode: Mode) -> dict[str, Floats]:
        edges = self._edges()
        power = summed_power(maps.alm[mode], maps.layout.lmax)[..., : edges[-1]]
        return {"power.cl": np.add.reduceat(power, edges[:-1], axis=-1) / np.diff(edges**2)}

    def _edges(self) -> Ints:
        edges = np.rint(np.geomspace(self.lmin, self.lmax + 1, self.bands + 1)).astype(np.int64)
        return np.maximum(edges, self.lmin + np.arange(self.bands + 1))  # No band is empty.
