"""The trajectory buffers of the Set-Supervised Diffusion Policy authors, from simulation or a real robot.

Their `states` are pickles, and are never read.
"""

import math
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

from setfleet.core.arrays import Array
from setfleet.core.errors import FormatError, InputError
from setfleet.core.records import Mode, Outcome
from setfleet.datasets import hdf5
from setfleet.datasets.episodes import flagged_episode, only_at
from setfleet.datasets.observations import Choice, as_rows, sort_observations
from setfleet.datasets.recording import RecordedEpisode, Recording
from setfleet.datasets.stamp import Stamp


def read(path: Path, choice: Choice) -> Recording:
    if choice.actions:
        raise InputError(f"{path} is an SDP buffer, which has no other actions for --actions to choose")
    problems: list[str] = []
    with hdf5.open_file(path) as file:
        hdf5.refuse_external_links(file)
        if not any(name.startswith("episode_") for name in file):
            raise FormatError("it holds no episodes: it has neither robomimic's /data nor SDP's /episode_N")
        stamp = Stamp.parse(file.attrs.get(hdf5.STAMP))
        groups = hdf5.episode_names(file, "episode", "robot_actions", problems)
        first = file[groups[0]]
        stored = stamp.by_key(hdf5.arrays_in(first.get("observation")))
        names = {key: f"observation/{name}" for key, name in stored.items()}
        found = sort_observations({key: _frame_shape(first[name]) for key, name in names.items()}, choice)
        width = math.prod(first["robot_actions"].shape[1:])

    def episode(group: h5py.Group) -> RecordedEpisode:
        who = _who_drove(group)
        if stamp.spec:
            who |= _exported(group, who)
        steps = len(who["sent"])
        vectors = {key: _current(hdf5.dataset(group, names[key], steps)) for key in found.vectors}
        images = hdf5.cameras(group, found, names, steps)
        return flagged_episode(vectors, images, outcome=_outcome(group), **who)

    def episodes() -> Iterator[RecordedEpisode]:
        with hdf5.open_file(path) as file:
            for name in groups:
                yield episode(file[name])

    recording = Recording(
        path=path,
        format="sdp",
        episode_count=len(groups),
        read=episodes,
        vectors=found.vectors,
        images=found.images,
        action_size=width,
        problems=(*problems, *found.problems),
    )
    return stamp.applied_to(recording)


def _is_stacked(array: h5py.Dataset) -> bool:
    """From simulation each step holds the latest one or two frames; from a real robot, a bare frame."""
    return array.ndim in (3, 5) and array.shape[1] in (1, 2)


def _frame_shape(array: h5py.Dataset) -> tuple[int, ...] | None:
    shape = hdf5.step_shape(array)
    return shape[1:] if shape and _is_stacked(array) else shape


def _current(array: h5py.Dataset) -> Array:
    return as_rows(array[:, -1] if _is_stacked(array) else array[:])


def _who_drove(group: h5py.Group) -> dict[str, Array]:
    """Zeros are a legal action, and `no_robot_actions` is unreliable, so neither decides anything alone."""
    robot = hdf5.rows(group, "robot_actions")
    steps = len(robot)
    teacher = hdf5.rows(group, "teacher_actions", steps)
    if teacher.shape != robot.shape:
        raise FormatError(f"teacher_actions is {teacher.shape[1]} wide, but robot_actions {robot.shape[1]}")
    taught = ~hdf5.column(group, "no_teacher_actions", steps).astype(bool)
    no_robot = "no_robot_actions" in group and hdf5.column(group, "no_robot_actions", steps).astype(bool)
    robot_is_blank = ~robot.any(axis=1)
    demonstrated = taught & no_robot & robot_is_blank
    played = ~taught & robot_is_blank & teacher.any(axis=1)
    return {
        "sent": np.where((taught | played)[:, None], teacher, robot),
        "taught": teacher,
        "proposed": only_at(~demonstrated & ~played, robot),
        "modes": np.select([taught, played], [Mode.TAKEOVER.value, Mode.PLAY.value], Mode.AUTONOMOUS.value),
        "takeovers": taught & ~demonstrated,
    }


def _exported(group: h5py.Group, native: dict[str, Array]) -> dict[str, Array]:
    """Our own further arrays. Pairs still come from the format's, which the authors' scripts may rewrite."""
    steps = len(native["sent"])
    taught = native["modes"] == Mode.TAKEOVER.value
    modes = hdf5.column(group, "modes", steps)
    rewritten = taught != (modes == Mode.TAKEOVER.value)
    proposed = hdf5.rows(group, "proposed_actions", steps)
    return {
        "sent": hdf5.rows(group, "sent_actions", steps),
        "proposed": np.where(taught[:, None], native["proposed"], proposed),
        "modes": np.where(rewritten, native["modes"], modes),
        "takeovers": np.where(rewritten, native["takeovers"], hdf5.column(group, "takeovers", steps)),
    }


def _outcome(group: h5py.Group) -> Outcome:
    if group.attrs.get("aborted"):
        return Outcome.ABORTED
    succeeded = "if_success" in group and hdf5.column(group, "if_success")[-1:].any()
    return Outcome.SUCCESS if succeeded else Outcome.FAILURE
