import os
import subprocess
import sys

import numpy as np
import pytest

from setfleet.core.records import Outcome
from setfleet.core.rotations import from_6d, pointing_down, to_6d
from setfleet.tasks.arms.can import CAN
from setfleet.tasks.arms.lift import LIFT
from setfleet.tasks.arms.scene import REACH
from setfleet.tasks.arms.square import SQUARE
from setfleet.tasks.arms.two_arm_lift import TWO_ARM_LIFT
from setfleet.tasks.options import TaskOptions

each_task = pytest.mark.parametrize("task", [CAN, LIFT, SQUARE, TWO_ARM_LIFT], ids=lambda task: task.name)
FIFTY_STEPS = """
from setfleet.tasks.arms.can import CAN
robot = CAN.make_robot()
robot.reset(5)
for _ in range(50):
    robot.step(robot.expert_action())
print(robot.observation["object_position"].tobytes().hex())
"""


def finish(robot):
    while robot.outcome is Outcome.RUNNING:
        robot.step(robot.expert_action())
    return robot.outcome


@pytest.mark.parametrize(
    ("task", "joint", "pose"),
    [
        (CAN, "Can_joint0", [0.1, -0.2, 0.85, 0.7071, 0.5, 0.5, 0]),
        (SQUARE, "SquareNut_joint0", [0.1, 0.0, 0.9, 0, 1, 0, 0]),
        (TWO_ARM_LIFT, "pot_joint0", [0.0, -0.1, 0.871, 0, 0, 0, 1]),
    ],
    ids=["tipped can", "nut dropped upside down", "pot pushed against an arm"],
)
def test_the_expert_recovers(task, joint, pose):
    robot = task.make_robot()
    robot.reset(0)
    robot._physics.data.joint(joint).qpos = pose
    robot.hold()
    assert finish(robot) is Outcome.SUCCESS


@each_task
def test_the_fast_simulator_follows_the_stock_one(task):
    fast, stock = task.make_robot(), task.make_robot(TaskOptions(stock=True))
    fast.reset(0)
    stock.reset(0)
    while stock.outcome is Outcome.RUNNING:
        action = stock.expert_action()
        fast.step(action)
        stock.step(action)
        assert fast.outcome is stock.outcome
        for key in (key for key in stock.observation if key.endswith(("position", "rotation", "opening"))):
            np.testing.assert_allclose(fast.observation[key], stock.observation[key], atol=1e-4)
    assert stock.outcome is Outcome.SUCCESS


@pytest.mark.parametrize("stock", [False, True])
def test_control_is_absolute(stock):
    robot = LIFT.make_robot(TaskOptions(stock=stock))
    robot.reset(0)
    start = robot.observation["hand_position"]
    pose = np.array([*start, *robot.observation["hand_rotation"], -1])
    for _ in range(50):
        robot.step(pose)
    assert np.linalg.norm(robot.observation["hand_position"] - start) < 0.005


def test_step_returns_the_action_after_limits():
    robot = LIFT.make_robot()
    robot.reset(0)
    hand = robot.observation["hand_position"]
    sent = robot.step(np.array([9, 9, 9, 0, 0, 0, 0, 0, 0, 9], np.float32))
    assert np.linalg.norm(sent[:3] - hand) == pytest.approx(REACH, abs=1e-6)
    assert sent[9] == robot.hold()[9] == 1


def test_robots_that_share_a_model_do_not_disturb_each_other():
    alone, first, second = (CAN.make_robot() for _ in range(3))
    alone.reset(1)
    first.reset(1)
    finish(alone)
    while first.outcome is Outcome.RUNNING:
        first.step(first.expert_action())
        second.reset(2)
        second.step(second.expert_action())
    np.testing.assert_array_equal(first.observation["object_position"], alone.observation["object_position"])
    assert second.outcome is Outcome.RUNNING


def test_a_seed_gives_the_same_episode_in_another_process_which_loads_no_opengl(capsys):
    exec(FIFTY_STEPS)
    libraries = "import setfleet; setfleet.check_teacher('pusht', 1); print(open('/proc/self/maps').read())"
    env = {name: value for name, value in os.environ.items() if name not in ("DISPLAY", "MUJOCO_GL")}
    output = subprocess.check_output([sys.executable, "-c", FIFTY_STEPS + libraries], text=True, env=env)
    assert output.startswith(capsys.readouterr().out)
    assert "libmujoco" in output
    assert "pymunk" in output
    assert not [name for name in ("libGL", "libEGL", "libOSMesa", "libglfw") if name in output]


def test_the_6d_encoding_is_the_first_two_columns():
    rotation = pointing_down(0.3)
    np.testing.assert_array_equal(to_6d(rotation), [*rotation[:, 0], *rotation[:, 1]])
    skewed = np.array([*2 * rotation[:, 0], *(rotation[:, 1] + 0.5 * rotation[:, 0])])
    np.testing.assert_allclose(from_6d(skewed, np.eye(3)), rotation, atol=1e-12)
    np.testing.assert_array_equal(from_6d(np.zeros(6), rotation), rotation)
