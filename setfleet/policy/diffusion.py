"""The diffusion policy: a denoiser over chunks of normalised actions, and its DDIM sampler."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from setfleet.core.arrays import Array, Rows
from setfleet.core.spec import TaskSpec
from setfleet.policy.denoisers import Denoiser, LocalMLP, ResidualMLP
from setfleet.policy.encoders import KEYPOINTS, make_encoder
from setfleet.policy.hardware import Hardware
from setfleet.policy.scorer import Scorer
from setfleet.policy.unet import FilmUNet
from setfleet.settings import PolicySettings

_STATE_LIMIT = 5.0  # normalised; an observation far outside its bounds must not blow up the loss


class Condition(NamedTuple):
    features: Tensor  # (B, F)
    anchor: Tensor  # (B, 1, D): the normalised action that predictions are offsets from; else zeros
    axes: Tensor  # (B, D, D): the columns are the axes that predictions are made along; else (B, 0, 0)

    def rows(self, chosen: Tensor) -> "Condition":
        return Condition(*(part[chosen] for part in self))

    def repeated(self, copies: int) -> "Condition":
        return Condition(*(part.repeat_interleave(copies, dim=0) for part in self)) if copies > 1 else self


class _Step(NamedTuple):
    """Of DDIM, in plain floats, because a GPU is slow to ask."""

    alpha: float = 0.5
    sigma: float = 0.5
    next_alpha: float = 1.0
    next_sigma: float = 0.0
    drift: float = 0.0  # of the anchor: with uneven steps, diffusers aims beside the time that comes next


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

    def __init__(self, spec: TaskSpec, settings: PolicySettings, hardware: Hardware = Hardware()) -> None:
        super().__init__()
        self.hardware = hardware
        self.spec = spec
        self.settings = settings
        self.chunk_shape = (settings.horizon, spec.action.size)
        # With a heading, where the frame stands does not matter; it would only help to memorise.
        placing = {*spec.anchors, spec.heading} if settings.anchored and spec.heading else set()
        self._used = np.array([key not in placing for key, box in spec.observations.items() for _ in box.low])
        self.encoders = nn.ModuleList(make_encoder(settings) for _ in spec.images)
        seen = len(spec.images) * settings.image_history * 2 * KEYPOINTS
        self.feature_size = settings.history * spec.state.size + seen
        shared = (self.feature_size, settings.widths, settings.diffusion_steps)
        self.denoiser: Denoiser
        self.traced_denoiser: Callable[..., Tensor] | None = None  # a planner may put one in
        if settings.network == "mlp":
            self.denoiser = ResidualMLP(self.chunk_shape, *shared)
        elif settings.network == "local":
            self.denoiser = LocalMLP(self.chunk_shape, *shared)
        else:
            self.denoiser = FilmUNet(spec.action.size, *shared)
        self.scorer = Scorer(self.chunk_shape, self.feature_size) if settings.scorer else None
        self.register_buffer("alpha", torch.zeros(settings.diffusion_steps))
        self.register_buffer("sigma", torch.zeros(settings.diffusion_steps))
        self.register_buffer("sampling_times", torch.zeros(settings.inference_steps, dtype=torch.long))
        self._steps = [_Step()] * settings.inference_steps
        self.register_load_state_dict_post_hook(DiffusionPolicy._read_schedule)  # type: ignore[no-untyped-call]

    def set_schedule(self, alphas_cumprod: Tensor, sampling_times: Tensor) -> None:
        self.alpha.copy_(alphas_cumprod.sqrt())
        self.sigma.copy_(self.settings.offset_scale * (1 - alphas_cumprod).sqrt())
        self.sampling_times.copy_(sampling_times)
        self._read_schedule()

    def for_planning(self) -> Self:
        """Stores the bulk of the weights in the format that they are used in, which rules out training."""
        for module in self.modules() if self.hardware.bf16 else ():
            if isinstance(module, nn.Conv1d | nn.ConvTranspose1d | nn.Conv2d):
                module.bfloat16()
        return self

    def tensor(self, array: Array) -> Tensor:
        return self.hardware.upload(np.asarray(array, np.float32))

    def condition(self, observations: Rows, crops: np.random.Generator | None = None) -> Condition:
        """Each key of `observations` gives (B, history, ...). `crops` makes crops random, not central."""
        return self.encode(*self.upload(observations, crops))

    def upload(self, observations: Rows, crops: np.random.Generator | None = None) -> list[Tensor]:
        """The half of `condition` that runs on the CPU, and gives the arguments of `encode`."""
        spec, settings, box = self.spec, self.settings, self.spec.action
        nothing = np.empty((len(observations), settings.history, 0), np.float32)  # there may be only cameras
        state = np.concatenate([nothing, *(observations[key] for key in spec.observations)], axis=2)
        state = spec.state.normalise(state).clip(-_STATE_LIMIT, _STATE_LIMIT) * self._used
        anchor = np.zeros((len(observations), 1, box.size), np.float32)
        for key, start in spec.anchors.items() if settings.anchored else ():
            span = slice(start, start + spec.observations[key].size)
            anchor[..., span] = (observations[key][:, -1:] - box.centre[span]) / box.half_range[span]
        axes = np.empty((len(observations), 0, 0))
        if settings.anchored and spec.heading:
            cos, sin = observations[spec.heading][:, -1].T
            axes = np.array([[cos, -sin], [sin, cos]]).transpose(2, 0, 1)
        newest = slice(-settings.image_history, None)
        frames = (_cropped(observations[key][:, newest], settings.crop, crops) for key in spec.images)
        return [*map(self.tensor, (state, anchor, axes)), *map(self.hardware.upload, frames)]

    def encode(self, state: Tensor, anchor: Tensor, axes: Tensor, *cameras: Tensor) -> Condition:
        features = [state.flatten(1)]
        for frames, encoder in zip(cameras, self.encoders, strict=True):
            pixels = frames.flatten(0, 1).permute(0, 3, 1, 2) / 127.5 - 1
            with self.hardware.precision():
                features.append(encoder(pixels).float().reshape(len(state), -1))
        return Condition(torch.cat(features, dim=1), anchor, axes)

    def add_noise(self, chunk: Tensor, noise: Tensor, time: Tensor) -> Tensor:
        return self.alpha[time, None, None] * chunk + self.sigma[time, None, None] * noise

    def forward(self, noisy: Tensor, time: Tensor, condition: Condition) -> Tensor:
        """Predicts the clean chunk or the noise, as `settings.prediction` says."""
        scale = self.settings.offset_scale
        context = self.denoiser.context(time, condition.features)
        centred = (noisy - self.alpha[time, None, None] * condition.anchor) / scale
        with self.hardware.precision():
            return condition.anchor.add(self._offsets(centred, context, condition.axes), alpha=scale)

    def relative(self, chunks: Tensor, condition: Condition) -> Tensor:
        """Chunks (..., B, T, D) as the denoiser and the scorer see them."""
        offsets = (chunks - condition.anchor) / self.settings.offset_scale
        return offsets @ condition.axes if condition.axes.numel() else offsets

    def margins(self, chunks: Tensor, condition: Condition) -> Tensor:
        assert self.scorer
        margins: Tensor = self.scorer(condition.features, self.relative(chunks, condition))
        return margins

    def denoise(self, noisy: Tensor, time: int, condition: Condition) -> Tensor:
        """The clean chunk, as one network call sees it."""
        clean: Tensor = self(noisy, torch.full((len(noisy),), time, device=noisy.device), condition)
        if self.settings.prediction == "epsilon":
            clean = (noisy - self.sigma[time] * clean) / self.alpha[time]
        return clean.clamp(-1, 1)

    @torch.inference_mode()
    def sample(self, condition: Condition, noise: Tensor, guide: Sequence[Tensor] = ()) -> Tensor:
        """Deterministic DDIM from `noise` (B, T, D), step for step as diffusers' DDIMScheduler does it.

        It works on offsets from the anchor throughout, which saves a third of the operations. A `guide`
        is a chunk and the weights with which to blend it in.
        """
        (features, anchor, axes), scale, steps = condition, self.settings.offset_scale, self._steps
        times = self.sampling_times[:, None].expand(-1, len(noise))
        contexts = self.denoiser.context(times, features.expand(len(steps), -1, -1))
        low = anchor.add(1).div_(-scale)
        high = anchor.sub(1).div_(-scale)
        noisy = noise.sub(anchor, alpha=steps[0].alpha / scale)
        predicts_noise = self.settings.prediction == "epsilon"
        wanted = (guide[0] - anchor) / scale if guide else None
        shares = nn.functional.normalize(guide[1], p=1) if guide else noise
        with self.hardware.precision():
            for (alpha, sigma, next_alpha, next_sigma, drift), *context in zip(steps, *contexts, strict=True):
                output = self._offsets(noisy, context, axes)
                clean = noisy.sub(output, alpha=sigma).div_(alpha) if predicts_noise else output
                if wanted is not None:
                    # While noise still leaves the mode open, the whole chunk moves with its guided part.
                    shift = ((wanted - clean) * shares).sum(dim=1, keepdim=True)
                    clean = clean.add(shift, alpha=sigma).lerp(wanted, guide[1])
                if predicts_noise and wanted is None:
                    residue = output
                else:
                    residue = noisy.sub_(clean, alpha=alpha)
                    next_sigma = next_sigma / sigma
                noisy = clean.clamp(low, high).mul_(next_alpha).add_(residue, alpha=next_sigma)
                if drift:
                    noisy.add_(anchor, alpha=drift)
        return anchor.add(noisy, alpha=scale)

    def _offsets(self, centred: Tensor, context: Sequence[Tensor], axes: Tensor) -> Tensor:
        """Anchors and contexts stay in fp32, so low precision blurs only the offsets."""
        denoiser = self.traced_denoiser or self.denoiser.forward
        offsets: Tensor = denoiser(centred @ axes if axes.numel() else centred, *context)
        return (offsets @ axes.mT if axes.numel() else offsets).float()

    def _read_schedule(self, *unused: object) -> None:
        stride = self.settings.diffusion_steps // self.settings.inference_steps
        scale = self.settings.offset_scale
        alphas, sigmas = [*self.alpha.tolist(), 1.0], [*(self.sigma / scale).tolist(), 0.0]  # last: clean
        times = self.sampling_times.tolist()
        self._steps = []
        for time, following in zip(times, [*times[1:], -1], strict=True):
            reached = max(time - stride, -1)
            drift = (alphas[reached] - alphas[following]) / scale
            self._steps.append(_Step(alphas[time], sigmas[time], alphas[reached], sigmas[reached], drift))
