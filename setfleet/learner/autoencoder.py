"""Redraws each picture from its features, so that an encoder also learns from play that has no goal."""

import torch
from torch import Tensor, nn

from setfleet.policy.encoders import KEYPOINTS

_SIDE, _CHANNELS = 4, (64, 32, 16)  # of the first map, which each layer doubles


def _decoder() -> nn.Module:
    first, second, third = _CHANNELS
    return nn.Sequential(
        *(nn.Linear(2 * KEYPOINTS, first * _SIDE**2), nn.ReLU(), nn.Unflatten(1, (first, _SIDE, _SIDE))),
        *(nn.ConvTranspose2d(first, second, 4, stride=2, padding=1), nn.ReLU()),
        *(nn.ConvTranspose2d(second, third, 4, stride=2, padding=1), nn.ReLU()),
        nn.ConvTranspose2d(third, 3, 4, stride=2, padding=1),
    )


class Decoders(nn.Module):
    """One for each camera. Only the learner has them."""

    def __init__(self, cameras: int) -> None:
        super().__init__()
        self.each = nn.ModuleList(_decoder() for _ in range(cameras))

    def forward(self, features: Tensor, observed: list[Tensor]) -> Tensor:
        """The pixels' mean squared error, summed over cameras.

        `observed` ends with the frames, and the `features` made from it end with their keypoints.
        """
        cameras = observed[-len(self.each) :]  # each (B, history, H, W, 3)
        history, errors = cameras[0].shape[1], []
        keypoints = features[:, -len(cameras) * history * 2 * KEYPOINTS :].chunk(len(cameras), dim=1)
        for decoder, points, frames in zip(self.each, keypoints, cameras, strict=True):
            pixels = frames.flatten(0, 1).permute(0, 3, 1, 2) / 127.5 - 1
            drawn = decoder(points.reshape(len(pixels), -1))
            resized = nn.functional.interpolate(drawn, pixels.shape[2:], mode="bilinear")
            errors.append(nn.functional.mse_loss(resized, pixels))
        return torch.stack(errors).sum()
