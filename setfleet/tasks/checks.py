"""Finds the mistakes in a task that would otherwise show only as a policy that does not learn."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from setfleet.core.protocols import SimulatedRobot
from setfleet.core.records import Outcome
from setfleet.core.spec import TaskSpec
from setfleet.tasks.gym_task import GymRobot, by_key

_STEPS = 20  # compared between two episodes from one seed
_FAR_OUTSIDE = 2.0  # normalised


def _opening(robot: SimulatedRobot, seed: int, actions: list[Any]) -> bytes:
    """The first observations of an episode. Fills `actions` from the expert if it is empty."""
    robot.reset(seed)
    seen = [values.tobytes() for values in robot.observation.values()]
    for step in range(_STEPS):
        if robot.outcome is Outcome.RUNNING:
            if step == len(actions):
                actions.append(robot.expert_action())
            robot.step(actions[step])
            seen += [values.tobytes() for values in robot.observation.values()]
    return b"".join(seen)


def seed_problems(robot: SimulatedRobot) -> Iterator[str]:
    actions: list[Any] = []
    first = _opening(robot, 0, actions)
    others = {_opening(robot, seed, actions) for seed in (1, 2, 3)}
    if _opening(robot, 0, actions) != first:
        yield "the seed is ignored: two episodes from one seed differ; draw from self.np_random"
    elif others == {first}:
        yield "the seed is ignored: every seed gives the same episode, so evaluation repeats training"


def episode_problems(robot: SimulatedRobot, spec: TaskSpec, seed: int) -> Iterator[str]:
    robot.reset(seed)
    while robot.outcome is Outcome.RUNNING:
        for key, box in spec.observations.items():
            if not np.isfinite(robot.observation[key]).all():
                yield f"observation {key!r} holds NaN or infinity"
            elif (
                isinstance(robot, GymRobot)
                and np.abs(box.normalise(robot.observation[key])).max() > _FAR_OUTSIDE
            ):
                yield f"observation {key!r} goes far outside its bounds"
        if isinstance(robot, GymRobot):
            yield from _raw_step_problems(robot)
        else:
            robot.step(robot.expert_action())


def _raw_step_problems(robot: GymRobot) -> Iterator[str]:
    held = by_key(robot.raw_observation)
    before = copy.deepcopy(held)
    action = robot.expert_action()
    box = robot.actions
    if (np.abs(robot.unclipped_expert_action - action) > 0.25 * np.ravel(box.high - box.low)).any():
        yield "the expert's actions go far outside the action space; give them in its units, clipped to it"
    robot.step(action)
    for key, space in robot.spaces.items():
        if np.shape(before[key]) != space.shape:
            yield f"observation {key!r} has shape {np.shape(before[key])}, not {space.shape}"
        if not np.array_equal(held[key], before[key], equal_nan=True):
            yield f"the array of observation {key!r} is reused: a step changes it in place; return a copy"
