"""Shows recorded simulator states to one of our tasks, which gives its own observations and actions."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Protocol, cast

import numpy as np

from setfleet.core.arrays import Array
from setfleet.core.errors import InputError
from setfleet.core.protocols import SimulatedRobot
from setfleet.core.records import Outcome
from setfleet.core.spec import TaskSpec
from setfleet.datasets.bounds import require_known_control
from setfleet.datasets.recording import RecordedEpisode, Recording
from setfleet.tasks.arms.manipulation import Manipulation
from setfleet.tasks.arms.scene import ROBOSUITE_ACTION
from setfleet.tasks.catalogue import Simulator
from setfleet.tasks.options import TaskOptions
from setfleet.tasks.pusht.task import PUSHT

_PUSHT_STATE = 5


class Stage(SimulatedRobot, Protocol):
    def show(self, state: Array) -> None: ...

    def translate(self, action: Array, control: str) -> Array: ...


def restaged(recording: Recording, task: Simulator, options: TaskOptions) -> Recording | None:
    """None unless the recording holds states of this task."""
    states: Callable[[RecordedEpisode], Array | None]
    if task is PUSHT and recording.vectors.get("state") == _PUSHT_STATE and recording.action_size == 2:
        states, control = lambda episode: episode.vectors["state"], recording.control or "absolute"
    elif isinstance(task, Manipulation) and recording.env_name == task.env_name:
        if recording.action_size != ROBOSUITE_ACTION * len(task.prefixes):
            return None
        require_known_control(recording)
        if not recording.control:
            return None
        states, control = lambda episode: episode.states, recording.control
    else:
        return None
    spec = task.make_spec(options)

    def read() -> Iterator[RecordedEpisode]:
        stage = cast(Stage, task.make_robot(options))
        stage.reset(0)
        for episode in recording.read():
            yield _restage(episode, states(episode), stage, spec, control)

    sizes = {key: box.size for key, box in spec.observations.items()}
    return replace(
        recording,
        read=read,
        vectors=sizes,
        images=spec.images,
        action_size=spec.action.size,
        control=spec.control,
        spec=spec,
    )


def _restage(
    episode: RecordedEpisode, states: Array | None, stage: Stage, spec: TaskSpec, control: str
) -> RecordedEpisode:
    if states is None:
        raise InputError("an episode has no simulator states to replay")
    seen = np.empty(len(episode), spec.observation_dtype)
    stored = np.stack([episode.sent, episode.taught, episode.proposed])
    actions = np.full((3, len(episode), spec.action.size), np.nan, np.float32)
    for step, state in enumerate(np.asarray(states, np.float64)):
        stage.show(state)
        seen[step] = tuple(stage.observation[key] for key in (*spec.observations, *spec.images))
        for kind in np.flatnonzero(np.isfinite(stored[:, step, 0])):
            actions[kind, step] = stage.translate(stored[kind, step], control)
    return RecordedEpisode(
        {key: seen[key] for key in spec.observations},
        actions[0],
        actions[1],
        actions[2],
        episode.modes,
        Outcome.SUCCESS if stage.outcome is Outcome.SUCCESS else episode.outcome,
        {key: partial(iter, seen[key]) for key in spec.images},
        demonstrated=episode.demonstrated,
    )
