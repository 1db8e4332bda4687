"""One network over all statistics, trained to keep the most information on the parameters.

Thousands of entries and a few hundred cosmologies would let a plain network learn its mocks by
heart. So its first layer is a cross-validated ridge regression, and the rest sees only that
layer's out-of-fold values, on mocks that are moved to cosmologies between the simulated ones.
"""

from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import block_diag

from hpcwl.arrays import Flags, Floats
from hpcwl.inference.compression import stabilised
from hpcwl.inference.layers import save_layers
from hpcwl.inference.preparation import (
    Integers,
    Standardiser,
    Weights,
    held_out_mocks,
    sky_folds,
    table,
)
from hpcwl.inference.ridge import Ridge, Trend, fit_ridge, monomial_factors, monomials

_FOLDS = 5
_AXES = 900
_FEATURES = 16  # Beside the estimates of the parameters.
_SECOND_ORDER = 0.3  # How much products of parameters count, in choosing those features.
_SOFTENING = 0.1  # Whitening does not stretch differences of features beyond this variance.
_HIDDEN = 96, 96, 96
_STEP = 0.6  # By which mocks are moved, in standard deviations of the parameters.
_MOVED_MOCKS, _MOST_COPIES = 32_000, 16


def train_joint(
    vectors: ArrayLike,
    parameters: ArrayLike,
    nuisances: ArrayLike,
    skies: Integers,
    rng: np.random.Generator,
    *,
    positive: Flags,
    groups: Integers,
    device: str,
    max_epochs: int = 200,
) -> Weights:
    """Fit a map from vectors (n, D) to the posterior mean of the parameters (n, p).

    `nuisances` (n, q) are the other parameters that vary. Entries that are `positive` (D,) enter
    by their logarithms, and `groups` (D,) gives each entry's statistic.
    """
    from hpcwl.inference.network import fit_posterior  # Importing torch takes seconds.

    data = table("vectors", vectors, len(skies))
    truths = table("parameters", parameters, len(skies))
    floors = 1e-3 * positive * abs(data).mean(0)
    data = stabilised(data, floors)
    inputs, outputs = Standardiser.fit("vectors", data), Standardiser.fit_parameters(truths)
    x, y, folds = inputs(data), outputs(truths), sky_folds(skies, _FOLDS, rng)
    noise = Trend.fit(y, x, skies, rng)[1].std(0)
    others = _standard(table("nuisances", nuisances, len(skies)))
    targets = _targets(y, others)
    first = _first_layer(
        x, targets, y.shape[1], noise, np.asarray(groups)[inputs.varies], folds, rng
    )

    linear = fit_ridge(first.out_of_fold, y, folds)
    error = np.linalg.cholesky(
        np.atleast_2d(np.cov((y - linear.out_of_fold).T)) + 1e-12 * np.eye(y.shape[1])
    )
    kept = ~(held_out := held_out_mocks(skies, rng))
    moved, at = _moved(first.out_of_fold[kept], y[kept], others[kept], skies[kept], rng)
    features, known = np.vstack([first.out_of_fold[held_out], moved]), np.vstack([y[held_out], at])
    residuals = np.linalg.solve(error, (known - features @ linear.slope - linear.intercept).T).T
    # The linear estimates are inputs too, since the best correction depends on where they lie.
    lift = np.hstack([np.eye(features.shape[1]), 2 * linear.slope])
    layers = fit_posterior(
        features @ lift,
        residuals,
        np.arange(len(known)) < held_out.sum(),
        rng,
        device=device,
        hidden=_HIDDEN,
        max_epochs=max_epochs,
    )
    (matrix, bias), (last, offset) = layers[0], layers[-1]
    layers[0] = first.slope @ lift @ matrix, first.intercept @ lift @ matrix + bias
    layers[-1] = last @ error.T, offset @ error.T
    return (
        inputs.save("input")
        | outputs.save("output")
        | save_layers(layers, "network")
        | {
            "floors": floors,
            "slope": first.slope @ linear.slope,
            "intercept": first.intercept @ linear.slope + linear.intercept,
            "scatter": np.array(1.0),
        }
    )


def _standard(values: Floats) -> Floats:
    return (values - values.mean(0)) / np.maximum(values.std(0), 1e-100)


def _targets(parameters: Floats, nuisances: Floats) -> Floats:
    """All that varies, and the products through which it could change the best estimate."""
    known = np.hstack([parameters, nuisances])
    pairs = combinations_with_replacement(range(known.shape[1]), 2)
    a, b = np.transpose([(a, b) for a, b in pairs if a < parameters.shape[1] or a == b])
    return np.hstack([known, _SECOND_ORDER * _standard(known[:, a] * known[:, b])])


def _principal_axes(x: Floats, rng: np.random.Generator) -> Floats:
    """A basis (D, axes) of the directions in which the rows vary most (Halko et al. 2011)."""
    if min(x.shape) <= _AXES:
        return np.linalg.qr(x.T)[0]
    return np.linalg.qr(x.T @ (x @ rng.standard_normal((x.shape[1], _AXES))))[0]


def _first_layer(
    x: Floats,
    targets: Floats,
    count: int,
    noise: Floats,
    groups: Integers,
    folds: Integers,
    rng: np.random.Generator,
) -> Ridge:
    """Whitened estimates of the first `count` targets, and of what is best known of the others."""

    def regression(gain: Floats, wanted: Floats) -> tuple[Floats, Ridge]:
        axes = _principal_axes(x * gain, rng)
        return axes, fit_ridge(x @ (gain[:, None] * axes), wanted, folds)

    gain, group = 1 / np.maximum(noise, 1e-6), np.unique(groups, return_inverse=True)[1]
    axes, fit = regression(gain, targets[:, :count])
    # Statistics that earn small weights are penalised further, so that they do not drown the rest.
    weights = np.square(axes @ fit.slope)
    earned = (weights / np.maximum(weights.mean(0), 1e-300)).mean(1)
    gain *= (np.bincount(group, earned) / np.bincount(group))[group]
    axes, fit = regression(gain, targets)
    others, errors = targets[:, count:], (targets - fit.out_of_fold)[:, count:]
    explained, combinations = np.linalg.eigh(others.T @ others - errors.T @ errors)
    best = combinations[:, explained > 0][:, -_FEATURES:]
    chosen = block_diag(np.eye(count), best)
    chosen /= np.maximum((fit.out_of_fold @ chosen).std(0), 1e-100)
    variances, turn = np.linalg.eigh(np.atleast_2d(np.cov((fit.out_of_fold @ chosen).T)))
    chosen = chosen @ (turn / np.sqrt(variances + _SOFTENING)) @ turn.T
    return Ridge(
        gain[:, None] * (axes @ fit.slope @ chosen),
        fit.intercept @ chosen,
        fit.out_of_fold @ chosen,
    )


def _moved(
    features: Floats,
    parameters: Floats,
    nuisances: Floats,
    skies: Integers,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """Copies of the mocks, each carried along the features' mean to a nearby cosmology."""
    factors = monomial_factors(parameters.shape[1])

    def terms(at: Floats) -> Floats:
        products = _SECOND_ORDER * at[:, None] * nuisances[..., None]
        return np.hstack([monomials(at, factors), nuisances, products.reshape(len(at), -1)])

    slope = fit_ridge(terms(parameters), features, sky_folds(skies, _FOLDS, rng)).slope
    _, first, sky = np.unique(skies, return_index=True, return_inverse=True)
    step = _STEP * (parameters == parameters[first[sky]]).all(0)  # The others are dense already.
    low, width = parameters.min(0), np.ptp(parameters, axis=0) + 1e-100
    copies = min(-(-_MOVED_MOCKS // len(skies)), _MOST_COPIES)
    places = parameters - low + step * rng.standard_normal((copies, *parameters.shape))
    places = low + width - abs(width - places % (2 * width))  # Reflected at both ends.
    noise = features - terms(parameters) @ slope
    return np.vstack([noise + terms(at) @ slope for at in places]), np.vstack([*places])
