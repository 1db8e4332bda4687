"""Dense networks in numpy, so that using a trained model does not need torch."""

from collections.abc import Callable
from itertools import count

import numpy as np

from hpcwl.arrays import Floats
from hpcwl.inference.preparation import Weights

Layers = list[tuple[Floats, Floats]]


def save_layers(layers: Layers, prefix: str) -> Weights:
    """Name each layer's matrix (inputs, outputs) and bias."""
    weights = {}
    for depth, (matrix, bias) in enumerate(layers):
        weights[f"{prefix}_matrix{depth}"], weights[f"{prefix}_bias{depth}"] = matrix, bias
    return weights


def load_layers(weights: Weights, prefix: str) -> Layers:
    """Undo `save_layers`; empty if there is no such network."""
    layers = []
    for depth in count():
        if f"{prefix}_matrix{depth}" not in weights:
            break
        layers.append((weights[f"{prefix}_matrix{depth}"], weights[f"{prefix}_bias{depth}"]))
    return layers


def forward(layers: Layers, x: Floats, activation: Callable[[Floats, int], Floats]) -> Floats:
    """Apply the layers, with `activation(values, depth)` after all but the last.

    They run in the single precision of their training, in which tanh is six times quicker.
    """
    values: np.ndarray = x.astype(np.float32)
    for depth, (matrix, bias) in enumerate(layers):
        values = (activation(values, depth - 1) if depth else values) @ matrix
        values += bias
    return values.astype(np.float64)


def negative_slope(depth: int) -> float:
    """The compressor's activations: two leaky rectifiers, then plain ones."""
    return 0.01 if depth < 2 else 0.0
