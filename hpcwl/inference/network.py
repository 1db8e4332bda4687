"""The dense networks of the compressors."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from hpcwl.arrays import Flags, Floats
from hpcwl.inference.layers import Layers, negative_slope
from hpcwl.inference.training import export, fit, initialise


def _dense(inputs: int, hidden: Sequence[int], outputs: int, rng: np.random.Generator) -> nn.Module:
    network = nn.Sequential()
    with torch.random.fork_rng(devices=[]):  # Constructors draw from torch's global generator.
        for depth, (before, after) in enumerate(pairwise((inputs, *hidden))):
            network.extend([nn.Linear(before, after), nn.LeakyReLU(negative_slope(depth))])
        network.append(nn.Linear(hidden[-1], outputs))
    initialise(network, rng)
    return network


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
    network = _dense(inputs.shape[1], hidden, 1, rng)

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


def fit_posterior(
    inputs: Floats,
    targets: Floats,
    held_out: Flags,
    rng: np.random.Generator,
    *,
    device: str,
    hidden: Sequence[int],
    max_epochs: int,
) -> Layers:
    """The mean of a Gaussian posterior of whitened `targets` (n, p). Its covariance is learnt too.

    Its log density is a lower bound on the information that the outputs hold (VMIM).
    """
    count = targets.shape[1]
    network = _dense(inputs.shape[1], hidden, count * (count + 1), rng)

    def loss(x: Tensor, y: Tensor) -> Tensor:
        outputs = network(x)
        error, factor = y - outputs[:, :count], outputs[:, count:].reshape(-1, count, count) / 2
        log_diagonal = factor.diagonal(0, 1, 2)
        whitened = log_diagonal.exp() * error + (factor.tril(-1) * error[:, None]).sum(2)
        return (whitened.square() / 2 - log_diagonal).sum(1).mean()

    fit(
        network,
        loss,
        (inputs, targets),
        held_out,
        rng,
        device=device,
        max_epochs=max_epochs,
        batch_size=512,
        learning_rate=3e-3,
        weight_decay=0.5,
    )
    *layers, (matrix, bias) = export(network)
    return [*layers, (matrix[:, :count], bias[:count])]
