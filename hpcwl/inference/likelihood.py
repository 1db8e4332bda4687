"""The stacked ensemble's likelihood.

The members are evaluated in numpy: a chain makes thousands of small calls, for which torch's
overhead would exceed the arithmetic. The formulae follow zuko's parametrisation.
"""

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import count, takewhile

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax

from hpcwl.arrays import Floats
from hpcwl.inference.baseline import Baseline
from hpcwl.inference.layers import Layers, forward, load_layers
from hpcwl.inference.preparation import Weights, finite
from hpcwl.inference.tempering import tempering_power

MEMBERS = ("mdn2", "mdn3", "maf2", "maf3")
UNSEEN = ("unseen_summaries", "unseen_parameters", "unseen_skies")

# Zuko's floor on a mixture's scales, and its soft bound on a flow's log scales.
_MIN_SCALE = 1e-6
_MAX_LOG_SCALE = np.log(1e3)


def _tanh(x: Floats, depth: int) -> Floats:
    return np.tanh(x, out=x)


def _log_unit_gaussian(z: Floats) -> Floats:
    return -0.5 * (np.einsum("...i,...i->...", z, z) + z.shape[-1] * np.log(2 * np.pi))


class _Mixture:
    """The network gives logits, then means, log diagonals and the rest of Cholesky factors."""

    def __init__(self, layers: Layers) -> None:
        self._layers = layers

    def log_density(self, x: Floats, context: Floats) -> Floats:
        logits, means, diagonal, lower = self._components(context, x.shape[1])
        z = x[:, None] - means
        for i, row in enumerate(lower):  # Forward substitution, for all points and components.
            z[..., i] = (z[..., i] - np.einsum("nci,nci->nc", row, z[..., :i])) / diagonal[..., i]
        terms = logits + _log_unit_gaussian(z) - np.log(diagonal).sum(axis=-1)
        return np.logaddexp.reduce(terms, axis=1) - np.logaddexp.reduce(logits, axis=1)

    def draw(self, z: Floats, context: Floats, rng: np.random.Generator) -> Floats:
        logits, x, diagonal, lower = self._components(context, z.shape[1])
        for i, row in enumerate(lower):
            x[..., i] += diagonal[..., i] * z[:, i, None] + np.einsum("nci,ni->nc", row, z[:, :i])
        return x[np.arange(len(z)), np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)]

    def _components(
        self, context: Floats, features: int
    ) -> tuple[Floats, Floats, Floats, list[Floats]]:
        output = forward(self._layers, context, _tanh)
        size = output.shape[1] // (1 + 2 * features + features * (features - 1) // 2)
        logits, means, log_diagonal, lower = (
            part.reshape(len(context), size, -1)
            for part in np.split(output, size * (1 + features * np.arange(3)), axis=1)
        )
        rows = [lower[..., i * (i - 1) // 2 : i * (i + 1) // 2] for i in range(features)]
        return logits[..., 0], means, np.exp(log_diagonal) + _MIN_SCALE, rows


class _Flow:
    """Each step's network gives a shift and a log scale for every feature."""

    def __init__(self, steps: Sequence[Layers]) -> None:
        self._steps = steps

    def log_density(self, x: Floats, context: Floats) -> Floats:
        log_jacobian = np.zeros(len(x))
        for layers in self._steps:
            shift, log_scale = self._affine(layers, x, context)
            x = x * np.exp(log_scale) + shift
            log_jacobian += log_scale.sum(axis=1)
        return _log_unit_gaussian(x) + log_jacobian

    def draw(self, z: Floats, context: Floats, rng: np.random.Generator) -> Floats:
        for layers in reversed(self._steps):
            x = np.zeros_like(z)
            for _ in range(z.shape[1]):  # Each pass settles one more feature.
                shift, log_scale = self._affine(layers, x, context)
                x = (z - shift) * np.exp(-log_scale)
            z = x
        return z

    @staticmethod
    def _affine(layers: Layers, x: Floats, context: Floats) -> tuple[Floats, Floats]:
        # A lone feature has no predecessors, and its network sees the context only.
        output = forward(layers, np.hstack([x, context]) if x.shape[1] > 1 else context, _tanh)
        raw = output[:, 1::2]
        return output[:, 0::2], raw / (1 + np.abs(raw) / _MAX_LOG_SCALE)


def _estimator(member: Weights) -> _Mixture | _Flow:
    if layers := load_layers(member, "mixture"):
        return _Mixture(layers)
    return _Flow(list(takewhile(bool, (load_layers(member, f"flow{i}") for i in count()))))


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
        self._estimators = [_estimator(member) for member in members]
        self._log_weights = log_softmax([-float(member["held_out_loss"]) for member in members])
        self.stacking_weights: Floats = np.exp(self._log_weights)
        self._first = members[0]

    @cached_property
    def power(self) -> float:
        """That of the tempering, if the members kept their held-out mocks; otherwise 1."""
        if "unseen_skies" not in self._first:
            return 1.0
        summaries, truths, skies = (self._first[key] for key in UNSEEN)
        scatter = self._baseline.parameters.scale
        return tempering_power(partial(self.log_density, summaries), truths, scatter, skies)

    def log_likelihood(
        self, summary: ArrayLike, parameters: ArrayLike, averaged: int = 1
    ) -> Floats:
        """The tempered `log_density`.

        A mean of `averaged` mocks counts as one: the widths here do not depend on the misfit.
        """
        return self.power * self.log_density(summary, parameters)

    def log_density(self, summary: ArrayLike, parameters: ArrayLike) -> Floats:
        """(n,) for one summary (k,), or for n summaries, at parameters (n, p)."""
        data, points = finite("summary", summary), finite("parameters", parameters)
        if points.ndim != 2 or data.shape[:-1] not in ((), (len(points),)):
            raise ValueError(
                f"Got a summary of shape {data.shape} and parameters of shape {points.shape}; "
                "give (k,) or (n, k), and (n, p)."
            )
        residuals, context, log_jacobian = self._baseline.whiten(data, points)
        terms = np.array([one.log_density(residuals, context) for one in self._estimators])
        return np.logaddexp.reduce(terms + self._log_weights[:, None], axis=0) + log_jacobian

    def residuals(self, summaries: Floats, parameters: Floats) -> Floats:
        """Of each row's summary from the Gaussian baseline at its parameters, whitened."""
        return self._baseline.whiten(summaries, parameters)[0]

    def draw_residuals(self, parameters: Floats, rng: np.random.Generator) -> Floats:
        """The `residuals` of one summary drawn at each of the parameters (n, p)."""
        context = self._baseline.parameters(parameters)
        z = rng.standard_normal((len(context), len(self._baseline.whitening)))
        member = rng.choice(len(self._estimators), len(z), p=self.stacking_weights)
        for index in np.unique(member):
            own = member == index
            z[own] = self._estimators[index].draw(z[own], context[own], rng)
        return z
