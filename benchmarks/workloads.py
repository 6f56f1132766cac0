"""The networks and data that several benchmarks share."""

import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np

import setfleet
from setfleet.core.arrays import Rows
from setfleet.core.batches import Batch, Position, window_dtype
from setfleet.core.history import History
from setfleet.core.spec import TaskSpec
from setfleet.learner.learner import Learner
from setfleet.learner.losses import sdp_loss
from setfleet.policy.planner import Planner
from setfleet.replay.radii import RadiusRules
from setfleet.replay.windows import Arrival, WindowBuilder
from setfleet.settings import Compute
from setfleet.system.configuration.config import RunConfig, resolve
from setfleet.tasks.catalogue import task_spec

BATCH = 64
CPU_UNET = {"network": "unet", "widths": [64, 128]}


def can(preset: str, **settings: Any) -> tuple[RunConfig, TaskSpec]:
    config = resolve({"task": "can", "preset": preset, **settings})
    return config, task_spec("can", config.task_options)


def make_learner(config: RunConfig, spec: TaskSpec, compute: Compute = Compute()) -> Learner:
    return Learner(spec, config.policy, config.learner, sdp_loss, config.seed, compute)


def recorded_windows(steps: int) -> Rows:
    """The paper's windows, from the first corrections that the paper's teacher gives on `can`."""
    config, spec = can("paper")
    with tempfile.TemporaryDirectory() as run:
        quiet = {"every": 10**9, "final_episodes": 0}
        teacher = config.teacher.model_dump()
        setfleet.train(
            "can",
            out=run,
            lockstep=True,
            robots=1,
            max_teacher_steps=steps,
            teacher=teacher,
            evaluation=quiet,
        )
        rules = RadiusRules(spec.action, config.sets)
        arrivals = [Arrival(n, one, rules.follow(one)) for n, one in enumerate(setfleet.read_log(run))]
    return np.concatenate(
        [windows.rows for windows in WindowBuilder(spec, config.policy, config.sets).add(arrivals)]
    )


def random_windows(config: RunConfig, spec: TaskSpec, count: int) -> Rows:
    """Corrections of up to half the action's range."""
    random = np.random.default_rng(0)
    windows = np.zeros(count, window_dtype(spec, *config.policy.window_shape))
    seen = windows["observation"]
    for key, box in spec.observations.items():
        seen[key] = random.uniform(box.low, box.high, seen[key].shape)
    for key in spec.images:
        seen[key] = random.integers(256, size=seen[key].shape, dtype=np.uint8)
    windows["centre"] = random.uniform(-1, 1, windows["centre"].shape)
    windows["radius"] = 0.1 * random.random(windows["radius"].shape)
    return windows


def drawing(windows: Rows) -> Callable[[], Rows]:
    random = np.random.default_rng(0)
    return lambda: windows[random.integers(len(windows), size=BATCH)]


def training(learner: Learner, draw: Callable[[], Rows], updates: int) -> Callable[[], int]:
    """Makes a round of updates as a run does, and returns the number of windows."""

    def train() -> int:
        done = learner.position.updates
        batches = [Batch(draw(), Position(done + 1 + n), []) for n in range(updates)]
        learner.train(batches, always_export=False)
        return sum(len(batch.windows) for batch in batches)

    return train


def history_of(planner: Planner, window: Rows) -> History:
    history = planner.new_history()
    for key in window["observation"].dtype.names or ():
        history.rows[key] = window["observation"][key]
    return history


def planning(planner: Planner, windows: Rows) -> Callable[[], int]:
    """Plans for one robot per window."""
    histories = [history_of(planner, window) for window in windows]
    return lambda: len(planner.plan_batch(histories, list(range(len(windows))), [0] * len(windows)))
