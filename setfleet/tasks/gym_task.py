"""A user's own Gymnasium environment, as a task."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, SupportsFloat

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from setfleet.core.arrays import Array, Observation
from setfleet.core.errors import InputError, unknown_name
from setfleet.core.records import Outcome
from setfleet.core.seeds import Stream, derive_seed
from setfleet.core.spec import Box, TaskSpec
from setfleet.tasks.options import TaskOptions

_PLAIN_KEY = "state"  # the name given to an observation that is one Box
_UNBOUNDED = 1e18  # environments write "no bound" as infinity or as the largest float
_FIT_EPISODES, _FIT_MARGIN = 20, 0.1
_CONSTANT = 1e-6  # a dimension that the expert moves less than this, relative to its size, is not scaled up


@dataclass(frozen=True)
class Task:
    """What setfleet needs to know beyond the environment itself."""

    env: Callable[[], gymnasium.Env[Any, Any]]  # bounded Box actions; Box or Dict observations
    expert: Callable[[Any, gymnasium.Env[Any, Any]], ArrayLike]  # (observation, env) -> action
    success: Callable[[dict[str, Any]], bool]  # of a step's info, with the rest of what `step` returned
    max_steps: int
    keys: Sequence[str] | None = None  # the observations that the policy sees; all by default
    bounds: Mapping[str, tuple[ArrayLike, ArrayLike]] = field(default_factory=dict)  # (low, high) by key
    control: Literal["absolute", "velocity", "unspecified"] = "unspecified"
    frame: str = "unspecified"
    rate_hz: float | None = None
    anchors: Mapping[str, int] = field(default_factory=dict)  # see `TaskSpec`
    parts: Mapping[str, tuple[int, int]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("env", "expert", "success"):
            if not callable(getattr(self, name)):
                raise InputError(
                    f"a Task's {name} must be a function, not {type(getattr(self, name)).__name__}"
                )
        try:
            with suppress(ValueError):  # compiled functions may have no signature
                inspect.signature(self.expert).bind(None, None)
        except TypeError:
            raise InputError("a Task's expert must take two arguments: the observation and the env") from None
        if self.max_steps < 1:
            raise InputError("a Task's max_steps must be at least 1")
        if self.control not in (modes := ("absolute", "velocity", "unspecified")):
            raise InputError(unknown_name("control", self.control, modes))


def by_key(raw_observation: Any) -> dict[str, Any]:
    return dict(raw_observation) if isinstance(raw_observation, Mapping) else {_PLAIN_KEY: raw_observation}


def is_image(space: gymnasium.spaces.Box) -> bool:
    return space.dtype == np.uint8 and len(space.shape) == 3 and space.shape[2] == 3


class GymRobot:
    observation: Observation
    outcome: Outcome
    unclipped_expert_action: Array  # the latest
    raw_observation: Any  # as the environment gave it

    def __init__(self, task: Task, max_steps: int) -> None:
        self.env = task.env()
        self.scores: dict[str, float] = {}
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
        self._reward: SupportsFloat = 0.0
        self._sent = np.ravel(self.actions.low + self.actions.high) / 2
        for key, start in self._task.anchors.items():
            self._sent[start : start + len(self.observation[key])] = self.observation[key]
        self.outcome = Outcome.RUNNING

    def step(self, action: Array) -> Array:
        sent = np.clip(action.reshape(self.actions.shape), self.actions.low, self.actions.high)
        self._sent = sent.flatten()
        observation, self._reward, terminated, truncated, info = self.env.step(
            sent.astype(self.actions.dtype)
        )
        self._sense(observation)
        self._steps += 1
        step = {"observation": observation, "reward": self._reward, "terminated": terminated}
        if self._has_succeeded(step | info):
            self.outcome = Outcome.SUCCESS
        elif terminated or truncated or self._steps >= self._max_steps:
            self.outcome = Outcome.FAILURE
        return self._sent

    def hold(self) -> Array:
        return self.step(np.zeros_like(self._sent) if self._task.control == "velocity" else self._sent)

    def expert_action(self) -> Array:
        action = self.unclipped_expert_action = np.asarray(
            self._task.expert(self.raw_observation, self.env), np.float32
        ).ravel()
        if action.shape != self._sent.shape or not np.isfinite(action).all():
            raise InputError(f"the task's expert gave {action}, not {len(self._sent)} finite numbers")
        return np.asarray(action.clip(self.actions.low.ravel(), self.actions.high.ravel()))

    def reward(self) -> float:
        return float(self._reward) + (self.outcome is Outcome.SUCCESS)  # since many a task rewards nothing

    def render(self) -> Array:
        picture: Any = self.env.render() if self.env.render_mode == "rgb_array" else None
        if picture is None:
            raise InputError('to be filmed, the task\'s env must be made with render_mode="rgb_array"')
        return np.asarray(picture)

    def close(self) -> None:
        self.env.close()

    def _has_succeeded(self, info: dict[str, Any]) -> bool:
        try:
            return bool(self._task.success(info))
        except KeyError as error:
            raise InputError(
                f"the task's success asks for {error}, but info has: {', '.join(map(str, info))}"
            ) from error

    def _sense(self, raw: Any) -> None:
        """Copies, since some environments reuse their arrays."""
        self.raw_observation = raw
        named = by_key(raw)
        self.observation = {}
        for key, space in self.spaces.items():
            if np.size(named[key]) != space.low.size:
                raise InputError(f"observation {key!r} has shape {np.shape(named[key])}, not {space.shape}")
            as_image = is_image(space)
            self.observation[key] = (
                np.array(named[key]) if as_image else np.array(named[key], np.float32).ravel()
            )


@dataclass(frozen=True)
class GymSimulator:
    name: str
    task: Task

    def make_robot(self, options: TaskOptions = TaskOptions()) -> GymRobot:
        return GymRobot(self.task, options.max_steps or self.task.max_steps)

    def make_spec(self, options: TaskOptions = TaskOptions(), stored: TaskSpec | None = None) -> TaskSpec:
        task = self.task
        robot = self.make_robot(options)
        if options.control not in (None, task.control):
            raise InputError(f"the control mode of {self.name} is its env's own, and cannot be chosen")
        vectors = {key: space for key, space in robot.spaces.items() if not is_image(space)}
        images = {key: space.shape[:2] for key, space in robot.spaces.items() if is_image(space)}
        if options.obs == "image" and not images:
            raise InputError(f"{self.name} has no image observation: a uint8 Box of (height, width, 3)")
        if options.obs == "state" and not vectors:
            raise InputError(f"{self.name} has only image observations")
        action = Box.of(robot.actions.low, robot.actions.high)
        _check_names(task, vectors, action.size)
        boxes = _bounds(task, robot, vectors, dict(stored.observations) if stored else {})
        robot.close()
        described = task.control, task.frame, task.rate_hz, {} if options.obs == "state" else images
        parts = {name: (int(start), int(stop)) for name, (start, stop) in task.parts.items()}
        return TaskSpec(self.name, boxes, action, *described, dict(task.anchors), parts)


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


def _check_names(task: Task, vectors: dict[str, Any], action_size: int) -> None:
    for key in (*task.bounds, *task.anchors):
        if key not in vectors:
            raise InputError(unknown_name("observation", key, vectors))
    anchored = {key: (start, start + vectors[key].low.size) for key, start in task.anchors.items()}
    for name, (start, stop) in (*anchored.items(), *task.parts.items()):
        if not 0 <= start < stop <= action_size:
            raise InputError(f"{name!r} spans dimensions {start} to {stop}, but an action has {action_size}")


def _bounds(task: Task, robot: GymRobot, vectors: dict[str, Any], fitted: dict[str, Box]) -> dict[str, Box]:
    """Bounds that nobody states come from `fitted`, or else from the expert's episodes."""
    boxes = {}
    for key, space in vectors.items():
        stated = task.bounds.get(key, (space.low, space.high))
        low, high = (np.broadcast_to(bound, space.shape).ravel() for bound in stated)
        if not (bounded := _bounded(low, high)).all():
            if key not in fitted or fitted[key].size != len(low):
                fitted |= _fit_bounds(robot, list(vectors))
            low, high = np.where(bounded, low, fitted[key].low), np.where(bounded, high, fitted[key].high)
        boxes[key] = Box.of(low, high)
    return boxes


def _fit_bounds(robot: GymRobot, keys: list[str]) -> dict[str, Box]:
    seen, errors = [], []
    for episode in range(_FIT_EPISODES):
        try:
            robot.reset(derive_seed(Stream.BOUNDS, episode))
            while robot.outcome is Outcome.RUNNING:
                seen.append({key: robot.observation[key] for key in keys})
                robot.step(robot.expert_action())
            seen.append({key: robot.observation[key] for key in keys})
        except Exception as error:  # as in training, it costs only its episode
            errors.append(error)
    seen = [observation for observation in seen if all(np.isfinite(v).all() for v in observation.values())]
    if len(errors) == _FIT_EPISODES:
        raise errors[0]
    if not seen:
        raise InputError("every observation holds NaN or infinity")
    boxes = {}
    for key in keys:
        values = np.array([observation[key] for observation in seen], np.float64)
        low = values.min(axis=0)
        high = values.max(axis=0)
        size = np.maximum(1.0, np.abs(high))
        margin = np.where(high - low < _CONSTANT * size, size, _FIT_MARGIN * (high - low))
        boxes[key] = Box.of(low - margin, high + margin)
    return boxes
