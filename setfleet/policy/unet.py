"""The 1-D U-Net of Diffusion Policy (Chi et al., 2023). Signals are (B, T, channels)."""

from collections.abc import Iterator
from itertools import pairwise

import torch
from torch import Tensor, nn

from setfleet.policy.convolution import ChunkConvolution, is_bulk_on_cpu
from setfleet.policy.denoisers import Context, Denoiser, TimeFeatures


class _NormalisedMish(nn.GroupNorm):
    def forward(self, input: Tensor) -> Tensor:
        # As a channels-last picture of height one, which GroupNorm reads without a copy.
        signal = super().forward(input[:, None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1).squeeze(1)
        if is_bulk_on_cpu(signal):  # the same function from one exponential, in a third of the time
            negated = -signal
            return torch.addcdiv(negated, signal, 0.5 + 0.5 * negated.sigmoid().square())
        return nn.functional.mish(signal)


def _convolution(channels_in: int, channels_out: int) -> nn.Sequential:
    return nn.Sequential(ChunkConvolution(channels_in, channels_out, 5), _NormalisedMish(8, channels_out))


class _FilmBlock(nn.Module):
    """Two convolutions, with a scale and shift per channel from the context between them."""

    def __init__(self, channels_in: int, channels_out: int, context_size: int) -> None:
        super().__init__()
        self.first = _convolution(channels_in, channels_out)
        self.film = nn.Linear(context_size, 2 * channels_out)
        self.second = _convolution(channels_out, channels_out)
        same = channels_in == channels_out
        self.shortcut = nn.Identity() if same else ChunkConvolution(channels_in, channels_out, 1)

    def forward(self, signal: Tensor, film: Tensor) -> Tensor:
        scale, shift = film.chunk(2, dim=2)
        result: Tensor = self.second(torch.addcmul(shift, scale, self.first(signal))) + self.shortcut(signal)
        return result


class _Level(nn.Module):
    def __init__(self, channels_in: int, channels_out: int, context_size: int) -> None:
        super().__init__()
        self.first = _FilmBlock(channels_in, channels_out, context_size)
        self.second = _FilmBlock(channels_out, channels_out, context_size)

    def forward(self, signal: Tensor, films: Iterator[Tensor]) -> Tensor:
        result: Tensor = self.second(self.first(signal, next(films)), next(films))
        return result


class FilmUNet(Denoiser):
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
        last = widths[0]
        self.exit = nn.Sequential(_convolution(last, last), ChunkConvolution(last, action_size, 1))
        self._films = [block.film for block in self.modules() if isinstance(block, _FilmBlock)]  # in order

    def context(self, time: Tensor, features: Tensor) -> Context:
        seen = nn.functional.mish(torch.cat([self.time(time), features], dim=-1)).unsqueeze(-2)
        return tuple(film(seen) for film in self._films)

    def forward(self, noisy: Tensor, *context: Tensor) -> Tensor:
        films = iter(context)
        first, *deeper = self.down
        signal = first(noisy, films)
        skips = []  # as published, the first level has no skip connection
        for halve, level in zip(self.halve, deeper, strict=True):
            signal = level(halve(signal.mT).mT.contiguous(), films)
            skips.append(signal)
        signal = self.middle(signal, films)
        for level, stretch in zip(self.up, self.stretch, strict=True):
            signal = stretch(level(torch.cat([signal, skips.pop()], dim=2), films).mT).mT.contiguous()
        chunk: Tensor = self.exit(signal)
        return chunk
