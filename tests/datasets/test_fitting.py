import shutil
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest

import setfleet
from setfleet.core.records import Mode, Outcome
from setfleet.datasets.fitting import fitted, mapped
from setfleet.datasets.recording import RecordedEpisode, Recording
from setfleet.datasets.resampling import resample
from setfleet.system.data.files import open_recording
from setfleet.system.data.sources import fit_to_task
from setfleet.tasks.catalogue import find_task
from setfleet.tasks.options import TaskOptions
from tests.fakes import SPEC

AT_10_HZ = replace(SPEC, rate_hz=10.0, control="absolute")


def ramp(steps=12, width=2, **described):
    """The state rises by 0.01 a step, and each action is the next state. The teacher drives from step 6."""
    state = np.arange(steps)[:, None] * np.full(width, 0.01)
    taught = np.where(np.arange(steps)[:, None] >= 6, state + 0.01, np.nan)
    modes = np.where(np.isnan(taught[:, 0]), Mode.AUTONOMOUS, Mode.TAKEOVER)
    episode = RecordedEpisode({"state": state}, state + 0.01, taught, taught * np.nan, modes, Outcome.SUCCESS)
    return Recording(
        Path("ramp"), "test", 1, lambda: iter([episode]), {"state": width}, {}, width, **described
    )


@pytest.mark.parametrize(("rate", "steps"), [(30, 4), (15, 8), (5, 24)])
def test_at_another_rate_each_target_is_still_the_next_state(rate, steps):
    [episode] = fitted(ramp(rate_hz=rate), AT_10_HZ).read()
    assert len(episode) == steps
    assert episode.vectors["state"][1] == pytest.approx(0.001 * rate)
    assert episode.sent[1:-2] == pytest.approx(episode.vectors["state"][2:-1])
    assert np.array_equal(episode.modes == Mode.TAKEOVER, np.isfinite(episode.taught[:, 0]))


@pytest.mark.parametrize(
    ("recording", "spec", "cause"),
    [
        (ramp(width=3), AT_10_HZ, "width 3"),
        (ramp(control="velocity"), AT_10_HZ, "control 'velocity'"),
        (ramp(steps=300), AT_10_HZ, "outside the bounds"),
        (ramp(rate_hz=30), replace(AT_10_HZ, control="velocity"), "30 Hz, not 10"),
        (ramp(rate_hz=30), replace(AT_10_HZ, control="unspecified"), "30 Hz, not 10"),
        (
            mapped(ramp(), lambda seen, actions: ({"state": 1000 * seen["state"]}, actions)),
            SPEC,
            "state lies far outside",
        ),
        (ramp(), replace(SPEC, observations={"joints": SPEC.action}), "observes joints, but it has state"),
    ],
)
def test_other_actions_or_observations_are_refused_without_a_mapping(recording, spec, cause):
    with pytest.raises(setfleet.InputError, match=f"{cause}.*mapping"):
        list(fitted(recording, spec).read())


def test_a_mapping_changes_every_kind_of_action_and_leaves_absent_ones_absent():
    narrower = mapped(ramp(width=3), lambda seen, actions: ({"state": seen["state"][:, :2]}, -actions[:, :2]))
    [episode] = fitted(narrower, SPEC, is_mapped=True).read()
    assert episode.sent[0] == pytest.approx([-0.01, -0.01])
    assert np.array_equal(episode.taught[6:], episode.sent[6:])
    assert np.isnan(episode.taught[:6]).all()
    assert np.isnan(episode.proposed).all()


@pytest.mark.parametrize("control", ["absolute", "velocity"])
def test_raw_robosuite_demonstrations_lift_the_cube_in_our_task(outside_data, tmp_path, control):
    path = outside_data / "robosuite_raw/lift_v140_demo.hdf5"
    assert setfleet.import_data(path, tmp_path / "lift", task="lift", task_control=control)["steps"] == 1384
    robot, lifted = find_task("lift").make_robot(TaskOptions(control, max_steps=1000)), 0
    for raw, ours in zip(open_recording(path).read(), open_recording(tmp_path / "lift").read(), strict=True):
        robot.reset(0)
        robot.show(raw.states[0])
        assert ours.vectors["object_position"][0] == pytest.approx(robot.observation["object_position"])
        for action in ours.sent:
            robot.step(action)
        assert ours.outcome is Outcome.SUCCESS
        assert robot.observation["hand_position"] == pytest.approx(
            ours.vectors["hand_position"][-1], abs=0.01
        )
        lifted += robot.outcome is Outcome.SUCCESS
    assert lifted >= (3 if control == "absolute" else 2)  # offsets drift by millimetres over 400 steps
    with pytest.raises(setfleet.InputError, match=r"lift_v140_demo.*mapping"):
        setfleet.import_data(path, tmp_path / "can", task="can")


def test_recorded_push_t_actions_lead_where_they_did_when_recorded(outside_data):
    episode = next(open_recording(outside_data / "pusht_cchi/pusht_cchi_v7_replay.zarr").read())
    robot, states = find_task("pusht").make_robot(TaskOptions(step_limit=False)), episode.vectors["state"]
    robot.reset(0)
    robot.show(states[0].astype(float))
    for action in episode.sent[:-1]:
        robot.step(action)
    assert robot.env.get_obs() == pytest.approx(states[-1], abs=1)


def test_an_angle_is_not_interpolated_across_its_wrap():
    [episode] = ramp(steps=4, width=1).read()
    doubled = resample(replace(episode, vectors={"angle": np.array([[6.0], [6.2], [0.1], [0.3]])}), 0.5, True)
    assert doubled.vectors["angle"].ravel()[:6] == pytest.approx([6.0, 6.1, 6.2, 0.1, 0.1, 0.2])


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (np.array([1, 1, 0, 0], bool), [1, 1, 1, 0, 0, 0]),
        (np.array([255, 0, 100, 50], np.uint8), [255, 255, 0, 50, 100, 75]),
    ],
)
def test_flags_and_bytes_are_interpolated_as_numbers(stored, expected):
    [episode] = ramp(steps=4, width=1).read()
    doubled = resample(replace(episode, vectors={"gripper": stored[:, None]}), 0.5, True)
    assert doubled.vectors["gripper"].ravel()[:6].tolist() == expected


def pushing(scale=1.0, targets=lambda places: places + 30):
    [episode], places = ramp().read(), np.linspace(200, 250, 12)[:, None].repeat(2, axis=1)
    states, sent = scale * np.hstack([places, places + 100, np.zeros((12, 1))]), scale * targets(places)
    episode = replace(episode, vectors={"state": states}, sent=sent, taught=sent)
    return replace(ramp(), vectors={"state": 5}, read=lambda: iter([episode]))


def from_thousandths(observations, actions):
    return {"state": observations["state"] / 1000}, actions / 1000


@pytest.mark.parametrize(
    ("recording", "control", "cause"),
    [
        (pushing(scale=1 / 512), None, "not in Push-T's pixels"),
        (pushing(scale=1000), None, "not in Push-T's pixels"),
        (pushing(targets=np.ones_like), None, "too far from the pusher"),
        (pushing(), "velocity", "100% of an episode's steps are longer"),
    ],
)
def test_push_t_data_is_never_clipped_into_shape(recording, control, cause):
    with pytest.raises(setfleet.InputError, match=cause):
        list(fit_to_task(recording, "pusht", TaskOptions(control), None).read())


def test_states_are_replayed_after_a_mapping():
    converted, plain = (
        next(fit_to_task(pushing(scale), "pusht", TaskOptions(), mapping).read())
        for scale, mapping in ((1000, "tests.datasets.test_fitting:from_thousandths"), (1, None))
    )
    assert converted.sent == pytest.approx(plain.sent)
    assert converted.vectors["pusher_offset"] == pytest.approx(plain.vectors["pusher_offset"])


@pytest.mark.parametrize(("old", "new"), [("Panda", "Sawyer"), ("OSC_POSE", "IK_POSE"), ("0.05", "0.01")])
def test_states_of_another_robot_or_controller_are_not_replayed(outside_data, tmp_path, old, new):
    with h5py.File(
        shutil.copyfile(outside_data / "robosuite_raw/lift_v140_demo.hdf5", tmp_path / "demo"), "r+"
    ) as file:
        file["data"].attrs["env_info"] = file["data"].attrs["env_info"].replace(old, new)
    with pytest.raises(setfleet.InputError, match=f"cannot be replayed.*{new}"):
        setfleet.import_data(tmp_path / "demo", tmp_path / "out", task="lift")


def test_a_tasks_own_recording_may_leave_its_bounds_but_not_hold_nan():
    own = ramp(steps=300, spec=SPEC)
    [episode] = fit_to_task(own, "lab:task", TaskOptions(), None, SPEC).read()
    assert len(episode) == 300
    broken = replace(episode, vectors={"state": episode.vectors["state"] * np.nan})
    with pytest.raises(setfleet.InputError, match="state holds NaN"):
        list(
            fit_to_task(
                replace(own, read=lambda: iter([broken])), "lab:task", TaskOptions(), None, SPEC
            ).read()
        )


def test_replayed_states_are_held_to_the_tasks_bounds():
    states = np.zeros((12, 32))  # Lift: the time, 16 positions, 15 velocities
    states[:, 10:14] = 1000, 0, 0, 1  # the cube, a kilometre away
    recording = ramp(width=7, env_name="Lift", control="velocity")
    episodes = [replace(episode, states=states) for episode in recording.read()]
    with pytest.raises(setfleet.InputError, match="lies far outside the bounds"):
        list(fit_to_task(replace(recording, read=lambda: iter(episodes)), "lift", TaskOptions(), None).read())
