"""The dense network of the neural compressor."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from hpcwl.arrays import Flags, Floats
from hpcwl.inference.layers import Layers, negative_slope
from hpcwl.inference.training import export, fit, initialise


def fit_network(
    inputs: Floats,
    target: Floats,
    held_out: Flags,
    rng: np.random.Generator,
    *,
    device: str,
    hidden: Sequence[int],
    max_epochs: int,
) -> Layers:
    """Regress `target` (n, 1) on standardised `inputs` (n, d) by least squares."""
    network = nn.Sequential()
    with torch.random.fork_rng(devices=[]):  # Constructors draw from torch's global generator.
        for depth, (before, after) in enumerate(pairwise((inputs.shape[1], *hidden))):
            network.extend([nn.Linear(before, after), nn.LeakyReLU(negative_slope(depth))])
        network.append(nn.Linear(hidden[-1], 1))
    initialise(network, rng)

    def loss(x: Tensor, y: Tensor) -> Tensor:
        return nn.functional.mse_loss(network(x), y)

    fit(
        network,
        loss,
        (inputs, target),
        held_out,
        rng,
        device=device,
        max_epochs=max_epochs,
        batch_size=128,
        learning_rate=1e-3,
    )
    return export(network)
