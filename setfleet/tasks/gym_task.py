"""A user's own Gymnasium environment, as a task."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from setfleet.core.arrays import Array, Observation
from setfleet.core.errors import InputError, unknown_name
from setfleet.core.records import Outcome
from setfleet.core.seeds import Stream, derive_seed
from setfleet.core.spec import Box, TaskSpec

_PLAIN_KEY = "state"  # the name given to an observation that is one Box
_UNBOUNDED = 1e6  # environments write "no bound" as infinity or as the largest float
_FIT_EPISODES, _FIT_MARGIN, _FIT_MIN_RANGE = 20, 0.1, 0.01


@dataclass(frozen=True)
class Task:
    """What setfleet needs to know beyond the environment itself."""

    env: Callable[[], gymnasium.Env[Any, Any]]  # bounded Box actions; Box or Dict observations
    expert: Callable[[Any, gymnasium.Env[Any, Any]], ArrayLike]  # (observation, env) -> action
    success: Callable[[dict[str, Any]], bool]  # of a step's info
    max_steps: int
    keys: Sequence[str] | None = None  # the observations that the policy sees; all by default
    bounds: Mapping[str, tuple[ArrayLike, ArrayLike]] | None = None  # (low, high) by key
    control: str = "unspecified"
    frame: str = "unspecified"
    rate_hz: float | None = None
    anchor: str | None = None


class GymRobot:
    observation: Observation
    outcome: Outcome

    def __init__(self, task: Task, max_steps: int) -> None:
        self.env = task.env()
        self._task = task
        self._max_steps = max_steps
        actions = self.env.action_space
        if not isinstance(actions, gymnasium.spaces.Box) or not _bounded(actions.low, actions.high).all():
            raise InputError(f"the task's actions must be a Box with finite bounds, not {actions}")
        self.actions = actions
        self.spaces = _observation_spaces(self.env.observation_space, task.keys)

    def reset(self, seed: int) -> None:
        self._sense(self.env.reset(seed=seed)[0])
        self._steps = 0
        self._sent = np.ravel(self.actions.low + self.actions.high) / 2
        self.outcome = Outcome.RUNNING

    def step(self, action: Array) -> Array:
        sent = np.clip(action.reshape(self.actions.shape), self.actions.low, self.actions.high)
        self._sent = sent.flatten()
        observation, _, terminated, truncated, info = self.env.step(sent.astype(self.actions.dtype))
        self._sense(observation)
        self._steps += 1
        if self._task.success(info):
            self.outcome = Outcome.SUCCESS
        elif terminated or truncated or self._steps >= self._max_steps:
            self.outcome = Outcome.FAILURE
        return self._sent

    def hold(self) -> Array:
        return self.step(np.zeros_like(self._sent) if self._task.control == "velocity" else self._sent)

    def expert_action(self) -> Array:
        action = np.asarray(self._task.expert(self._raw, self.env), np.float32).ravel()
        if action.shape != self._sent.shape or not np.isfinite(action).all():
            raise InputError(f"the task's expert gave {action}, not {len(self._sent)} finite numbers")
        return np.asarray(action.clip(self.actions.low.ravel(), self.actions.high.ravel()))

    def _sense(self, raw: Any) -> None:
        self._raw = raw
        named = raw if isinstance(raw, Mapping) else {_PLAIN_KEY: raw}
        self.observation = {key: np.array(named[key], np.float32).ravel() for key in self.spaces}


@dataclass(frozen=True)
class GymSimulator:
    name: str
    task: Task

    @property
    def max_steps(self) -> int:
        return self.task.max_steps

    def make_robot(self, max_steps: int, stock: bool = False) -> GymRobot:
        return GymRobot(self.task, max_steps)

    def make_spec(self, stored: TaskSpec | None = None) -> TaskSpec:
        """Bounds that nobody states are kept from `stored`, or else fitted to the expert's episodes."""
        task, robot = self.task, self.make_robot(self.max_steps)
        for key in (*(task.bounds or {}), *filter(None, [task.anchor])):
            if key not in robot.spaces:
                raise InputError(unknown_name("observation", key, robot.spaces))
        boxes, fitted = {}, dict(stored.observations) if stored else {}
        for key, space in robot.spaces.items():
            stated = (task.bounds or {}).get(key, (space.low, space.high))
            low, high = (np.broadcast_to(bound, space.shape).ravel() for bound in stated)
            if not (bounded := _bounded(low, high)).all():
                if key not in fitted or fitted[key].size != len(low):
                    fitted |= _fit_bounds(robot)
                low, high = np.where(bounded, low, fitted[key].low), np.where(bounded, high, fitted[key].high)
            boxes[key] = Box.of(low, high)
        robot.env.close()
        action = Box.of(robot.actions.low, robot.actions.high)
        if task.anchor and boxes[task.anchor].size > action.size:
            raise InputError(f"the anchor {task.anchor!r} has more values than an action")
        return TaskSpec(self.name, boxes, action, task.control, task.frame, task.rate_hz, task.anchor)


def _bounded(low: Array, high: Array) -> Array:
    return np.asarray((np.abs(low) < _UNBOUNDED) & (np.abs(high) < _UNBOUNDED))


def _observation_spaces(space: gymnasium.Space[Any], keys: Sequence[str] | None) -> dict[str, Any]:
    named = dict(space.spaces) if isinstance(space, gymnasium.spaces.Dict) else {_PLAIN_KEY: space}
    for key in keys or named:
        if key not in named:
            raise InputError(unknown_name("observation", key, named))
        if not isinstance(named[key], gymnasium.spaces.Box):
            raise InputError(f"observation {key!r} must be a Box, not {named[key]}; leave it out with `keys`")
    return {key: named[key] for key in keys or named}


def _fit_bounds(robot: GymRobot) -> dict[str, Box]:
    seen = []
    for episode in range(_FIT_EPISODES):
        robot.reset(derive_seed(Stream.BOUNDS, episode))
        seen.append(robot.observation)
        while robot.outcome is Outcome.RUNNING:
            robot.step(robot.expert_action())
            seen.append(robot.observation)
    boxes = {}
    for key in robot.spaces:
        values = np.array([observation[key] for observation in seen], np.float64)
        if not np.isfinite(values).all():
            raise InputError(f"observation {key!r} holds NaN or infinity")
        low, high = values.min(axis=0), values.max(axis=0)
        margin = np.maximum(_FIT_MARGIN * (high - low), (_FIT_MIN_RANGE - (high - low)) / 2)
        boxes[key] = Box.of(low - margin, high + margin)
    return boxes
