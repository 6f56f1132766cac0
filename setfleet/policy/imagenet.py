"""Reads a ResNet-18 that was trained on ImageNet, in the names that torchvision and timm give its weights."""

from itertools import product
from pathlib import Path

import numpy as np
import safetensors.numpy

from setfleet.core.arrays import Array
from setfleet.core.errors import FormatError

_MEAN, _SPREAD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])  # of pixels in [0, 1]
_BATCH_NORM_EPSILON = 1e-5
_FIRST_BLOCK = 4  # its place in our encoder


def read_resnet18(path: Path) -> dict[str, Array]:
    """The weights of one `resnet18-imagenet` encoder, with each BatchNorm folded into a scale and a shift."""
    try:
        theirs = safetensors.numpy.load_file(path)
    except (OSError, TypeError, safetensors.SafetensorError) as error:
        raise FormatError(f"cannot read {path} as safetensors: {error}") from error
    layers = {"1": ("conv1", "bn1")}
    for number, (stage, block) in enumerate(product((1, 2, 3, 4), (0, 1)), _FIRST_BLOCK):
        prefix = f"layer{stage}.{block}"
        layers[f"{number}.body.0"] = f"{prefix}.conv1", f"{prefix}.bn1"
        layers[f"{number}.body.2"] = f"{prefix}.conv2", f"{prefix}.bn2"
        if stage > 1 and not block:
            layers[f"{number}.shortcut"] = f"{prefix}.downsample.0", f"{prefix}.downsample.1"
    if "layer1.2.conv1.weight" in theirs:
        raise FormatError(f"{path} is a deeper network than ResNet-18")
    ours = {"0.weight": 0.5 / _SPREAD, "0.bias": (0.5 - _MEAN) / _SPREAD}  # our pixels are in [-1, 1]
    try:
        for name, (convolution, norm) in layers.items():
            scale = theirs[f"{norm}.weight"] / np.sqrt(theirs[f"{norm}.running_var"] + _BATCH_NORM_EPSILON)
            ours[f"{name}.0.weight"] = theirs[f"{convolution}.weight"]
            ours[f"{name}.1.weight"] = scale
            ours[f"{name}.1.bias"] = theirs[f"{norm}.bias"] - scale * theirs[f"{norm}.running_mean"]
    except KeyError as error:
        raise FormatError(f"{path} is not a ResNet-18 of torchvision or timm: it has no {error}") from None
    return {name: array.astype(np.float32) for name, array in ours.items()}
