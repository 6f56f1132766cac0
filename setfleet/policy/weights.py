"""Moves weights between devices and NumPy, in which they are stored and sent."""

import torch
from torch import nn

from setfleet.core.arrays import Array
from setfleet.core.errors import InputError


def choose_device(name: str) -> torch.device:
    device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device {name!r} is not there: torch sees {torch.cuda.device_count()} GPUs")
    return device


def export_weights(module: nn.Module) -> dict[str, Array]:
    return {name: tensor.to("cpu", copy=True).numpy() for name, tensor in module.state_dict().items()}


def load_weights(module: nn.Module, weights: dict[str, Array]) -> None:
    # torch.tensor copies, which it must: arrays from Ray's object store are read-only.
    module.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
