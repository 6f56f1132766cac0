"""Named recipes. Each records only how it differs from the defaults in `setfleet.settings`."""

from typing import Any

PRESETS: dict[str, dict[str, Any]] = {
    "fast": {"stop_at_success": 0.98, "max_episodes": 1000},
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
