"""The training loop of every network, and the passage between torch and numpy."""

import copy
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from hpcwl.arrays import Flags, Floats
from hpcwl.inference.layers import Layers

# Epochs without a better held-out loss before the learning rate halves, and before stopping.
_SLOW_DOWN_AFTER = 5
_STOP_AFTER = 20


def _dense(network: nn.Module) -> list:
    return [layer for layer in network.modules() if hasattr(layer, "weight")]


@torch.no_grad()
def initialise(network: nn.Module, rng: np.random.Generator) -> None:
    """Draw one dense network's weights from `rng`, with a last layer that outputs zero."""
    *hidden, last = _dense(network)
    for layer in hidden:
        bound = layer.weight.shape[1] ** -0.5
        for values in (layer.weight, layer.bias):
            values.copy_(torch.from_numpy(rng.uniform(-bound, bound, tuple(values.shape))))
    last.weight.zero_()
    last.bias.zero_()


@torch.no_grad()
def export(network: nn.Module) -> Layers:
    """One dense network's layers as numpy arrays, with any autoregressive masks applied."""
    return [
        (
            (layer.weight * getattr(layer, "mask", 1)).T.cpu().numpy().copy(),
            layer.bias.detach().cpu().numpy().copy(),
        )
        for layer in _dense(network)
    ]


def _device(name: str) -> torch.device:
    if name not in ("cpu", "cuda"):
        raise ValueError(f'Unknown device "{name}". Use "cpu" or "cuda".')
    if name == "cuda" and not torch.cuda.is_available():
        raise ValueError(
            f'Device "cuda" was asked for, but torch {torch.__version__} sees no GPU. '
            'Use "cpu", or run a CUDA build of torch on a GPU node.'
        )
    return torch.device(name)


def fit(
    network: nn.Module,
    loss: Callable[..., Tensor],
    arrays: Sequence[Floats],
    held_out: Flags,
    rng: np.random.Generator,
    *,
    device: str,
    max_epochs: int,
    batch_size: int,
    learning_rate: float,
    weight_decay: float = 0.0,
) -> tuple[float, int]:
    """Minimise `loss(*rows of arrays)` with Adam, stopping early on the held-out rows.

    Leaves `network` in its best state, which may be the one it came in. Returns the held-out
    loss of that state and the number of epochs that led to it.
    """
    where = _device(device)
    network.to(where)
    training, validation = (
        [torch.as_tensor(array[rows], dtype=torch.float32, device=where) for array in arrays]
        for rows in (~held_out, held_out)
    )
    optimiser = torch.optim.AdamW(
        network.parameters(), learning_rate, weight_decay=weight_decay, fused=True
    )
    batches = -(-len(training[0]) // batch_size)

    best_loss, best_epoch, best_state = np.inf, 0, {}
    for epoch in range(max_epochs + 1):
        if epoch > 0:
            order = torch.as_tensor(rng.permutation(len(training[0])), device=where)
            for batch in order.tensor_split(batches):
                optimiser.zero_grad()
                loss(*(tensor[batch] for tensor in training)).backward()
                nn.utils.clip_grad_norm_(network.parameters(), 5.0, error_if_nonfinite=True)
                optimiser.step()
        with torch.no_grad():
            current = loss(*validation).item()
        if current < best_loss:
            best_loss, best_epoch, best_state = current, epoch, copy.deepcopy(network.state_dict())
        elif epoch - best_epoch >= _STOP_AFTER:
            break
        elif (epoch - best_epoch) % _SLOW_DOWN_AFTER == 0:
            optimiser.param_groups[0]["lr"] /= 2
    if not best_state:
        raise ValueError(
            f"The loss on the held-out skies is {current}: some of their mocks lie absurdly far "
            "from the training mocks. Look for corrupt mocks."
        )
    network.load_state_dict(best_state)
    return best_loss, best_epoch
