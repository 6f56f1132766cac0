"""One loss per method. Each is a pure function of the models, a batch and a generator."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from setfleet.learner.targets import DesiredSets, Targets, gaussian_like
from setfleet.policy.diffusion import Condition, DiffusionPolicy

_PREFERENCE_WEIGHT = 0.01
TargetSampler = Callable[[Condition, DesiredSets, torch.Generator], Targets]


class Loss(NamedTuple):
    value: Tensor
    inside_share: Tensor | None = None  # near zero, SDP has become behaviour cloning


LossFunction = Callable[
    [DiffusionPolicy, Condition, DesiredSets, torch.Generator, TargetSampler], Loss | Tensor
]


def _draw_noise(
    policy: DiffusionPolicy, sets: DesiredSets, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    like = sets.centre
    time = torch.randint(len(policy.alpha), (len(like),), generator=generator, device=like.device)
    return time if sets.times is None else sets.times, gaussian_like(like, generator)


def _squared_errors(
    policy: DiffusionPolicy, condition: Condition, targets: Tensor, known: Tensor, time: Tensor, noise: Tensor
) -> Tensor:
    """(B, T, D), and zero where nothing is `known`."""
    prediction = policy(policy.add_noise(targets, noise, time), time, condition)
    wanted = targets if policy.settings.prediction == "sample" else noise
    errors: Tensor = (prediction - wanted).square() * known
    return errors


def _denoising_error(
    policy: DiffusionPolicy, condition: Condition, targets: Tensor, known: Tensor, time: Tensor, noise: Tensor
) -> Tensor:
    """Summed over the action's dimensions and averaged over the rest, as in the authors' code."""
    return _squared_errors(policy, condition, targets, known, time, noise).sum() / known.numel()


def dp_loss(
    policy: DiffusionPolicy,
    condition: Condition,
    sets: DesiredSets,
    generator: torch.Generator,
    draw_targets: TargetSampler,
) -> Loss:
    """Diffusion Policy: every ball shrinks to its centre."""
    time, noise = _draw_noise(policy, sets, generator)
    return Loss(_denoising_error(policy, condition, sets.centre, sets.radius.isfinite(), time, noise))


def sdp_loss(
    policy: DiffusionPolicy,
    condition: Condition,
    sets: DesiredSets,
    generator: torch.Generator,
    draw_targets: TargetSampler,
) -> Loss:
    """Set-Supervised Diffusion Policy: the same loss, on targets drawn from inside the sets."""
    time, noise = _draw_noise(policy, sets, generator)  # first, so that it is the noise of `dp_loss`
    targets = draw_targets(condition, sets, generator)
    known = sets.radius.isfinite()
    error = _denoising_error(policy, condition, targets.chunks, known, time, noise)
    return Loss(error, (targets.inside & known).sum() / known.sum())


def dpo_loss(
    policy: DiffusionPolicy,
    condition: Condition,
    sets: DesiredSets,
    generator: torch.Generator,
    draw_targets: TargetSampler,
) -> Loss:
    """The paper's DP-DPO, which has no reference model: l(A+) - 0.01 log sigmoid((l(A-) - l(A+)) / 2).

    l is a chunk's mean squared error. Both chunks get the same time, and each its own noise.
    """
    assert sets.rejected is not None
    time, noise = _draw_noise(policy, sets, generator)
    known = sets.radius.isfinite()
    taught, rejected = (
        _squared_errors(policy, condition, chunks, known, time, own_noise).mean(dim=(1, 2))
        for chunks, own_noise in ((sets.centre, noise), (sets.rejected, gaussian_like(noise, generator)))
    )
    preference = torch.nn.functional.logsigmoid((rejected - taught) / 2)
    return Loss(noise.shape[2] * (taught - _PREFERENCE_WEIGHT * preference).mean())  # on `dp_loss`'s scale


LOSSES: dict[str, LossFunction] = {"sdp": sdp_loss, "dp": dp_loss, "dpo": dpo_loss}
