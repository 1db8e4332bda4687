"""Training of the neural density estimators of p(summaries | parameters)."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from zuko.flows import MAF
from zuko.mixtures import GMM

from hpcwl.inference.baseline import Baseline
from hpcwl.inference.layers import save_layers
from hpcwl.inference.likelihood import MEMBERS, UNSEEN
from hpcwl.inference.preparation import Integers, Weights, held_out_mocks, table
from hpcwl.inference.training import export, fit, initialise

# Identical components would get identical gradients and never part.
_COMPONENT_OFFSET = 0.1


def _build(
    name: str, features: int, context: int, rng: np.random.Generator
) -> tuple[nn.Module, dict[str, nn.Module]]:
    """An estimator that starts as a unit Gaussian, and its dense networks by name."""
    size = int(name[3:])
    with torch.random.fork_rng(devices=[]):  # Constructors draw from torch's global generator.
        if name.startswith("maf"):
            flow = MAF(features, context, size, hidden_features=(50, 50), activation=nn.Tanh)
            networks = {f"flow{i}": step.hyper for i, step in enumerate(flow.transform.transforms)}
            for network in networks.values():
                initialise(network, rng)
            return flow, networks
        mixture = GMM(features, context, size, hidden_features=(30, 30), activation=nn.Tanh)
    initialise(mixture.hyper, rng)
    offsets = rng.normal(0, _COMPONENT_OFFSET, (size, features))
    with torch.no_grad():
        means = mixture.hyper[-1].bias[size : size + offsets.size]
        means.copy_(torch.from_numpy(offsets - offsets.mean(axis=0)).flatten())
    return mixture, {"mixture": mixture.hyper}


def train_member(
    name: str,
    summaries: ArrayLike,
    parameters: ArrayLike,
    skies: Integers,
    rng: np.random.Generator,
    *,
    device: str,
    max_epochs: int = 300,
    split_seed: int = 0,
    tempered: bool = True,
) -> Weights:
    """Learn p(summaries (n, k) | parameters (n, p)) with one of `MEMBERS`.

    `split_seed` alone decides which skies are held out, and must be the same for all members of
    an ensemble. Beside the model, the result holds `held_out_skies`, `held_out_loss` (their
    mean negative log density), `epochs` (0 if training did not improve on the baseline) and, if
    `tempered`, those skies' mocks, which set the power of the stack.
    """
    if name not in MEMBERS:
        raise ValueError(f'Unknown density estimator "{name}". Use one of {", ".join(MEMBERS)}.')
    data = table("summaries", summaries, len(skies))
    truths = table("parameters", parameters, len(skies))
    split_rng = np.random.default_rng(split_seed)
    held_out = held_out_mocks(skies, split_rng)
    train = ~held_out
    baseline, out_of_fold = Baseline.fit(data[train], truths[train], skies[train], split_rng)
    residuals, context, log_jacobian = baseline.whiten(data, truths)
    residuals[train] = out_of_fold

    estimator, networks = _build(name, residuals.shape[1], context.shape[1], rng)

    def loss(x: Tensor, condition: Tensor) -> Tensor:
        return -estimator(condition).log_prob(x).mean()

    held_out_loss, epochs = fit(
        estimator,
        loss,
        (residuals, context),
        held_out,
        rng,
        device=device,
        max_epochs=max_epochs,
        batch_size=256,
        learning_rate=2e-3,
    )
    weights = baseline.save() | {
        "held_out_skies": np.unique(skies[held_out]),
        "held_out_loss": np.array(held_out_loss - log_jacobian[held_out].mean()),
        "epochs": np.array(epochs),
    }
    for prefix, network in networks.items():
        weights |= save_layers(export(network), prefix)
    if tempered:
        weights |= zip(UNSEEN, (data[held_out], truths[held_out], skies[held_out]), strict=True)
    return weights
