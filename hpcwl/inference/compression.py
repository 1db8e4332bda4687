"""Compression of data vectors to one summary per parameter, in that parameter's units."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from hpcwl.arrays import Floats
from hpcwl.inference.layers import forward, load_layers, negative_slope, save_layers
from hpcwl.inference.precision import Precision
from hpcwl.inference.preparation import (
    Integers,
    Standardiser,
    Weights,
    finite,
    held_out_mocks,
    sky_folds,
    table,
)
from hpcwl.inference.ridge import Trend, fit_ridge, monomial_factors, monomials

_FOLDS = 10


def _straightened(inputs: Floats, targets: Floats, folds: Integers) -> Floats:
    """The inputs without the part of their mean that is not linear in the targets.

    A regression would treat that curvature as noise, and give up information to cancel it.
    The likelihood can learn it instead. Without a penalty, what follows is then MOPED.
    """
    terms = monomials(targets, monomial_factors(targets.shape[1]))
    curved = terms - terms.mean(axis=0) - targets @ np.linalg.lstsq(targets, terms, rcond=None)[0]
    return inputs - curved @ fit_ridge(terms, inputs, folds).slope


def _stacked_ridge(
    inputs: Floats, targets: Floats, groups: Integers, folds: Integers
) -> tuple[Floats, Floats]:
    """The slope (d, p) and intercept (p,) of a stack of one ridge regression per group."""
    members = [np.flatnonzero(groups == group) for group in np.unique(groups)]
    fits = [fit_ridge(inputs[:, entries], targets, folds) for entries in members]
    count = targets.shape[1]
    slopes = np.zeros((inputs.shape[1], len(fits) * count))
    for index, (entries, fit) in enumerate(zip(members, fits, strict=True)):
        slopes[entries, index * count : (index + 1) * count] = fit.slope
    intercepts = np.concatenate([fit.intercept for fit in fits])
    estimates = np.hstack([fit.out_of_fold for fit in fits])

    # The stack corrects each parameter's best single group, so that its penalty shrinks towards
    # that group. It sees every estimate of every parameter, as it must to break degeneracies.
    errors = [((fit.out_of_fold - targets) ** 2).sum(axis=0) for fit in fits]
    leaders = np.eye(len(intercepts))[:, np.argmin(errors, axis=0) * count + np.arange(count)]
    stack = fit_ridge(estimates, targets - estimates @ leaders, folds)
    mixing = leaders + stack.slope
    return slopes @ mixing, intercepts @ mixing + stack.intercept


def train_linear(
    vectors: ArrayLike,
    parameters: ArrayLike,
    skies: Integers,
    groups: Integers,
    rng: np.random.Generator,
) -> Weights:
    """Fit one linear map from vectors (n, D) to one summary for each of the parameters (n, p).

    `skies` (n,) gives each mock's sky and `groups` (D,) each entry's statistic. Every group has
    its own cross-validated penalties, so that a long noisy one cannot drown a short precise one.
    A summary is an estimate of its parameter only to first order.
    """
    data = table("vectors", vectors, len(skies))
    truths = table("parameters", parameters, len(skies))
    if np.shape(groups) != data.shape[1:]:
        raise ValueError(
            f"groups has shape {np.shape(groups)}; give one for each of {data.shape[1]} entries."
        )
    folds = sky_folds(skies, _FOLDS, rng)
    inputs, outputs = Standardiser.fit("vectors", data), Standardiser.fit_parameters(truths)
    targets = outputs(truths)
    slope, intercept = _stacked_ridge(
        _straightened(inputs(data), targets, folds),
        targets,
        np.asarray(groups)[inputs.varies],
        folds,
    )
    return inputs.save("input") | outputs.save("output") | {"slope": slope, "intercept": intercept}


def train_moped(
    vectors: ArrayLike, parameters: ArrayLike, skies: Integers, rng: np.random.Generator
) -> Weights:
    """MOPED (Heavens, Jimenez & Lahav 2000) about the mean of the parameters (n, p).

    Its derivatives are those of a polynomial through the mocks, and its covariance that of their
    residuals.
    """
    data = table("vectors", vectors, len(skies))
    truths = table("parameters", parameters, len(skies))
    inputs, outputs = Standardiser.fit("vectors", data), Standardiser.fit_parameters(truths)
    trend, residuals = Trend.fit(truths, inputs(data), skies, rng)
    spare = held_out_mocks(skies, rng)
    scores = Precision.fit(residuals[~spare], residuals[spare])(trend.gradient).T
    slope = scores @ np.linalg.pinv(trend.gradient @ scores)
    mapping = {"slope": slope, "intercept": -trend.intercept @ slope}
    return inputs.save("input") | outputs.save("output") | mapping


def train_neural(
    vectors: ArrayLike,
    target: ArrayLike,
    skies: Integers,
    rng: np.random.Generator,
    *,
    device: str,
    hidden: Sequence[int] = (900, 800, 100, 100),
    max_epochs: int = 200,
) -> Weights:
    """Fit a network from one statistic's vectors (n, D) to one parameter (n,).

    The default layers are those of the DES Y3 analysis. The network learns what a ridge
    regression leaves over, so on the held-out skies it is never worse than that regression.
    """
    from hpcwl.inference.network import fit_network  # Importing torch takes seconds.

    if min(hidden, default=0) < 1:
        raise ValueError(f"hidden is {tuple(hidden)}; give one or more positive layer widths.")
    data = table("vectors", vectors, len(skies))
    truths = table("target", np.asarray(target)[..., None], len(skies))
    held_out = held_out_mocks(skies, rng)
    train = ~held_out
    folds = sky_folds(skies[train], _FOLDS, rng)
    inputs = Standardiser.fit("vectors", data[train])
    outputs = Standardiser.fit_parameters(truths[train])
    x, y = inputs(data), outputs(truths)

    linear = fit_ridge(x[train], y[train], folds)
    scatter = (y[train] - linear.out_of_fold).std()
    residuals = (y - x @ linear.slope - linear.intercept) / scatter
    layers = fit_network(
        x, residuals, held_out, rng, device=device, hidden=hidden, max_epochs=max_epochs
    )
    return (
        inputs.save("input")
        | outputs.save("output")
        | save_layers(layers, "network")
        | {"slope": linear.slope, "intercept": linear.intercept, "scatter": np.array(scatter)}
    )


def stabilised(vectors: Floats, floors: Floats) -> Floats:
    """Logarithms of the entries that have a floor; linear below it, so that any value is taken."""
    return np.where(floors > 0, np.arcsinh(vectors / np.where(floors > 0, floors, 1)), vectors)


def _rectify(x: Floats, depth: int) -> Floats:
    return np.maximum(x, negative_slope(depth) * x)


def compress(weights: Weights, vectors: ArrayLike) -> Floats:
    """Compress vectors (..., D) to summaries (..., k) with any kind of compressor."""
    data = finite("vectors", vectors)
    if "floors" in weights:
        data = stabilised(data, weights["floors"])
    x = Standardiser.load(weights, "input")(data)
    y = x @ weights["slope"] + weights["intercept"]
    if layers := load_layers(weights, "network"):
        y += weights["scatter"] * forward(layers, x, _rectify)
    outputs = Standardiser.load(weights, "output")
    return outputs.mean + outputs.scale * y
