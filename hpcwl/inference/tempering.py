"""The power that keeps a learnt likelihood from claiming more than it knows.

Errors in its dependence on the parameters look like information. For a true likelihood, the
variance of the score at the truth equals the mean curvature. Their ratio on unseen mocks is the
magnitude adjustment that is usual for composite likelihoods.
"""

from collections.abc import Callable

import numpy as np

from hpcwl.arrays import Floats
from hpcwl.inference.preparation import Integers

_STEP = 0.02  # Of each parameter's scatter over the suite.


def tempering_power(
    log_density: Callable[[Floats], Floats], truths: Floats, scatter: Floats, skies: Integers
) -> float:
    """At most 1, from the log density (n,) of n unseen mocks, each at its row of parameters.

    Only the excess beyond one standard error counts, so noise seldom widens a sound likelihood.
    """
    _, sky, counts = np.unique(skies, return_inverse=True, return_counts=True)
    if len(counts) < 2:
        return 1.0
    steps = _STEP * np.diag(scatter)

    def slope(at: Floats) -> Floats:
        change = [log_density(at + step) - log_density(at - step) for step in steps]
        return np.transpose(change) / (2 * _STEP)

    scores = slope(truths)
    bend = np.array([slope(truths - step) - slope(truths + step) for step in steps]).mean(1)
    curvatures, axes = np.linalg.eigh(bend / (2 * _STEP))
    # The suite's own width is a curvature of 1, so directions that are unconstrained count little.
    precisions = 1 + np.maximum(curvatures, 0)
    ratios = np.square(scores @ axes) @ (1 / precisions) / max(np.sum(1 - 1 / precisions), 1)
    by_sky = np.bincount(sky, ratios - ratios.mean())
    error = np.sqrt(by_sky @ by_sky * len(counts) / (len(counts) - 1)) / len(ratios)
    return float(1 / max(ratios.mean() - error, 1))
