"""The stacked ensemble's likelihood.

The members are evaluated in numpy: a chain makes thousands of small calls, for which torch's
overhead would exceed the arithmetic. The formulae follow zuko's parametrisation.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import count, takewhile

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax

from hpcwl.arrays import Floats
from hpcwl.inference.baseline import Baseline
from hpcwl.inference.layers import Layers, forward, load_layers
from hpcwl.inference.preparation import Weights, finite

MEMBERS = ("mdn2", "mdn3", "maf2", "maf3")

# Zuko's floor on a mixture's scales, and its soft bound on a flow's log scales.
_MIN_SCALE = 1e-6
_MAX_LOG_SCALE = np.log(1e3)


def _tanh(x: Floats, depth: int) -> Floats:
    return np.tanh(x, out=x)


def _log_unit_gaussian(z: Floats) -> Floats:
    return -0.5 * (np.einsum("...i,...i->...", z, z) + z.shape[-1] * np.log(2 * np.pi))


def _log_mixture(layers: Layers, x: Floats, context: Floats) -> Floats:
    """The network gives logits, then means, log diagonals and the rest of Cholesky factors."""
    rows, features = x.shape
    output = forward(layers, context, _tanh)
    size = output.shape[1] // (1 + 2 * features + features * (features - 1) // 2)
    logits, means, log_diagonal, lower = (
        part.reshape(rows, size, -1)
        for part in np.split(output, size * (1 + features * np.arange(3)), axis=1)
    )
    diagonal = np.exp(log_diagonal) + _MIN_SCALE
    z = x[:, None] - means
    for i in range(features):  # Forward substitution, for all points and components at once.
        row = lower[..., i * (i - 1) // 2 : i * (i + 1) // 2]
        z[..., i] = (z[..., i] - np.einsum("nci,nci->nc", row, z[..., :i])) / diagonal[..., i]
    terms = logits[..., 0] + _log_unit_gaussian(z) - np.log(diagonal).sum(axis=-1)
    return np.logaddexp.reduce(terms, axis=1) - np.logaddexp.reduce(logits[..., 0], axis=1)


def _log_flow(steps: Sequence[Layers], x: Floats, context: Floats) -> Floats:
    """Each step's network gives a shift and a log scale for every feature."""
    log_jacobian = np.zeros(len(x))
    for layers in steps:
        # A lone feature has no predecessors, and its network sees the context only.
        output = forward(layers, np.hstack([x, context]) if x.shape[1] > 1 else context, _tanh)
        shift, raw = output[:, 0::2], output[:, 1::2]
        log_scale = raw / (1 + np.abs(raw) / _MAX_LOG_SCALE)
        x = x * np.exp(log_scale) + shift
        log_jacobian += log_scale.sum(axis=1)
    return _log_unit_gaussian(x) + log_jacobian


def _log_density(member: Weights) -> Callable[[Floats, Floats], Floats]:
    if layers := load_layers(member, "mixture"):
        return partial(_log_mixture, layers)
    steps = takewhile(bool, (load_layers(member, f"flow{i}") for i in count()))
    return partial(_log_flow, list(steps))


def _same_training_set(first: Weights, second: Weights) -> bool:
    shared = Baseline.load(first).save() | {"held_out_skies": first["held_out_skies"]}
    return all(
        values.shape == second[name].shape
        and np.allclose(values, second[name], rtol=0, atol=1e-6 * np.abs(values).max())
        for name, values in shared.items()
    )


class StackedLikelihood:
    """The mixture of trained members, each weighted by exp(-its mean held-out loss)."""

    def __init__(self, members: Sequence[Weights]) -> None:
        if not members:
            raise ValueError("The ensemble has no members. Train at least one.")
        for index, member in enumerate(members):
            if not _same_training_set(members[0], member):
                raise ValueError(
                    f"Members 0 and {index} were trained on different mocks or held out different "
                    "skies. Train all members on the same arrays with the same split_seed."
                )
        self._baseline = Baseline.load(members[0])
        self._densities = [_log_density(member) for member in members]
        self._log_weights = log_softmax([-float(member["held_out_loss"]) for member in members])
        self.stacking_weights: Floats = np.exp(self._log_weights)

    def log_likelihood(self, summary: ArrayLike, parameters: ArrayLike) -> Floats:
        """The log density (n,) of one summary (k,), or of n summaries, at parameters (n, p)."""
        data, points = finite("summary", summary), finite("parameters", parameters)
        if points.ndim != 2 or data.shape[:-1] not in ((), (len(points),)):
            raise ValueError(
                f"Got a summary of shape {data.shape} and parameters of shape {points.shape}; "
                "give (k,) or (n, k), and (n, p)."
            )
        residuals, context, log_jacobian = self._baseline.whiten(data, points)
        terms = np.array([density(residuals, context) for density in self._densities])
        return np.logaddexp.reduce(terms + self._log_weights[:, None], axis=0) + log_jacobian
