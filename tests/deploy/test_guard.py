"""Limits, and the files that state them."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from examples.arm import Arm
from setfleet.core.errors import InputError
from setfleet.core.rotations import from_vector, to_vector
from setfleet.core.spec import Box
from setfleet.deploy.robot.guard import Guard, Pose
from setfleet.deploy.robot.limits import Limits, read_limits
from setfleet.deploy.robot.spec_file import read_spec
from setfleet.deploy.robot.steering import Input, Seat
from tests.deploy.rig import AT_HOME, LIMITS, SPEC

[HAND] = LIMITS.hands
VELOCITY = (
    replace(SPEC, control="velocity", action=Box.of([-1] * 7, [1] * 7)),
    Limits((replace(HAND, offset_scale=0.1, turn_scale=1.0),)),
)


@given(st.tuples(*[st.floats(-1, 1)] * 3), st.sampled_from([0, 1e-9, 0.3, 3.1, np.pi]))
def test_rotation_vectors_agree_with_scipy(axis, angle):
    vector = angle * np.array(axis) / max(np.linalg.norm(axis), 1e-9)
    matrix = Rotation.from_rotvec(vector).as_matrix()
    np.testing.assert_allclose(from_vector(vector), matrix, atol=1e-12)
    np.testing.assert_allclose(from_vector(to_vector(matrix)), matrix, atol=1e-12)
    assert np.linalg.norm(to_vector(matrix)) == pytest.approx(np.linalg.norm(vector), abs=1e-9)


@pytest.mark.parametrize(("spec", "limits"), [(SPEC, LIMITS), VELOCITY], ids=["absolute", "velocity"])
def test_no_wild_command_of_policy_or_person_passes_outside_the_limits(spec, limits):
    random, guard, seat = np.random.default_rng(0), Guard(spec, limits), Seat("x", 1, 0)
    pose, [hand] = Pose(AT_HOME[:3].astype(float), np.eye(3), -1.0), guard.hands
    previous, at_the_wall = pose.position, 0
    for number in range(5000):
        if number % 40 == 0:
            wild, twist = random.standard_cauchy(spec.action.size) * 10, tuple(random.uniform(-1, 1, 6))
        seat.hear(Input(True, 0, twist, 0, (number // 40, *random.normal(0, 5, 2))), number, 0)
        wish = wild if number // 40 % 2 else guard.encode(seat.wishes([hand], [pose]), [pose])
        target = hand.decode(guard.limit(wish, [pose], 0.1), pose)
        assert hand.outside_by(target.position) < 1e-6
        assert np.linalg.norm(target.position - pose.position) < HAND.max_step + 1e-6
        assert np.linalg.norm(target.position - previous) < 0.1 * HAND.max_speed + 1e-6
        assert Rotation.from_matrix(target.rotation @ pose.rotation.T).magnitude() < HAND.max_turn + 1e-5
        assert -1 <= target.gripper <= 1
        at_the_wall += hand.outside_by(target.position + 0.001) > 0
        previous = target.position
        pose = target._replace(position=pose.position + 0.5 * (target.position - pose.position))  # it lags
    assert at_the_wall > 100
    assert guard.clips > 4000


@pytest.mark.parametrize("action", [AT_HOME * np.nan, AT_HOME + np.inf, AT_HOME[:9], AT_HOME[None]])
def test_an_invalid_action_is_not_clipped_but_refused(action):
    assert Guard(SPEC, LIMITS).limit(action, [Pose(AT_HOME[:3], np.eye(3), -1)], 0.1) is None


def test_hold_is_the_measured_pose_or_zero_and_keeps_the_grip():
    pose = Pose(np.array([0.3, 0.1, 0.2]), np.eye(3), 1.0)
    np.testing.assert_allclose(Guard(SPEC, LIMITS).hold([pose]), [0.3, 0.1, 0.2, 1, 0, 0, 0, 1, 0, 1])
    np.testing.assert_allclose(Guard(*VELOCITY).hold([pose]), [0, 0, 0, 0, 0, 0, 1])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("max_speed = 0.25", "", "max_speed is missing"),
        ("max_turn = 0.2", "", "max_turn is missing"),
        ("max_step =", "max_stp =", "did you mean 'max_step'"),
        ("max_step = 0.03", "max_step = inf", "max_step cannot be inf"),
        ("max_step = 0.03", 'max_step = "3 cm"', "a number above 0"),
        ("gripper = -1", "", "limits 9 dimensions of the action, which has 10"),
        ("0.65, 0.25, 0.5", "650, 250, 500", "reaches beyond"),
        ('"hand_position"', '"hand_pos"', "did you mean 'hand_position'"),
    ],
)
def test_mistakes_in_a_limits_file_are_named(tmp_path, old, new, cause):
    (path := tmp_path / "limits.toml").write_text(Arm.limits.read_text().replace(old, new))
    with pytest.raises(InputError, match=cause):
        read_limits(path, SPEC)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"bench-arm"', '"../up"', "name cannot be"),
        ("rate_hz = 10", "rate_hz = 1000", "from 1 to 100"),
        ("anchor = 3", "anchor = 5", "anchor cannot be 5"),
        ("# [images]\n# wrist = [96, 96]", "[images]\nwrist = [96, 96, 3]", "height, width"),
    ],
)
def test_mistakes_in_a_spec_file_are_named(tmp_path, old, new, cause):
    (path := tmp_path / "arm.toml").write_text(Arm.spec.read_text().replace(old, new))
    with pytest.raises(InputError, match=cause):
        read_spec(path)
