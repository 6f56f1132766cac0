"""Draws training targets: chunks that lie in the desired set and that the policy finds likely."""

from typing import NamedTuple

import torch
from diffusers.schedulers.scheduling_ddpm import DDPMScheduler
from torch import Tensor

from setfleet.policy.diffusion import Condition, DiffusionPolicy
from setfleet.policy.graphs import padded_rows


class DesiredSets(NamedTuple):
    centre: Tensor  # (B, T, D)
    radius: Tensor  # (B, T, 1)
    rejected: Tensor | None = None  # (B, T, D): a-, or the centre where there is none
    times: Tensor | None = None  # (B,): the diffusion times to train at, if replay has chosen them

    def rows(self, chosen: Tensor) -> "DesiredSets":
        return DesiredSets._make(None if part is None else part[chosen] for part in self)

    def distance(self, chunk: Tensor) -> Tensor:
        distance: Tensor = torch.linalg.vector_norm(chunk - self.centre, dim=-1, keepdim=True)
        return distance


class Targets(NamedTuple):
    chunks: Tensor  # (B, T, D)
    inside: Tensor  # (B, T, 1): where the policy's own prediction was already in its ball


def gaussian_like(tensor: Tensor, generator: torch.Generator) -> Tensor:
    return torch.randn(tensor.shape, generator=generator, device=tensor.device)


@torch.no_grad()
def project(
    policy: DiffusionPolicy, condition: Condition, sets: DesiredSets, time: int, generator: torch.Generator
) -> Targets:
    """One network call: noise A+ to `time`, denoise it, and project each position onto its ball.

    Starting from A+ at moderate noise keeps the prediction in the same mode as the correction.
    """
    noisy = policy.alpha[time] * sets.centre + policy.sigma[time] * gaussian_like(sets.centre, generator)
    predicted = policy.denoise(noisy, time, condition)
    distance = sets.distance(predicted)
    share_kept = (sets.radius / distance.clamp(min=1e-12)).clamp(max=1)
    return Targets(sets.centre + share_kept * (predicted - sets.centre), distance <= sets.radius)


@torch.no_grad()
def snap(
    policy: DiffusionPolicy,
    condition: Condition,
    sets: DesiredSets,
    time: int,
    generator: torch.Generator,
    scheduler: DDPMScheduler,
) -> Targets:
    """The paper's sampler: DDPM steps from A+, each followed by a snap of outside positions back to a+.

    As in the authors' code, the steps are those of the inference grid at or below `time`.
    """
    chunks = sets.centre
    inside = torch.zeros_like(sets.radius, dtype=torch.bool)
    scale = policy.settings.offset_scale
    for step in (step for step in scheduler.timesteps.tolist() if step <= time):
        prediction = _predict_distinct_rows(policy, chunks, step, condition)
        stepped = scheduler.step(prediction / scale, step, chunks / scale, generator, return_dict=False)[0]
        stepped = (scale * stepped).clamp(-1, 1)
        inside = sets.distance(stepped) <= sets.radius
        chunks = torch.where(inside, stepped, sets.centre)
    return Targets(chunks, inside)


def _predict_distinct_rows(
    policy: DiffusionPolicy, chunks: Tensor, time: int, condition: Condition
) -> Tensor:
    """A window's copies start equal, and most are snapped back to being equal. They share one prediction."""
    inputs = torch.cat([part.flatten(1) for part in (chunks, *condition)], dim=1)
    is_new = torch.cat([inputs.new_ones(1, dtype=torch.bool), (inputs[1:] != inputs[:-1]).any(dim=1)])
    rows = is_new.nonzero().flatten()
    if policy.hardware.compile:
        rows = torch.nn.functional.pad(rows, (0, padded_rows(len(rows)) - len(rows)))
    prediction: Tensor = policy(chunks[rows], torch.full_like(rows, time), condition.rows(rows))
    return prediction[is_new.cumsum(0) - 1]
