"""Files as robomimic, robosuite, Isaac Lab, Sirius and the SDP authors write them."""

import json
import pickle

import h5py
import numpy as np
import pytest

import setfleet
from setfleet.core.records import Mode, Outcome
from setfleet.datasets.robosuite_settings import EnvSettings
from setfleet.system.data.files import open_recording
from tests.datasets.recordings import episodes_in, pictures_in, refusal

STEPS = 6
ACTIONS = np.arange(STEPS * 7.0).reshape(STEPS, 7)
STATES = np.c_[np.arange(STEPS) * 0.05, np.ones((STEPS, 4))]
PICTURES = np.random.default_rng(0).integers(0, 256, (STEPS, 4, 5, 3), np.uint8)
DEMO = {"actions": ACTIONS, "obs/object": ACTIONS[:, :3], "states": STATES}
FLAT_DELTA = {"type": "OSC_POSE", "control_delta": True}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "recording"  # no suffix: the content decides


def write(path, groups, **data_attributes):
    with h5py.File(path, "w") as file:
        for group, arrays in groups.items():
            file.create_group(group).update(arrays)
        for name, value in data_attributes.items():
            file.require_group("data").attrs[name] = json.dumps(value) if isinstance(value, dict) else value


def composite(**arm):
    return {
        "type": "BASIC",
        "body_parts": {"right": {"type": "OSC_POSE", "gripper": {"type": "GRIP"}, **arm}},
    }


def test_demos_come_in_the_order_of_their_numbers_whatever_the_counts_claim(path):
    demos = {
        f"data/demo_{n}": {**DEMO, "actions": ACTIONS + n, "dones": np.ones(STEPS, bool)} for n in (10, 2, 0)
    }
    others = {"data/demo_5": {"actions": np.zeros((0, 7))}, "mask": {"train": ["demo_0"]}}
    write(path, demos | others, total=99, env_args={"env_name": "Lift"})
    recording = open_recording(path)
    assert [(e.sent[0, 0], e.outcome) for e in recording.read()] == [(n, Outcome.FAILURE) for n in (0, 2, 10)]
    assert (recording.env_name, recording.rate_hz, recording.vectors) == ("Lift", 20, {"object": 3})
    assert recording.problems == ("demo_5 is left out: it has no steps",)
    np.testing.assert_equal(next(recording.read()).states, STATES)


def test_cameras_are_read_and_depth_maps_are_left_out(path):
    write(path, {"data/demo_0": {**DEMO, "obs/front": PICTURES, "obs/depth": PICTURES[..., :1]}})
    np.testing.assert_equal(pictures_in(path, "front"), PICTURES)
    assert "depth is left out" in setfleet.data_info(path)["problems"][0]
    assert "neither a vector nor" in refusal(path, keys=["depth"])
    assert "did you mean 'front'" in refusal(path, keys=["frnt"])


@pytest.mark.parametrize(
    ("rewards", "outcome"), [([0] * 5 + [1], Outcome.SUCCESS), ([0.3] * 5 + [1], Outcome.FAILURE)]
)
def test_only_a_sparse_reward_shows_success(path, rewards, outcome):
    write(path, {"data/demo_0": {**DEMO, "rewards": rewards}}, env_args={"type": 1})
    assert episodes_in(path)[0].outcome is outcome


@pytest.mark.parametrize(
    ("controller", "raw", "converted"),
    [
        (FLAT_DELTA, "velocity", None),
        ([FLAT_DELTA, FLAT_DELTA], "velocity", None),
        ({**FLAT_DELTA, "control_delta": False}, "absolute", "absolute"),
        (composite(input_type="delta"), "velocity", None),
        (composite(input_type="absolute"), "absolute", "absolute"),
        (composite(control_delta=False), None, None),
        (None, None, None),
    ],
)
def test_the_control_mode_is_believed_only_where_no_converter_can_have_changed_it(
    path, controller, raw, converted
):
    options = {"controller_configs": controller}
    write(path, {"data/demo_1": {"actions": ACTIONS, "states": STATES}}, env="Lift", env_info=options)
    recording = open_recording(path)
    assert (recording.format, recording.control, recording.vectors) == ("robosuite", raw, {"states": 5})
    write(path, {"data/demo_0": DEMO}, env_args={"type": 1, "env_kwargs": options})
    assert open_recording(path).control == converted


def test_deltas_and_poses_are_told_apart_by_the_user_or_by_the_arrays_name(path, tmp_path):
    write(path, {"data/demo_0": {**DEMO, "actions_abs": ACTIONS + 1}}, env_args={"type": 1})
    assert setfleet.data_info(path)["control"] is None
    assert "--control absolute|velocity" in refusal(path)
    assert "actions_abs" in refusal(path, actions="absolute")
    assert setfleet.import_data(path, tmp_path / "told", control="velocity")["control"] == "velocity"
    named = setfleet.import_data(path, tmp_path / "named", actions="actions_abs")
    assert (named["control"], named["action_sum"]) == ("absolute", (ACTIONS + 1).sum())


def test_isaac_lab(path, tmp_path):
    arrays = {"actions": ACTIONS, "obs/actions": ACTIONS - 7, "obs/policy/eef_pos": ACTIONS[:, :3]}
    arrays |= {"states/articulation/robot/joint_position": STATES, "initial_state/cube/pose": STATES[:1]}
    write(path, {"data/demo_0": arrays}, env_args={"env_name": "Isaac-Stack", "type": 2})
    with h5py.File(path, "r+") as file:
        file["data/demo_0"].attrs["success"] = True
    assert episodes_in(path)[0].states is None
    figures = setfleet.import_data(path, tmp_path / "out")
    assert (figures["observations"], figures["successes"]) == ({"actions": 7, "policy/eef_pos": 3}, 1)


@pytest.mark.parametrize(
    ("name", "labels"), [("action_modes", [-1, 0, 0, 1, 1, 0]), ("intv_labels", [-1, 0, -10, 1, 1, 0])]
)
def test_sirius_takeovers_count_as_corrections_and_its_demonstrations_do_not(path, tmp_path, name, labels):
    write(path, {"data/demo_0": {**DEMO, name: labels}})
    setfleet.import_data(path, tmp_path / "out", control="velocity")
    for source in (path, tmp_path / "out"):
        figures = setfleet.data_info(source)
        assert [figures[f"{kind}_steps"] for kind in ("corrected", "demonstrated", "paired")] == [2, 1, 0]
        np.testing.assert_equal(episodes_in(source)[0].taught[:, 0], [0, np.nan, np.nan, 21, 28, np.nan])


def sdp_episode(observations):
    """Corrected, uncorrected, corrected on a real robot, demonstrated, self-play, corrected to zero."""
    return {
        "teacher_actions": np.c_[[1.0, 0, 3, 4, 5, 0]],
        "robot_actions": np.c_[[-1.0, -2, -3, 0, 0, 0]],
        "no_teacher_actions": np.array([0, 1, 0, 0, 1, 0], bool),
        "no_robot_actions": np.array([0, 0, 1, 1, 0, 0], bool),
        "if_success": [0, 0, 0, 0, 0, 1],
        **{f"observation/{key}": values for key, values in observations.items()},
    }


@pytest.mark.parametrize("stacked", [True, False], ids=["simulation", "real robot"])
def test_every_kind_of_sdp_step(path, stacked):
    frames = {"pose": STATES, "image": PICTURES.transpose(0, 3, 1, 2)}
    stacks = {key: np.stack([np.roll(values, 1, axis=0), values], axis=1) for key, values in frames.items()}
    write(path, {"episode_0000": sdp_episode(stacks if stacked else frames)})
    (episode,) = episodes_in(path)
    np.testing.assert_equal(episode.sent[:, 0], [1, -2, 3, 4, 5, 0])
    np.testing.assert_equal(episode.taught[:, 0], [1, np.nan, 3, 4, np.nan, 0])
    np.testing.assert_equal(episode.proposed[:, 0], [-1, -2, -3, np.nan, np.nan, 0])
    np.testing.assert_equal(episode.vectors["pose"], STATES)
    np.testing.assert_equal(pictures_in(path, "image"), PICTURES)
    assert (episode.modes[1], episode.modes[4], episode.outcome) == (
        Mode.AUTONOMOUS,
        Mode.PLAY,
        Outcome.SUCCESS,
    )
    assert setfleet.data_info(path)["corrected_steps"] == 3


def test_the_pickles_in_an_sdp_buffer_are_never_loaded(path, tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    write(path, {"episode_0000": sdp_episode({"pose": STATES})})
    with h5py.File(path, "r+") as file:
        states = file.create_dataset("episode_0000/states", STEPS, h5py.vlen_dtype(np.uint8))
        states[0] = np.frombuffer(pickle.dumps(Trap()), np.uint8)
    assert setfleet.import_data(path, tmp_path / "out")["steps"] == STEPS
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"actions": np.where(ACTIONS == 15, np.nan, ACTIONS)},
            "episode 1: the action is NaN or infinite at step 2",
        ),
        ({"obs/object": np.full((STEPS, 3), 1e300)}, "object is NaN or infinite"),
        ({"obs/object": ACTIONS[1:, :3]}, "/data/demo_1/obs/object has 5 steps, but the actions have 6"),
        ({"obs/object": ACTIONS}, "object is 7 wide, where 3 is expected"),
        ({"obs/object": None}, "/data/demo_1/obs/object is missing"),
        ({"obs/object": ["text"] * STEPS}, "not an array of numbers"),
        ({"actions": None}, "/data/demo_1/actions is missing"),
        ({"action_modes": [2] * STEPS}, "not one of Sirius's labels"),
        ({"obs/object": h5py.ExternalLink("other.hdf5", "/x")}, "link to another file"),
    ],
)
def test_a_faulty_demo_is_named(path, change, message):
    faulty = {name: values for name, values in (DEMO | change).items() if values is not None}
    write(path, {"data/demo_0": DEMO, "data/demo_1": faulty})
    assert message in refusal(path, control="velocity")


@pytest.mark.parametrize(
    ("storage", "message"), [("unwritten", "never written"), ("external", "another file")]
)
def test_values_that_are_not_in_the_file_are_not_read(path, tmp_path, storage, message):
    write(path, {"data/demo_0": DEMO})
    with h5py.File(path, "r+") as file:
        options = {"chunks": (2, 1)} if storage == "unwritten" else {"external": str(tmp_path / "other")}
        file.create_dataset("data/demo_0/obs/more", (STEPS, 1), "f4", **options)[:2] = 1
    assert message in refusal(path, control="velocity")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(b""), "the file is empty"),
        (lambda path: path.write_bytes(path.read_bytes()[:2000]), "truncated file"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "Git LFS pointer"),
        (lambda path: path.write_text("x,y"), "format is unknown"),
        (lambda path: path.unlink(), "does not exist"),
        (lambda path: write(path, {}, env="Lift"), "holds no episodes"),
        (lambda path: write(path, {"weights": {}}), "neither robomimic's"),
    ],
)
def test_a_file_without_episodes_is_refused_with_the_reason(path, damage, message):
    write(path, {"data/demo_0": DEMO})
    damage(path)
    assert message in refusal(path)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"controller_configs": {"type": "OSC_POSE"}}, None),
        ({"controller_configs": {"body_parts": {"right": {"type": "OSC_POSE"}}}}, "turned bases"),
        (
            {
                "controller_configs": {
                    "body_parts": {"right": {"type": "OSC_POSE", "input_ref_frame": "world"}}
                }
            },
            None,
        ),
        ({"env_configuration": "parallel"}, "not opposed"),
    ],
)
def test_two_arms_are_replayed_only_where_their_actions_mean_what_ours_do(options, cause):
    found = EnvSettings("TwoArmLift", True, True, options).unlike_our_arms
    assert cause in found if cause else found is None
    assert EnvSettings("Lift", True, True, options).unlike_our_arms is None
