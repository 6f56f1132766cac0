"""Diffusion Policy's U-Net in torch's own layers. It takes the weights of `setfleet.policy.unet`."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from setfleet.policy.denoisers import TimeFeatures


def _convolution(channels_in: int, channels_out: int) -> nn.Sequential:
    convolution = nn.Conv1d(channels_in, channels_out, kernel_size=5, padding=2)
    return nn.Sequential(convolution, nn.GroupNorm(8, channels_out), nn.Mish())


class _FilmBlock(nn.Module):
    """Two convolutions, with a scale and shift per channel from the context between them."""

    def __init__(self, channels_in: int, channels_out: int, context_size: int) -> None:
        super().__init__()
        self.first = _convolution(channels_in, channels_out)
        self.film = nn.Linear(context_size, 2 * channels_out)
        self.second = _convolution(channels_out, channels_out)
        same = channels_in == channels_out
        self.shortcut = nn.Identity() if same else nn.Conv1d(channels_in, channels_out, kernel_size=1)

    def forward(self, signal: Tensor, context: Tensor) -> Tensor:
        scale, shift = self.film(context)[..., None].chunk(2, dim=1)
        result: Tensor = self.second(scale * self.first(signal) + shift) + self.shortcut(signal)
        return result


class _Level(nn.Module):
    def __init__(self, channels_in: int, channels_out: int, context_size: int) -> None:
        super().__init__()
        self.first = _FilmBlock(channels_in, channels_out, context_size)
        self.second = _FilmBlock(channels_out, channels_out, context_size)

    def forward(self, signal: Tensor, context: Tensor) -> Tensor:
        result: Tensor = self.second(self.first(signal, context), context)
        return result


class PlainUNet(nn.Module):
    def __init__(self, action_size: int, feature_size: int, widths: tuple[int, ...], steps: int) -> None:
        super().__init__()
        time_size = 128
        context_size = time_size + feature_size
        self.time = nn.Sequential(
            TimeFeatures(steps, time_size, longest_period=10_000),
            nn.Linear(time_size, 4 * time_size),
            nn.Mish(),
            nn.Linear(4 * time_size, time_size),
        )
        rising = list(pairwise(reversed(widths)))  # (wide, narrow), deepest first
        self.down = nn.ModuleList(_Level(a, b, context_size) for a, b in pairwise((action_size, *widths)))
        self.halve = nn.ModuleList(nn.Conv1d(w, w, kernel_size=3, stride=2, padding=1) for w in widths[:-1])
        self.middle = _Level(widths[-1], widths[-1], context_size)
        self.up = nn.ModuleList(_Level(2 * wide, narrow, context_size) for wide, narrow in rising)
        self.stretch = nn.ModuleList(nn.ConvTranspose1d(w, w, 4, stride=2, padding=1) for _, w in rising)
        self.exit = nn.Sequential(_convolution(widths[0], widths[0]), nn.Conv1d(widths[0], action_size, 1))

    def forward(self, noisy: Tensor, time: Tensor, features: Tensor) -> Tensor:
        context = nn.functional.mish(torch.cat([self.time(time), features], dim=1))
        signal = self.down[0](noisy.transpose(1, 2), context)
        skips = []  # as published, the first level has no skip connection
        for halve, level in zip(self.halve, self.down[1:], strict=True):
            signal = level(halve(signal), context)
            skips.append(signal)
        signal = self.middle(signal, context)
        for level, stretch in zip(self.up, self.stretch, strict=True):
            signal = stretch(level(torch.cat([signal, skips.pop()], dim=1), context))
        chunk: Tensor = self.exit(signal)
        return chunk.transpose(1, 2)
