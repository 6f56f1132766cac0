"""A loss of your own. From this folder: setfleet train reach:task --method loss:huber_sdp"""

import torch

from setfleet.learner.losses import TargetSampler
from setfleet.learner.targets import DesiredSets
from setfleet.policy.diffusion import Condition, DiffusionPolicy


def huber_sdp(
    policy: DiffusionPolicy,
    condition: Condition,
    sets: DesiredSets,
    generator: torch.Generator,
    draw_targets: TargetSampler,
) -> torch.Tensor:
    """Set supervision that outliers pull on less. Chunks are (batch, horizon, action size)."""
    targets = draw_targets(condition, sets, generator).chunks
    time = torch.randint(len(policy.alpha), (len(targets),), generator=generator, device=targets.device)
    noise = torch.randn(targets.shape, generator=generator, device=targets.device)
    prediction = policy(policy.add_noise(targets, noise, time), time, condition)
    wanted = targets if policy.settings.prediction == "sample" else noise
    errors = torch.nn.functional.huber_loss(prediction, wanted, reduction="none", delta=0.2)
    return (errors * sets.radius.isfinite()).mean()
