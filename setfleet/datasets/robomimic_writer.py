"""Writes robomimic's HDF5, with Sirius's labels for takeovers."""

import json
from pathlib import Path

import h5py
import numpy as np

from setfleet.core.arrays import Array
from setfleet.core.records import Outcome
from setfleet.core.spec import TaskSpec
from setfleet.datasets import hdf5
from setfleet.datasets.episodes import demonstrated_steps, last_step, takeover_steps
from setfleet.datasets.recording import RecordedEpisode, Recording
from setfleet.datasets.robomimic import ACTIONS, BEFORE_TAKEOVER, DEMONSTRATION, ROBOT, TAKEOVER
from setfleet.datasets.robosuite_settings import GYM, ROBOSUITE
from setfleet.datasets.stamp import Stamp

_STEPS_BEFORE_TAKEOVER = 15  # Sirius's default


def write(recording: Recording, spec: TaskSpec, path: Path) -> None:
    stamp = Stamp.of(spec, lambda key: key.replace("/", "_"))
    env_type = ROBOSUITE if recording.env_name else GYM
    with hdf5.open_file(path, "w") as file:
        file.attrs[hdf5.STAMP] = stamp.to_json()
        data = file.create_group("data")
        total = 0
        for number, episode in enumerate(recording.read()):
            demo = data.create_group(f"demo_{number}")
            _write_steps(demo, episode)
            observations = demo.create_group("obs")
            for key in spec.observations:
                observations[stamp.names[key]] = episode.vectors[key]
            for key, size in spec.images.items():
                shape = (len(episode), *size, 3)
                hdf5.write_pictures(observations, stamp.names[key], episode.images[key](), shape)
            total += len(episode)
        env_args = {"env_name": recording.env_name or spec.name, "type": env_type, "env_kwargs": {}}
        data.attrs.update(total=total, env_args=json.dumps(env_args))


def _write_steps(demo: h5py.Group, episode: RecordedEpisode) -> None:
    success = episode.outcome is Outcome.SUCCESS
    aborted = episode.outcome is Outcome.ABORTED
    takeovers, demonstrated = takeover_steps(episode), demonstrated_steps(episode)
    labels = np.select([takeovers, demonstrated], [TAKEOVER, DEMONSTRATION], ROBOT)
    demo.attrs.update(num_samples=len(episode), success=success, aborted=aborted)
    demo[ACTIONS] = episode.sent
    demo["rewards"] = last_step(episode) * float(success)
    demo["dones"] = last_step(episode).astype(np.int64)
    demo["action_modes"] = labels
    demo["intv_labels"] = _with_lead_ups(labels)
    if episode.states is not None:
        demo["states"] = episode.states
    # The format has no place for these; its own readers pass over them.
    demo["taught_actions"] = episode.taught
    demo["proposed_actions"] = episode.proposed
    demo["modes"] = episode.modes


def _with_lead_ups(labels: Array) -> Array:
    """Marks the robot's steps that led to each takeover."""
    marked = labels.copy()
    for start in np.flatnonzero((labels[1:] == TAKEOVER) & (labels[:-1] != TAKEOVER)) + 1:
        before = marked[max(0, start - _STEPS_BEFORE_TAKEOVER) : start]
        before[before == ROBOT] = BEFORE_TAKEOVER
    return marked
