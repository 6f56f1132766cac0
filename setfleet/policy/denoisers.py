"""What a denoiser is, and the two that suit a CPU."""

import math

import torch
from torch import Tensor, nn

Context = tuple[Tensor, ...]  # each with one row per chunk


class Denoiser(nn.Module):
    """`denoiser(noisy, *denoiser.context(time, features))` maps chunks (B, T, D) to (B, T, D).

    The context does not depend on the chunk, so a sampler computes it for all its steps at once.
    """

    def context(self, time: Tensor, features: Tensor) -> Context:
        """From diffusion times (...) and features (..., F)."""
        raise NotImplementedError


class TimeFeatures(nn.Module):
    """Sines and cosines of the diffusion time, as a lookup table."""

    table: Tensor

    def __init__(self, diffusion_steps: int, size: int, longest_period: float) -> None:
        super().__init__()
        rates = torch.logspace(0, -math.log10(longest_period), size // 2)
        angles = torch.arange(diffusion_steps)[:, None] * rates
        self.register_buffer("table", torch.cat([angles.sin(), angles.cos()], dim=1))

    def forward(self, time: Tensor) -> Tensor:
        return nn.functional.embedding(time, self.table)


def cosine_basis(length: int) -> Tensor:
    """(frequencies, positions), orthonormal, slowest first."""
    places = torch.arange(length)
    return nn.functional.normalize(torch.cos(math.pi * places[:, None] * (places + 0.5) / length))


class ResidualMLP(Denoiser):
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
        trunk = widths[0]
        time_size = 16
        horizon = chunk_shape[0]
        chunk_size = math.prod(chunk_shape)
        self.register_buffer("cosines", cosine_basis(horizon) / (1 + torch.arange(horizon)[:, None]) ** 1.5)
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
        # For one robot, calling a module or looking up its weights takes as long as its arithmetic.
        self._block_weights = [tuple(block.parameters()) for block in self.blocks]
        self._end_weights = (self.entry.weight, self.exit.weight, self.exit.bias)

    def context(self, time: Tensor, features: Tensor) -> Context:
        seen = torch.cat([self.time(time), features], dim=-1)
        shift = nn.functional.linear(seen, self.entry.weight[:, -seen.shape[-1] :], self.entry.bias)
        return self.fade[time] * self.cosines, shift

    def forward(self, noisy: Tensor, faded_cosines: Tensor, shift: Tensor) -> Tensor:
        linear, (entry, *exit) = nn.functional.linear, self._end_weights
        components = torch.bmm(faded_cosines, noisy).flatten(1)
        hidden = torch.addmm(shift, components, entry[:, : components.shape[1]].T)
        for gain, offset, widen, widen_bias, narrow, narrow_bias in self._block_weights:
            wide = linear(torch.layer_norm(hidden, gain.shape, gain, offset), widen, widen_bias)
            hidden = hidden + linear(nn.functional.silu(wide), narrow, narrow_bias)
        return linear(hidden, *exit).view_as(noisy)


class LocalMLP(Denoiser):
    """The MLP, and a path on which each position sees its noisy neighbours and nothing else.

    The MLP alone is blind to fast motion in its input, so it smooths whatever it is taught, at every
    diffusion time. This one keeps the detail, as a U-Net does, in a fraction of the time.
    """

    _REACH, _WIDTH = 2, 48  # positions each way; hidden units for each position

    def __init__(
        self, chunk_shape: tuple[int, int], feature_size: int, widths: tuple[int, ...], steps: int
    ) -> None:
        super().__init__()
        action_size, time_size = chunk_shape[1], 16
        self.coarse = ResidualMLP(chunk_shape, feature_size, widths, steps)
        self.time = nn.Sequential(
            TimeFeatures(steps, time_size, longest_period=steps), nn.Linear(time_size, 2 * self._WIDTH + 1)
        )
        self.entry = nn.Linear((2 * self._REACH + 1) * action_size, self._WIDTH)
        self.exit = nn.Linear(self._WIDTH, action_size)
        with torch.no_grad():
            self.exit.weight *= 0.1

    def context(self, time: Tensor, features: Tensor) -> Context:
        gain, shift, kept = self.time(time).unsqueeze(-2).split(self._WIDTH, dim=-1)
        trust = self.coarse.fade[time] / self.coarse.fade[0]  # from 1 without noise to 0 with nothing else
        return *self.coarse.context(time, features), trust, 1 + gain, shift, 1 + kept

    def forward(self, noisy: Tensor, *context: Tensor) -> Tensor:
        *of_coarse, trust, gain, shift, kept = context
        coarse = self.coarse.forward(noisy, *of_coarse)
        detail = (noisy - coarse) * trust
        padded = nn.functional.pad(detail, (0, 0, self._REACH, self._REACH))
        neighbours = padded.unfold(1, 2 * self._REACH + 1, 1).flatten(2)
        hidden = nn.functional.silu(torch.addcmul(shift, gain, self.entry(neighbours)))
        result: Tensor = coarse + kept * detail + self.exit(hidden)
        return result
