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
from setfleet.datasets.fitting import NEEDS_MAPPING
from setfleet.datasets.recording import RecordedEpisode, Recording
from setfleet.tasks.arms.manipulation import Manipulation
from setfleet.tasks.arms.scene import ROBOSUITE_ACTION
from setfleet.tasks.catalogue import Simulator
from setfleet.tasks.options import TaskOptions
from setfleet.tasks.pusht.task import ARENA, PUSHT

_PUSHT_STATE, _LEAST_PIXELS, _FURTHEST_PIXELS = 5, 10, 100
_MOST_CUT = 0.2


class Stage(SimulatedRobot, Protocol):
    def show(self, state: Array) -> None: ...

    def translate(self, action: Array, control: str) -> Array: ...


def restaged(recording: Recording, task: Simulator, options: TaskOptions) -> Recording | None:
    """None unless the recording holds states of this task."""
    states: Callable[[RecordedEpisode], Array | None]
    if task is PUSHT and recording.vectors.get("state") == _PUSHT_STATE and recording.action_size == 2:
        control = recording.control or "absolute"
        states = partial(_pusht_states, absolute=control == "absolute")
    elif isinstance(task, Manipulation) and recording.env_name == task.env_name:
        if recording.action_size != ROBOSUITE_ACTION * len(task.prefixes):
            return None
        require_known_control(recording)
        if recording.unlike_our_arms or not recording.control:
            cause = recording.unlike_our_arms or "it does not say how its arm was controlled"
            raise InputError(f"its states cannot be replayed, since {cause}")
        states, control = lambda episode: episode.states, recording.control
    else:
        return None
    spec = task.make_spec(options)

    def read() -> Iterator[RecordedEpisode]:
        stage = cast(Stage, task.make_robot(options))
        stage.reset(0)
        for episode in recording.read():
            yield _restage(episode, states(episode), stage, spec, control)

    return replace(recording.converted(spec, read), control=spec.control)


def _pusht_states(episode: RecordedEpisode, absolute: bool) -> Array:
    """Five numbers could be anything, so they must look like pixels, with targets near the pusher."""
    states = episode.vectors["state"]
    if not _LEAST_PIXELS < np.abs(states[:, :4]).max() < 2 * ARENA.high[0]:
        raise InputError(f"its states are not in Push-T's pixels; {NEEDS_MAPPING}")
    if absolute and np.median(np.hypot(*(episode.sent - states[:, :2]).T)) > _FURTHEST_PIXELS:
        raise InputError(f"its actions are too far from the pusher to be its targets; {NEEDS_MAPPING}")
    return states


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
    sent, taught, proposed = actions
    if control == "absolute" and spec.control != "absolute":
        _require_short_steps(sent)
    return RecordedEpisode(
        vectors={key: seen[key] for key in spec.observations},
        images={key: partial(iter, seen[key]) for key in spec.images},
        sent=sent,
        taught=taught,
        proposed=proposed,
        modes=episode.modes,
        outcome=Outcome.SUCCESS if stage.outcome is Outcome.SUCCESS else episode.outcome,
        demonstrated=episode.demonstrated,
    )


def _require_short_steps(offsets: Array) -> None:
    cut = (np.abs(offsets[:, :2]) == 1).any(axis=1).mean()
    if cut > _MOST_CUT:
        raise InputError(
            f"{cut:.0%} of an episode's steps are longer than velocity control allows; use absolute control"
        )
