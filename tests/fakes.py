"""Small real inputs that many tests share."""

import numpy as np

from setfleet.core.batches import Batch, Position, window_dtype
from setfleet.core.records import Mode, Outcome, Segment, step_dtype
from setfleet.core.spec import Box, TaskSpec
from setfleet.learner.learner import Learner
from setfleet.learner.losses import LOSSES
from setfleet.settings import LearnerSettings, PolicySettings

SPEC = TaskSpec("toy", {"state": Box.of([-1, -1], [1, 1])}, Box.of([-1, -1], [1, 1]))
TINY = PolicySettings(widths=(16,), horizon=4, execute_steps=2)
REACH = "examples.reach:task"
# A run of the real system that is over in a second or two.
QUICK = {
    "policy": {"widths": [32], "horizon": 8},
    "pacing": {"batch_size": 16},
    "evaluation": {"every": 100, "episodes": 2, "final_episodes": 2},
}


def make_steps(taught, seed=0, spec=SPEC, tolerance=0.1):
    """One step for each flag, with random actions."""
    random, taught = np.random.default_rng(seed), np.asarray(taught, bool)
    steps = np.zeros(len(taught), step_dtype(spec))
    shape = (len(taught), spec.action.size)
    for key, box in spec.observations.items():
        steps["observation"][key] = random.uniform(-1, 1, (len(taught), box.size))
    steps["proposed"] = random.uniform(-1, 1, shape)
    steps["taught"] = np.where(taught[:, None], random.uniform(-1, 1, shape), np.nan)
    steps["sent"] = np.where(taught[:, None], steps["taught"], steps["proposed"])
    steps["mode"] = np.where(taught, Mode.TAKEOVER, Mode.AUTONOMOUS)
    steps["tolerance"] = tolerance
    steps["time"] = np.arange(len(taught))
    return steps


def cut(steps, size, robot=0, episode=0, outcome=Outcome.FAILURE):
    """An episode as segments of `size` steps."""
    return [
        Segment(
            robot,
            episode,
            first,
            steps[first : first + size],
            outcome if first + size >= len(steps) else Outcome.RUNNING,
            "scripted",
        )
        for first in range(0, len(steps), size)
    ]


def make_windows(count, policy=TINY, radius=0.1, seed=0, spec=SPEC):
    random = np.random.default_rng(seed)
    windows = np.zeros(count, window_dtype(spec, *policy.window_shape))
    for key in spec.observations:
        windows["observation"][key] = random.uniform(-1, 1, windows["observation"][key].shape)
    windows["centre"] = random.uniform(-1, 1, windows["centre"].shape)
    windows["radius"] = radius
    return windows


def make_learner(policy=TINY, method="sdp", spec=SPEC, seed=0, **settings):
    return Learner(spec, policy, LearnerSettings(**settings), LOSSES[method], seed)


def batches_after(learner, windows_of_each):
    first = learner.position.updates + 1
    return [Batch(windows, Position(first + n), []) for n, windows in enumerate(windows_of_each)]


def same_weights(first, second):
    return first.keys() == second.keys() and all(np.array_equal(first[key], second[key]) for key in first)
