"""The diffusion policy: a denoiser over chunks of normalised actions, and its DDIM sampler."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from setfleet.core.arrays import Array, Rows
from setfleet.core.spec import TaskSpec
from setfleet.policy.denoisers import FilmUNet, ResidualMLP
from setfleet.settings import PolicySettings

_STATE_LIMIT = 5.0  # normalised; an observation far outside its bounds must not blow up the loss


class Condition(NamedTuple):
    features: Tensor  # (B, F)
    anchor: Tensor  # (B, 1, D): the normalised action that predictions are offsets from; else zeros

    def repeated(self, copies: int) -> "Condition":
        return Condition(*(part.repeat_interleave(copies, dim=0) for part in self)) if copies > 1 else self


class DiffusionPolicy(nn.Module):
    """At diffusion time k, a chunk A is noised to alpha_k A + sigma_k eps."""

    alpha: Tensor  # (diffusion steps,)
    sigma: Tensor
    sampling_times: Tensor  # (inference steps,), falling

    def __init__(self, spec: TaskSpec, settings: PolicySettings) -> None:
        super().__init__()
        self.spec = spec
        self.settings = settings
        self.chunk_shape = (settings.horizon, spec.action.size)
        shared = (settings.history * spec.state.size, settings.widths, settings.diffusion_steps)
        self.denoiser: nn.Module
        if settings.network == "mlp":
            self.denoiser = ResidualMLP(self.chunk_shape, *shared)
        else:
            self.denoiser = FilmUNet(spec.action.size, *shared)
        self.register_buffer("alpha", torch.zeros(settings.diffusion_steps))
        self.register_buffer("sigma", torch.zeros(settings.diffusion_steps))
        self.register_buffer("sampling_times", torch.zeros(settings.inference_steps, dtype=torch.long))

    def set_schedule(self, alphas_cumprod: Tensor, sampling_times: Tensor) -> None:
        self.alpha.copy_(alphas_cumprod.sqrt())
        self.sigma.copy_((1 - alphas_cumprod).sqrt())
        self.sampling_times.copy_(sampling_times)

    def tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(np.array(array, np.float32, order="C")).to(self.alpha.device)

    def condition(self, observations: Rows) -> Condition:
        """From (B, history) observation records."""
        state = self.spec.normalised_state(observations).clip(-_STATE_LIMIT, _STATE_LIMIT)
        anchor = np.zeros((len(observations), 1, self.spec.action.size), np.float32)
        if self.settings.anchored and self.spec.anchor:
            newest, box = observations[self.spec.anchor][:, -1:], self.spec.action
            size = newest.shape[-1]
            anchor[..., :size] = (newest - box.centre[:size]) / box.half_range[:size]
        return Condition(self.tensor(state).flatten(1), self.tensor(anchor))

    def add_noise(self, chunk: Tensor, noise: Tensor, time: Tensor) -> Tensor:
        return self.alpha[time, None, None] * chunk + self.sigma[time, None, None] * noise

    def forward(self, noisy: Tensor, time: Tensor, condition: Condition) -> Tensor:
        """Predicts the clean chunk or the noise, as `settings.prediction` says."""
        centred = noisy - self.alpha[time, None, None] * condition.anchor
        prediction: Tensor = self.denoiser(centred, time, condition.features) + condition.anchor
        return prediction

    def separate(self, noisy: Tensor, time: int, condition: Condition) -> tuple[Tensor, Tensor]:
        """Splits a noisy chunk into the clean chunk, clipped to [-1, 1], and the noise."""
        prediction = self(noisy, torch.full((len(noisy),), time, device=noisy.device), condition)
        alpha, sigma = self.alpha[time], self.sigma[time]
        if self.settings.prediction == "sample":
            return prediction.clamp(-1, 1), (noisy - alpha * prediction) / sigma
        return ((noisy - sigma * prediction) / alpha).clamp(-1, 1), prediction

    @torch.inference_mode()
    def sample(self, condition: Condition, noise: Tensor) -> Tensor:
        """Deterministic DDIM from `noise` (B, T, D), step for step as diffusers' DDIMScheduler does it."""
        stride = self.settings.diffusion_steps // self.settings.inference_steps
        chunk = noise
        for time in self.sampling_times.tolist():
            chunk, noise = self.separate(chunk, time, condition)
            if time >= stride:
                chunk = self.alpha[time - stride] * chunk + self.sigma[time - stride] * noise
        return chunk

    def plan(self, observations: Rows, seeds: Sequence[Sequence[int]]) -> Array:
        """(B, history) records -> (B, steps, D) actions in physical units, starting with the present step.

        Each row has its own seed, so its noise does not depend on which rows share the batch.
        """
        noise = [np.random.default_rng(seed).standard_normal(self.chunk_shape, np.float32) for seed in seeds]
        chunks = self.sample(self.condition(observations), self.tensor(np.stack(noise)))
        return self.spec.action.denormalise(chunks[:, self.settings.past_actions :].cpu().numpy())
