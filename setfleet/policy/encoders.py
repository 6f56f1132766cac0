"""Turns one camera's frames into a few keypoints. No BatchNorm, which a weight average would spoil."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from setfleet.settings import PolicySettings

KEYPOINTS = 32


class _Affine(nn.Module):
    """A scale and a shift for each channel, which is all that a trained BatchNorm does in use."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(channels)), nn.Parameter(torch.zeros(channels))

    def forward(self, maps: Tensor) -> Tensor:
        return torch.addcmul(self.bias[:, None, None], self.weight[:, None, None], maps)


def _normalised(
    channels_in: int, channels_out: int, kernel: int, stride: int, affine: bool = False
) -> nn.Sequential:
    convolution = nn.Conv2d(channels_in, channels_out, kernel, stride, padding=kernel // 2, bias=False)
    norm = _Affine(channels_out) if affine else nn.GroupNorm(channels_out // 16, channels_out)
    return nn.Sequential(convolution, norm)


class _ResidualBlock(nn.Module):
    def __init__(self, channels_in: int, channels_out: int, affine: bool) -> None:
        super().__init__()
        stride = channels_out // channels_in
        first = _normalised(channels_in, channels_out, 3, stride, affine)
        second = _normalised(channels_out, channels_out, 3, 1, affine)
        self.body = nn.Sequential(first, nn.ReLU(), second)
        self.shortcut = (
            _normalised(channels_in, channels_out, 1, stride, affine) if stride > 1 else nn.Identity()
        )

    def forward(self, maps: Tensor) -> Tensor:
        return torch.relu(self.body(maps) + self.shortcut(maps))


class SpatialSoftmax(nn.Module):
    """(B, C, H, W) -> (B, 2 * KEYPOINTS): where each of a few learned features is, in [-1, 1]."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.heat = nn.Conv2d(channels, KEYPOINTS, kernel_size=1)

    def forward(self, maps: Tensor) -> Tensor:
        axes = (torch.linspace(-1, 1, size, device=maps.device) for size in maps.shape[2:])
        shares = self.heat(maps).flatten(2).float().softmax(dim=2)
        # Not a matrix product, which bf16 would round to a third of a pixel.
        places = (shares[:, :, None] * torch.cartesian_prod(*axes).T).sum(dim=3)
        return torch.flatten(places, 1)


def resnet18(imagenet: bool) -> nn.Module:
    """ResNet-18 (He et al., 2016): with GroupNorm, as in Diffusion Policy, or fit for ImageNet weights."""
    widths = (64, 64, 64, 128, 128, 256, 256, 512, 512)
    stem = (_normalised(3, 64, 7, 2, imagenet), nn.ReLU(), nn.MaxPool2d(3, 2, padding=1))
    blocks = [_ResidualBlock(narrow, wide, imagenet) for narrow, wide in pairwise(widths)]
    pixel_scaling = [_Affine(3)] if imagenet else []
    return nn.Sequential(*pixel_scaling, *stem, *blocks, SpatialSoftmax(512))


def small_encoder() -> nn.Module:
    """About a hundredth of ResNet-18's arithmetic, and a finer grid for the keypoints."""
    patches = nn.Conv2d(3, 16, kernel_size=4, stride=4)
    layers = (nn.ReLU(), _normalised(16, 32, 3, 2), nn.ReLU(), _normalised(32, 32, 3, 1), nn.ReLU())
    softmax = SpatialSoftmax(32)
    with torch.no_grad():
        softmax.heat.weight *= 4  # sharp enough from the start for keypoints to follow something
    return nn.Sequential(patches, *layers, softmax)


def make_encoder(settings: PolicySettings) -> nn.Module:
    if settings.encoder == "small":
        return small_encoder()
    return resnet18(imagenet=settings.encoder != "resnet18")


def freeze(encoder: nn.Module, settings: PolicySettings) -> None:
    """ImageNet weights have no keypoints, so those are still learned."""
    for layer in encoder.children():
        layer.requires_grad_(settings.encoder == "resnet18-imagenet" and isinstance(layer, SpatialSoftmax))
