"""Chooses the device and number format that a network runs fastest in."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np
import torch

from setfleet.core.arrays import Array
from setfleet.core.errors import InputError
from setfleet.settings import Compute, PolicySettings


@dataclass(frozen=True)
class Hardware:
    device: str = "cpu"
    bf16: bool = False
    compile: bool = False

    @property
    def is_gpu(self) -> bool:
        return self.device.startswith("cuda")

    def precision(self) -> AbstractContextManager[object]:
        if not self.bf16:
            return nullcontext()
        # CUDA graphs cannot hold the cache.
        return torch.autocast(self.device.partition(":")[0], torch.bfloat16, cache_enabled=False)

    def upload(self, array: Array) -> torch.Tensor:
        """A copy on the device. The caller does not wait for a GPU to receive it."""
        tensor = torch.from_numpy(np.array(array, order="C"))
        if self.device == "cpu":
            return tensor
        return (tensor.pin_memory() if self.is_gpu else tensor).to(self.device, non_blocking=True)


def choose_hardware(compute: Compute, policy: PolicySettings) -> Hardware:
    name = ("cuda" if torch.cuda.is_available() else "cpu") if compute.device == "auto" else compute.device
    device = torch.device(name)
    if device.type == "cuda":
        if (device.index or 0) >= torch.cuda.device_count():
            hint = "; Ray shows a worker one, so choose it with CUDA_VISIBLE_DEVICES" if device.index else ""
            raise InputError(
                f"device {name!r} is not there: torch sees {torch.cuda.device_count()} GPUs{hint}"
            )
        torch.cuda.set_device(device.index or 0)  # graphs and streams belong to the current one
    worthwhile = policy.is_large and is_fast_at_bf16(device)
    return Hardware(
        name,
        bf16=worthwhile if compute.precision == "auto" else compute.precision == "bf16",
        compile=policy.is_large and device.type == "cuda" if compute.compile is None else compute.compile,
    )


def is_fast_at_bf16(device: torch.device) -> bool:
    """Where torch only emulates the format, it is many times slower than fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())
