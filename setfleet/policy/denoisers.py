"""Networks that map (noisy chunk (B, T, D), diffusion time (B,), features (B, F)) to (B, T, D)."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn


class TimeFeatures(nn.Module):
    """Sines and cosines of the diffusion time, as a lookup table."""

    table: Tensor

    def __init__(self, diffusion_steps: int, size: int, longest_period: float) -> None:
        super().__init__()
        rates = torch.logspace(0, -math.log10(longest_period), size // 2)
        angles = torch.arange(diffusion_steps)[:, None] * rates
        self.register_buffer("table", torch.cat([angles.sin(), angles.cos()], dim=1))

    def forward(self, time: Tensor) -> Tensor:
        return self.table[time]


class ResidualMLP(nn.Module):
    """Sees the whole chunk as one vector. Small, and all matrix products, so it suits a CPU.

    What tells one mode from another is the chunk's slow motion, once the noise is low enough. So the
    noisy chunk enters as cosine components, faded with frequency and with diffusion time. Fed raw, it
    gives at least twice as many samples between two modes.
    """

    cosines: Tensor  # (T, T)
    fade: Tensor  # (diffusion steps, 1, 1)

    def __init__(
        self, chunk_shape: tuple[int, int], feature_size: int, widths: tuple[int, ...], steps: int
    ) -> None:
        super().__init__()
        trunk, time_size, horizon, chunk_size = widths[0], 16, chunk_shape[0], math.prod(chunk_shape)
        frequency = torch.arange(horizon)[:, None]
        cosines = torch.cos(math.pi * frequency * (torch.arange(horizon) + 0.5) / horizon)
        self.register_buffer("cosines", nn.functional.normalize(cosines) / (1 + frequency) ** 1.5)
        self.register_buffer("fade", 5 * torch.linspace(1, 0, steps)[:, None, None] ** 2)
        self.time = TimeFeatures(steps, time_size, longest_period=steps)
        self.entry = nn.Linear(chunk_size + time_size + feature_size, trunk)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(trunk), nn.Linear(trunk, width), nn.SiLU(), nn.Linear(width, trunk))
            for width in widths
        )
        self.exit = nn.Linear(trunk, chunk_size)
        with torch.no_grad():
            self.entry.weight[:, :chunk_size] *= 0.1  # so that it learns to use the observation first
            self.entry.weight[:, -feature_size:] *= 3
            self.exit.weight *= 0.1

    def forward(self, noisy: Tensor, time: Tensor, features: Tensor) -> Tensor:
        components = self.fade[time] * (self.cosines @ noisy)
        hidden = self.entry(torch.cat([components.flatten(1), self.time(time), features], dim=1))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        chunk: Tensor = self.exit(hidden)
        return chunk.view_as(noisy)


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


class FilmUNet(nn.Module):
    """The 1-D U-Net of Diffusion Policy (Chi et al., 2023), which convolves along the chunk."""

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
