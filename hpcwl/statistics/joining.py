"""Maps that join several redshift bins: Cheng et al. (2024), eq. 8."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from hpcwl.arrays import Singles

Bins = tuple[int, ...]
_MOST_JOINED_BINS = 10


def subsets(combine: str | None, bins: int) -> list[Bins]:
    """The sets of bins that each make a map, smallest first."""
    if combine == "adjacent":
        return [tuple(range(a, a + n)) for n in range(1, bins + 1) for a in range(bins + 1 - n)]
    if combine == "joint" and bins > _MOST_JOINED_BINS:
        raise ValueError(f'{bins} bins have {2**bins - 1} joint maps. Use combine = "adjacent".')
    most = {"cross": 2, "joint": bins}.get(str(combine), 1)
    return [own for size in range(most) for own in combinations(range(bins), size + 1)]


def joined(maps: Singles, sets: list[Bins], densities: Sequence[float]) -> Singles:
    """The density-weighted mean of each of `subsets`, for maps (bins, ...)."""
    out = np.empty((len(sets), *maps.shape[1:]), np.float32)
    out[: len(maps)] = maps
    for target, bins in zip(out[len(maps) :], sets[len(maps) :], strict=True):
        # Each mean adds one bin to a smaller one that is already made.
        share = densities[bins[-1]] / sum(densities[b] for b in bins)
        np.multiply(out[sets.index(bins[:-1])], np.float32(1 - share), out=target)
        target += np.float32(share) * out[bins[-1]]
    return out
