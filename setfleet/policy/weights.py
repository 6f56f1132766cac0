"""Moves weights between devices and NumPy, in which they are stored and sent."""

import warnings

import torch
from torch import nn

from setfleet.core.arrays import Array


def export_weights(module: nn.Module) -> dict[str, Array]:
    return {name: tensor.to("cpu", copy=True).numpy() for name, tensor in module.state_dict().items()}


def load_weights(module: nn.Module, weights: dict[str, Array]) -> None:
    """In place, so that compiled code and CUDA graphs see the new values."""
    with warnings.catch_warnings(action="ignore"):  # that Ray's arrays are read-only; they are only read
        module.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
