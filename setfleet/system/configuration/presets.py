"""Named recipes. Each records only how it differs from the defaults in `setfleet.settings`."""

from collections.abc import Mapping
from typing import Any

HUMAN = "human"  # as a teacher's name

_OFFLINE_UPDATES = 10_000

_PRESETS: dict[str, dict[str, Any]] = {
    "fast": {"stop_at_success": 0.98, "max_episodes": 150, "policy": {"scorer": True}},
    # Set-Supervised Diffusion Policy as its authors' code runs it, where that differs from their paper.
    "paper": {
        "max_episodes": 296,
        "max_steps": 500,
        "policy": {
            "network": "unet",
            "widths": [512, 1024, 2048],
            "prediction": "epsilon",
            "anchored": False,
            "past_actions": 1,
            "execute_steps": 8,
            "inference_steps": 16,
            "spacing": "leading",
            "encoder": "resnet18",
            "image_history": 2,
            "crop": 12,
        },
        "teacher": {
            "threshold": 0.05,
            "takeover_steps": 32,
            "rest_steps": 15,
            "replan_when_watched": True,
            "execute_noise": False,
        },
        "sets": {"windows": "fully-taught", "fresh_share": 1 / 16},
        "learner": {
            "targets": "snap",
            "target_time": 16,
            "targets_per_window": 16,
            "learning_rate": 2e-4,
            "final_learning_rate": 1e-5,
            "warmup_updates": 10,
            "decay_updates": 162 * 600,
            "restart_decay": True,
            "betas": [0.9, 0.999],
            "epsilon": 1e-7,
            "average": 0.0,
        },
        "pacing": {
            "batch_size": 16,
            "updates_per_step": 1 / 20,
            "updates_per_window": 1.0,
            "updates_per_episode": 100,
            "episode_batch_size": 64,
            "min_windows": 64,
        },
        "evaluation": {"every": 1000},
    },
}

# What changes within a preset for a task, then for a control mode, then for cameras.
_VARIANTS: dict[tuple[str, str], dict[str, Any]] = {
    ("fast", "pusht"): {  # a step is a thirtieth of the arena, and the task takes five times the updates
        "policy": {"history": 1, "horizon": 12, "execute_steps": 6, "offset_scale": 0.2, "crop": 2},
        "teacher": {"threshold": 0.02, "takeover_steps": 12},
        "sets": {"demonstration_radius": 0.002},
        "learner": {"decay_updates": 12_000},
        "evaluation": {"every": 2000},
    },
    ("fast", "maze"): {
        "policy": {"network": "local", "history": 1, "offset_scale": 0.15},
        "teacher": {"threshold": 0.02},
        "sets": {"demonstration_radius": 0.0},
        "learner": {"decay_updates": 12_000},
        "evaluation": {"every": 2000},
    },
    ("fast", "velocity"): {"policy": {"offset_scale": 1.0}, "teacher": {"threshold": 0.3}},
    ("fast", "image"): {"sets": {"capacity": 20_000}, "pacing": {"batch_size": 32}},
    ("paper", "pusht"): {"teacher": {"threshold": 0.025}},
    ("paper", "velocity"): {"teacher": {"threshold": 0.1}},
}


def preset_layers(preset: str, task: str, obs: str, control: str) -> list[dict[str, Any]]:
    return [_PRESETS.get(preset, {}), *(_VARIANTS.get((preset, key), {}) for key in (task, control, obs))]


def deployment_layer(given: Mapping[str, Any]) -> dict[str, Any]:
    """For runs that only people teach. Their steps are few and dear, and the learner has time to spare."""
    by_hand = isinstance(teacher := given.get("teacher"), Mapping) and teacher.get("name") == HUMAN
    if not (given.get("spec") or by_hand):
        return {}
    pacing = (
        {"updates_per_step": 1.0, "updates_per_window": 2.0} if given.get("preset", "fast") == "fast" else {}
    )
    return {"pacing": pacing} | (
        {"robots": 0, "port": 8765} if given.get("spec") else {"robots": 1, "port": 0}
    )


def asks_for_offline(given: Mapping[str, Any]) -> bool:
    """Data is all that a run learns from, unless it is also given robots, a teacher or a port."""
    taught = given.get("teacher") if given.get("robots") is None else given["robots"]
    return bool(given.get("data")) and not taught and given.get("port") is None


def offline_layer(given: Mapping[str, Any]) -> dict[str, Any]:
    """The learning rate decays over the whole run, however long that is."""
    updates = given["max_updates"] if isinstance(given.get("max_updates"), int) else _OFFLINE_UPDATES
    layer: dict[str, Any] = {
        "robots": 0,
        "max_updates": _OFFLINE_UPDATES,
        "learner": {"decay_updates": max(1, updates)},
    }
    if given.get("preset", "fast") == "fast":
        layer |= {"evaluation": {"every": 5000}}
        layer["learner"] |= {"final_learning_rate": 1e-4, "warmup_updates": 100, "average": 0.995}
        if given.get("task") == "pusht":  # people take longer steps than the limit, and gather speed
            layer |= {
                "step_limit": False,
                "policy": {"history": 2, "horizon": 16, "execute_steps": 4, "offset_scale": 0.3},
            }
    return layer
