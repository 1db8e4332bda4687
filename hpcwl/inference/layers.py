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
    """Undo `save_layers`, in float64; empty if there is no such network."""
    layers = []
    for depth in count():
        if f"{prefix}_matrix{depth}" not in weights:
            break
        matrix, bias = weights[f"{prefix}_matrix{depth}"], weights[f"{prefix}_bias{depth}"]
        layers.append((matrix.astype(np.float64), bias.astype(np.float64)))
    return layers


def forward(layers: Layers, x: Floats, activation: Callable[[Floats, int], Floats]) -> Floats:
    """Apply the layers, with `activation(values, depth)` after all but the last."""
    for depth, (matrix, bias) in enumerate(layers[:-1]):
        x = activation(x @ matrix + bias, depth)
    matrix, bias = layers[-1]
    return x @ matrix + bias


def negative_slope(depth: int) -> float:
    """The compressor's activations: two leaky rectifiers, then plain ones."""
    return 0.01 if depth < 2 else 0.0
