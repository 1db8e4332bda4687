"""p-values from the distribution of a distance among mocks."""

import numpy as np

from hpcwl.arrays import Floats, Ints

FEWEST_MOCKS = 24
_TAIL_SHARE, _FEWEST_IN_TAIL = 0.1, 8


def p_value(distance: float, of_mocks: Floats, skies: Ints) -> float:
    """The chance that a mock lies at least this far.

    Counting cannot go below one over the number of mocks, so the furthest tenth gives an
    exponential tail. Its unknown length is marginalised, with each sky in the tail counting once.
    A distance is like the root of a chi-squared, whose true tail falls faster.
    """
    count = len(of_mocks)
    size = min(max(int(_TAIL_SHARE * count), _FEWEST_IN_TAIL), count - 1)
    order = np.argsort(-of_mocks)
    start = of_mocks[order[size]]
    if distance <= start:
        return (1 + np.count_nonzero(of_mocks >= distance)) / (count + 1)
    independent = len(np.unique(skies[order[:size]]))
    length = max(of_mocks[order[:size]].mean() - start, 1e-12)
    return float(
        (size + 1) / (count + 1) * (1 + (distance - start) / (independent * length)) ** -independent
    )


def p_of_largest(distances: Floats, of_mocks: Floats, skies: Ints) -> tuple[float, Floats]:
    """Of the most unusual of several distances (k,), given those of mocks (n, k).

    Also returns how far out each one is, in the mocks' standard deviations.
    """
    centre, scatter = of_mocks.mean(0), np.maximum(of_mocks.std(0), 1e-12)
    # Scaled as it would be if it were one of the mocks, an outlier could not stand out.
    count, standard = len(of_mocks), (of_mocks - centre) / scatter
    apart = standard * np.sqrt((count + 1) / np.maximum(count - 1 - standard**2, 1))
    found = (distances - centre) / scatter
    return p_value(float(found.max()), apart.max(1), skies), found
