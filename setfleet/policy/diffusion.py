"""The diffusion policy: a denoiser over chunks of normalised actions, and its DDIM sampler."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from setfleet.core.arrays import Array, Rows
from setfleet.core.spec import TaskSpec
from setfleet.policy.denoisers import FilmUNet, ResidualMLP
from setfleet.policy.encoders import KEYPOINTS, resnet18, small_encoder
from setfleet.settings import PolicySettings

_STATE_LIMIT = 5.0  # normalised; an observation far outside its bounds must not blow up the loss


class Condition(NamedTuple):
    features: Tensor  # (B, F)
    anchor: Tensor  # (B, 1, D): the normalised action that predictions are offsets from; else zeros
    axes: Tensor  # (B, D, D): the columns are the axes that predictions are made along; else (B, 0, 0)

    def repeated(self, copies: int) -> "Condition":
        return Condition(*(part.repeat_interleave(copies, dim=0) for part in self)) if copies > 1 else self


def _cropped(frames: Array, margin: int, random: np.random.Generator | None) -> Array:
    """(B, history, H, W, 3), less `margin` pixels each way; the frames of one history alike."""
    height, width = frames.shape[2] - margin, frames.shape[3] - margin
    corners = (
        random.integers(margin + 1, size=(len(frames), 2)) if random else [[margin // 2] * 2] * len(frames)
    )
    return np.stack(
        [row[:, y : y + height, x : x + width] for row, (y, x) in zip(frames, corners, strict=True)]
    )


class DiffusionPolicy(nn.Module):
    """At diffusion time k, a chunk A is noised to alpha_k A + sigma_k eps.

    sigma includes `offset_scale`: modes that lie closer together than the least noise cannot be told apart.
    """

    alpha: Tensor  # (diffusion steps,)
    sigma: Tensor
    sampling_times: Tensor  # (inference steps,), falling

    def __init__(self, spec: TaskSpec, settings: PolicySettings) -> None:
        super().__init__()
        self.spec = spec
        self.settings = settings
        self.chunk_shape = (settings.horizon, spec.action.size)
        # With a heading, where the frame stands does not matter; it would only help to memorise.
        placing = {*spec.anchors, spec.heading} if settings.anchored and spec.heading else set()
        self._used = np.array([key not in placing for key, box in spec.observations.items() for _ in box.low])
        make_encoder = small_encoder if settings.encoder == "small" else resnet18
        self.encoders = nn.ModuleList(make_encoder() for _ in spec.images)
        seen = len(spec.images) * settings.image_history * 2 * KEYPOINTS
        shared = (settings.history * spec.state.size + seen, settings.widths, settings.diffusion_steps)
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
        self.sigma.copy_(self.settings.offset_scale * (1 - alphas_cumprod).sqrt())
        self.sampling_times.copy_(sampling_times)

    def tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(np.array(array, np.float32, order="C")).to(self.alpha.device)

    def condition(self, observations: Rows, crops: np.random.Generator | None = None) -> Condition:
        """From (B, history) observation records. `crops` crops pictures at random, not centrally."""
        state = self.spec.normalised_state(observations).clip(-_STATE_LIMIT, _STATE_LIMIT)
        features = [self.tensor(state * self._used).flatten(1)]
        for key, encoder in zip(self.spec.images, self.encoders, strict=True):
            frames = _cropped(observations[key][:, -self.settings.image_history :], self.settings.crop, crops)
            pixels = (
                torch.from_numpy(frames).to(self.alpha.device).flatten(0, 1)
            )  # bytes until they are there
            features.append(encoder(pixels.permute(0, 3, 1, 2) / 127.5 - 1).reshape(len(observations), -1))
        anchor, box = np.zeros((len(observations), 1, self.spec.action.size), np.float32), self.spec.action
        for key, start in self.spec.anchors.items() if self.settings.anchored else ():
            span = slice(start, start + self.spec.observations[key].size)
            anchor[..., span] = (observations[key][:, -1:] - box.centre[span]) / box.half_range[span]
        axes = np.empty((len(observations), 0, 0))
        if self.settings.anchored and self.spec.heading:
            cos, sin = observations[self.spec.heading][:, -1].T
            axes = np.array([[cos, -sin], [sin, cos]]).transpose(2, 0, 1)
        return Condition(torch.cat(features, dim=1), self.tensor(anchor), self.tensor(axes))

    def add_noise(self, chunk: Tensor, noise: Tensor, time: Tensor) -> Tensor:
        return self.alpha[time, None, None] * chunk + self.sigma[time, None, None] * noise

    def forward(self, noisy: Tensor, time: Tensor, condition: Condition) -> Tensor:
        """Predicts the clean chunk or the noise, as `settings.prediction` says."""
        centred = (noisy - self.alpha[time, None, None] * condition.anchor) / self.settings.offset_scale
        if condition.axes.numel():
            offsets = self.denoiser(centred @ condition.axes, time, condition.features) @ condition.axes.mT
        else:
            offsets = self.denoiser(centred, time, condition.features)
        prediction: Tensor = condition.anchor + self.settings.offset_scale * offsets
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
        chunk = self.settings.offset_scale * noise
        for time in self.sampling_times.tolist():
            chunk, noise = self.separate(chunk, time, condition)
            if time >= stride:
                chunk = self.alpha[time - stride] * chunk + self.sigma[time - stride] * noise
        return chunk

    @torch.inference_mode()
    def plan(self, observations: Rows, seeds: Sequence[Sequence[int]]) -> Array:
        """(B, history) records -> (B, steps, D) actions in physical units, starting with the present step.

        Each row has its own seed, so its noise does not depend on which rows share the batch.
        """
        noise = [np.random.default_rng(seed).standard_normal(self.chunk_shape, np.float32) for seed in seeds]
        chunks = self.sample(self.condition(observations), self.tensor(np.stack(noise)))
        return self.spec.action.denormalise(chunks[:, self.settings.past_actions :].cpu().numpy())
