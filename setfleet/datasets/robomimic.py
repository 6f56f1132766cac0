"""robomimic's HDF5, with its variants: raw robosuite, Isaac Lab and Sirius."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from setfleet.core.arrays import Array
from setfleet.core.errors import FormatError
from setfleet.core.records import Outcome
from setfleet.datasets import hdf5
from setfleet.datasets.episodes import flagged_episode, modes_of
from setfleet.datasets.observations import Choice, sort_observations
from setfleet.datasets.recording import RecordedEpisode, Recording
from setfleet.datasets.robosuite_settings import EnvSettings
from setfleet.datasets.stamp import Stamp

DEMONSTRATION, ROBOT, TAKEOVER, BEFORE_TAKEOVER = -1, 0, 1, -10  # Sirius's labels
ACTIONS, ABSOLUTE_ACTIONS = "actions", "actions_abs"
_ARM_WIDTH = 7  # position, rotation vector and gripper, as a delta or as a pose


def read(path: Path, choice: Choice) -> Recording:
    problems: list[str] = []
    with hdf5.open_file(path) as file:
        hdf5.refuse_external_links(file)
        data = file["data"]
        env = EnvSettings.parse(data.attrs)
        action = _action_name(data, choice)
        stamp = Stamp.parse(file.attrs.get(hdf5.STAMP) if action == ACTIONS else None)
        demos = hdf5.episode_names(data, "demo", action, problems)
        first = data[demos[0]]
        has_states = env.is_robosuite and _has_flat_states(first)
        names = {key: f"obs/{name}" for key, name in stamp.by_key(hdf5.arrays_in(first.get("obs"))).items()}
        if has_states and not names:  # they are all that a raw recording observes
            names = {"states": "states"}
        found = sort_observations({key: hdf5.step_shape(first[name]) for key, name in names.items()}, choice)
        width = math.prod(first[action].shape[1:])
        rate_hz = env.options.get("control_freq") or (_rate_of(first) if has_states else None)

    def episode(demo: h5py.Group) -> RecordedEpisode:
        sent = hdf5.rows(demo, action)
        steps = len(sent)
        vectors = {key: hdf5.rows(demo, names[key], steps) for key in found.vectors}
        images = hdf5.cameras(demo, found, names, steps)
        labels = _sirius_labels(demo, steps)
        if stamp.spec:
            who = {name: hdf5.rows(demo, f"{name}_actions", steps) for name in ("taught", "proposed")}
            who["modes"] = hdf5.column(demo, "modes", steps)
        else:
            who = {"modes": modes_of(labels != ROBOT)}
        outcome = _outcome(demo, env)
        result = flagged_episode(vectors, images, sent, outcome, takeovers=labels == TAKEOVER, **who)
        return replace(result, states=hdf5.rows(demo, "states", steps)) if has_states else result

    def episodes() -> Iterator[RecordedEpisode]:
        with hdf5.open_file(path) as file:
            for name in demos:
                yield episode(file["data"][name])

    recording = Recording(
        path=path,
        format="robosuite" if env.is_raw else "robomimic",
        episode_count=len(demos),
        read=episodes,
        vectors=found.vectors,
        images=found.images,
        action_size=width,
        control={ACTIONS: env.control, ABSOLUTE_ACTIONS: "absolute"}.get(action),
        rate_hz=float(rate_hz) if rate_hz else None,
        env_name=env.name if has_states else None,
        unlike_our_arms=env.unlike_our_arms,
        control_is_ambiguous=env.is_robosuite and width % _ARM_WIDTH == 0,
        problems=(*problems, *found.problems),
    )
    return stamp.applied_to(recording)


def _action_name(data: h5py.Group, choice: Choice) -> str:
    some_demo = next((data[name] for name in data if name.startswith("demo_")), None)
    arrays = [name for name in hdf5.arrays_in(some_demo) if not name.startswith(("obs/", "next_obs/"))]
    return choice.action_name(arrays, ACTIONS) if arrays else ACTIONS


def _has_flat_states(demo: h5py.Group) -> bool:
    """Isaac Lab keeps a group under that name, and other simulators an empty or dummy array."""
    states = demo.get("states")
    return isinstance(states, h5py.Dataset) and states.ndim == 2 and len(states) > 0 and states.shape[1] > 1


def _rate_of(demo: h5py.Group) -> float | None:
    """From the simulator's clock, if that runs evenly."""
    periods = np.diff(hdf5.dataset(demo, "states")[:, 0])
    if len(periods) and periods[0] > 0 and np.allclose(periods, periods[0], rtol=1e-3):
        return round(1 / float(periods.mean()), 3)
    return None


def _sirius_labels(demo: h5py.Group, steps: int) -> Array:
    name = next((name for name in ("action_modes", "intv_labels") if name in demo), None)
    if name is None:
        return np.full(steps, DEMONSTRATION)
    labels = hdf5.column(demo, name, steps)
    if unknown := set(labels.tolist()) - {DEMONSTRATION, ROBOT, TAKEOVER, BEFORE_TAKEOVER}:
        raise FormatError(f"{demo.name}/{name} holds {min(unknown)}, which is not one of Sirius's labels")
    return np.where(labels == BEFORE_TAKEOVER, ROBOT, labels)


def _outcome(demo: h5py.Group, env: EnvSettings) -> Outcome:
    """`dones` cannot tell, since it may mark just the last step. robosuite's sparse reward can."""
    if demo.attrs.get("aborted"):
        return Outcome.ABORTED
    if "success" in demo.attrs:
        return Outcome.SUCCESS if demo.attrs["success"] else Outcome.FAILURE
    rewards = hdf5.column(demo, "rewards") if env.is_robosuite and "rewards" in demo else np.zeros(0)
    is_sparse = len(rewards) and np.isin(rewards, (0, 1)).all()
    return Outcome.SUCCESS if is_sparse and rewards[-1] else Outcome.FAILURE
