"""The noise schedule. It comes from diffusers and is then stored with the weights.

diffusers takes over a second to import, so only the learner loads it.
"""

from typing import Any

from diffusers.schedulers.scheduling_ddpm import DDPMScheduler

from setfleet.settings import PolicySettings


def scheduler_config(settings: PolicySettings) -> dict[str, Any]:
    return {
        "num_train_timesteps": settings.diffusion_steps,
        "beta_schedule": "squaredcos_cap_v2",
        "prediction_type": settings.prediction,
        "clip_sample": True,
        "timestep_spacing": settings.spacing,
    }


def make_scheduler(settings: PolicySettings) -> DDPMScheduler:
    """It steps chunks that are divided by `offset_scale`, so that its noise has the policy's size."""
    scheduler: DDPMScheduler = DDPMScheduler(
        **scheduler_config(settings), variance_type="fixed_small", clip_sample_range=1 / settings.offset_scale
    )
    scheduler.set_timesteps(settings.inference_steps)
    scheduler.timesteps = scheduler.timesteps[: settings.inference_steps]  # rounding can add a time of -1
    return scheduler
