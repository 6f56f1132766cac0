"""Chunks per second, against diffusers' DDIM loop for one robot at a time, on the same network and steps."""

from typing import Any

import torch

from benchmarks.reference import Reference
from benchmarks.timing import Result, more_is_better, rates
from benchmarks.workloads import CPU_UNET, can, make_learner, planning, random_windows
from setfleet.policy.planner import Planner
from setfleet.settings import Compute


def _compare(preset: str, network: dict[str, Any], robots: int, seconds: float) -> Result:
    config, spec = can(preset, policy=network)
    bundle = make_learner(config, spec).export()
    windows = random_windows(config, spec, robots)
    reference = Reference(bundle, config.learner)

    def baseline() -> int:
        noise = torch.randn(1, config.policy.horizon, spec.action.size)
        return len(spec.action.denormalise(reference.sample(windows["observation"][:1], noise).numpy()))

    planner = Planner(bundle, Compute(precision="fp32"))
    return more_is_better(*rates(planning(planner, windows), baseline, seconds), "chunks/s")


def measure(quick: bool) -> Result:
    """The headline is the default network with one robot."""
    recipes: dict[str, Any] = {"mlp": ("fast", {})} | ({} if quick else {"unet": ("paper", CPU_UNET)})
    cases = {
        f"{name}_{robots}": _compare(preset, network, robots, 0.05 if quick else 2)
        for name, (preset, network) in recipes.items()
        for robots in (1, 64)
    }
    return {**cases["mlp_1"], "cases": cases}
