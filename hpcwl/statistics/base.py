"""What a statistic is, and how several make up a labelled data vector."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, Self

import numpy as np

from hpcwl.arrays import Floats
from hpcwl.maps.base import Layout, MassMaps, Mode
from hpcwl.options import Distinct, Options


@dataclass(frozen=True)
class Label:
    """What one entry of a data vector measures. Cuts select on these fields."""

    name: str  # The block, such as "s01". A vector puts its statistic's name first: "wph.s01".
    mode: Mode
    bins: tuple[int, ...]  # Counted from 1.
    scales: tuple[float, ...]
    unit: str  # Of the scales: "arcmin", "j" or "ell".
    offset: int | None = None  # Between two orientations.
    positive: bool = False  # Whether it is so by construction; emulators then work with ratios.
    threshold: float | None = None

    def __str__(self) -> str:
        bins = "-".join(map(str, self.bins))
        scales = "-".join(f"{scale:g}" for scale in self.scales)
        offset = "" if self.offset is None else f" offset={self.offset}"
        level = "" if self.threshold is None else f" threshold={self.threshold:g}"
        return f"{self.name} {self.mode} bins={bins} {self.unit}={scales}{offset}{level}"


Entry = tuple[Label, tuple[int, ...]]
"""A label, and where its value stands in the array that `measure` returns under its name."""


class Statistic(Options):
    """A summary of mass maps. Its fields are its deck options."""

    kind: str | None = None
    """In a table with a name of its own: which statistic it is, built in or a plug-in."""
    modes: Distinct[Mode] = ("E",)
    """The convergence modes to measure."""

    @property
    def needs_noise(self) -> bool:
        """Whether the maps must come with an independent noise map, for its `subtract_noise`."""
        return bool(getattr(self, "subtract_noise", False))

    def suited_to(self, layout: Layout) -> Self:
        """With the defaults that depend on the maps filled in; ValueError if it cannot fit them."""
        return self

    def _with_defaults(self, **defaults: Any) -> Self:
        unset = {key: value for key, value in defaults.items() if getattr(self, key) is None}
        return self.model_copy(update=unset)

    @abstractmethod
    def entries(self, layout: Layout, mode: Mode) -> Iterator[Entry]:
        """The distinct entries, with those of one name together."""

    @abstractmethod
    def measure(self, maps: MassMaps, mode: Mode) -> dict[str, Floats]:
        """An array of values for each name that the labels use."""


def numbered(*bin_indices: int) -> tuple[int, ...]:
    """Bin numbers as users count them."""
    return tuple(index + 1 for index in bin_indices)


class DataVector:
    """Measures several statistics into one vector, in the order of `labels`."""

    def __init__(self, statistics: Mapping[str, Statistic], layout: Layout) -> None:
        self.labels: list[Label] = []
        self.needs_noise = False
        self._parts = []
        for name, given in statistics.items():
            statistic = given.suited_to(layout)
            self.needs_noise |= statistic.needs_noise
            for mode in statistic.modes:
                entries = list(statistic.entries(layout, mode))
                self.labels += [replace(own, name=f"{name}.{own.name}") for own, _ in entries]
                blocks = [
                    (block, tuple(np.array([index for _, index in own]).T))
                    for block, own in groupby(entries, lambda entry: entry[0].name)
                ]
                self._parts.append((statistic, mode, blocks))
        if repeated := [text for text, n in Counter(map(str, self.labels)).items() if n > 1]:
            raise ValueError(f'several entries are labelled "{repeated[0]}". Make them differ.')
        self.modes = tuple(dict.fromkeys(mode for _, mode, _ in self._parts))

    def measure(self, maps: MassMaps) -> Floats:
        values = []
        for statistic, mode, blocks in self._parts:
            arrays = statistic.measure(maps, mode)
            values += [arrays[name][index] for name, index in blocks]
        return np.concatenate(values)
