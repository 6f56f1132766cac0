"""Writes a trajectory buffer for the SDP authors' code, laid out as their real robot's are."""

from pathlib import Path

import h5py
import numpy as np

from setfleet.core.records import Mode, Outcome
from setfleet.core.spec import TaskSpec
from setfleet.datasets import hdf5
from setfleet.datasets.episodes import last_step, takeover_steps, taught_steps
from setfleet.datasets.recording import RecordedEpisode, Recording
from setfleet.datasets.stamp import Stamp

_CAMERA_WORDS = ("rgb", "image", "img", "cam")  # their loader knows a camera by its name


def write(recording: Recording, spec: TaskSpec, path: Path) -> None:
    def stored_name(key: str) -> str:
        is_unmarked = key in spec.images and not any(word in key for word in _CAMERA_WORDS)
        return key.replace("/", "_") + ("_image" if is_unmarked else "")

    stamp = Stamp.of(spec, stored_name)
    digits = max(4, len(str(recording.episode_count - 1)))  # their loader sorts the names as text
    with hdf5.open_file(path, "w") as file:
        file.attrs[hdf5.STAMP] = stamp.to_json()
        for number, episode in enumerate(recording.read()):
            group = file.create_group(f"episode_{number:0{digits}d}")
            _write_steps(group, episode)
            observations = group.create_group("observation")
            for key in spec.observations:
                observations[stamp.names[key]] = episode.vectors[key]
            for key, size in spec.images.items():
                channels_first = (np.moveaxis(picture, -1, 0) for picture in episode.images[key]())
                hdf5.write_pictures(observations, stamp.names[key], channels_first, (len(episode), 3, *size))


def _write_steps(group: h5py.Group, episode: RecordedEpisode) -> None:
    taught = taught_steps(episode)[:, None]
    played = (episode.modes == Mode.PLAY.value)[:, None]
    paired = taught & ~np.isnan(episode.proposed[:, :1])
    group.attrs["aborted"] = episode.outcome is Outcome.ABORTED
    group["teacher_actions"] = np.select([taught, played], [episode.taught, episode.sent], 0)
    group["robot_actions"] = np.select([paired, ~taught & ~played], [episode.proposed, episode.sent], 0)
    group["no_teacher_actions"] = ~taught[:, 0]
    group["no_robot_actions"] = (taught & ~paired)[:, 0]
    group["dones"] = last_step(episode)
    group["timesteps"] = np.arange(1, len(episode) + 1)
    group["if_success"] = last_step(episode) & (episode.outcome is Outcome.SUCCESS)
    # The format has no place for these; its own readers pass over them.
    group["sent_actions"] = episode.sent
    group["proposed_actions"] = episode.proposed
    group["modes"] = episode.modes
    group["takeovers"] = takeover_steps(episode)
