"""Ridge regression with cross-validated penalties."""

from dataclasses import dataclass

import numpy as np

from hpcwl.distributions import Floats
from hpcwl.inference.preparation import Integers

# Per row, for features of order one. The last leaves only the intercept.
_PENALTIES = np.append(np.logspace(-9, 3, 25), np.inf)


@dataclass(frozen=True)
class Ridge:
    """The fit `features @ slope + intercept`, and each row's prediction from the other folds."""

    slope: Floats
    intercept: Floats
    out_of_fold: Floats


def _slopes(gram: Floats, cross: Floats, rows: int) -> Floats:
    """Solve the normal equations for every penalty; returns (penalties, features, targets)."""
    power, axes = np.linalg.eigh(gram)
    return axes @ (axes.T @ cross / (power + rows * _PENALTIES[:, None])[..., None])


def fit_ridge(features: Floats, targets: Floats, folds: Integers) -> Ridge:
    """Fit targets (n, t) to features (n, d), with the best penalty for each target."""
    rows, width = features.shape
    feature_mean, target_mean = features.mean(axis=0), targets.mean(axis=0)
    x, y = features - feature_mean, targets - target_mean
    # The solution lies in the span of the rows, which is the smaller space for a small suite.
    span = np.linalg.qr(x.T)[0] if width > rows else None
    if span is not None:
        x = x @ span
    gram, cross = x.T @ x, x.T @ y

    predictions = np.empty((len(_PENALTIES), *y.shape))
    for fold in np.unique(folds):
        inside = folds == fold
        x_out, y_out = x[inside], y[inside]
        rest = rows - len(x_out)
        x_mean, y_mean = -x_out.sum(axis=0) / rest, -y_out.sum(axis=0) / rest
        slopes = _slopes(
            gram - x_out.T @ x_out - rest * np.outer(x_mean, x_mean),
            cross - x_out.T @ y_out - rest * np.outer(x_mean, y_mean),
            rest,
        )
        predictions[:, inside] = (x_out - x_mean) @ slopes + y_mean

    best = ((predictions - y) ** 2).sum(axis=1).argmin(axis=0)
    columns = np.arange(y.shape[1])
    slope = _slopes(gram, cross, rows)[best, :, columns].T
    if span is not None:
        slope = span @ slope
    out_of_fold = predictions[best, :, columns].T + target_mean
    return Ridge(slope, target_mean - feature_mean @ slope, out_of_fold)
