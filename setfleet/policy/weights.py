"""Moves weights between torch modules and NumPy, in which they are stored and sent."""

import torch
from torch import nn

from setfleet.core.arrays import Array


def export_weights(module: nn.Module) -> dict[str, Array]:
    return {name: tensor.to("cpu", copy=True).numpy() for name, tensor in module.state_dict().items()}


def load_weights(module: nn.Module, weights: dict[str, Array]) -> None:
    # torch.tensor copies, which it must: arrays from Ray's object store are read-only.
    module.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
