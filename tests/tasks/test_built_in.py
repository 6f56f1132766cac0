from itertools import product

import numpy as np
import pytest

import setfleet
from setfleet.core.records import Outcome
from setfleet.tasks.catalogue import BUILT_IN
from setfleet.tasks.options import TaskOptions
from setfleet.tasks.pusht.task import PUSHT
from tests.fakes import QUICK

FORGIVING = [name for name in BUILT_IN if name != "maze"]  # where one touch of a wall ends the episode


@pytest.mark.parametrize(
    ("name", "control"), [*product(BUILT_IN, ["absolute"]), *product(FORGIVING, ["velocity"])]
)
def test_each_expert_succeeds_under_each_control(name, control):
    assert setfleet.check_teacher(name, episodes=3, control=control)["success"] == 1


@pytest.mark.parametrize("name", FORGIVING)
def test_each_expert_recovers_from_random_actions(name):
    assert setfleet.check_teacher(name, episodes=10, random_steps=30)["success"] >= 0.9


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_task_passes_the_checks_that_we_put_to_users(name):
    assert setfleet.check_task(name, episodes=1)["problems"] == []


@pytest.mark.parametrize("name", ["lift", "pusht"])
def test_under_velocity_control_zero_stays_and_one_keeps_moving(name):
    options = TaskOptions(control="velocity")
    robot, spec = BUILT_IN[name].make_robot(options), BUILT_IN[name].make_spec(options)
    key = next(iter(spec.observations))
    robot.reset(0)
    places = [robot.observation[key]]
    for speed in (0, 1, 1):
        for _ in range(5):
            robot.step(speed * np.eye(spec.action.size)[0])
        places.append(robot.observation[key])
    still, first, second = np.diff(places, axis=0)[:, 0]
    assert abs(still) < 0.01 * first
    assert second > first


@pytest.mark.parametrize(
    "state", [[256, 256, 70, 12, 0], [256, 256, 12, 256, -np.pi / 2], [100, 100, 440, 499, np.pi]]
)
def test_the_pusht_expert_gets_the_block_off_a_wall(state):
    robot = PUSHT.make_robot()
    robot.reset(0)
    robot.env.block.angle = state[4]
    robot.env.block.position, robot.env.agent.position = state[2:4], state[:2]
    robot.step(np.array(state[:2], float))
    while robot.outcome is Outcome.RUNNING:
        robot.step(robot.expert_action())
    assert robot.outcome is Outcome.SUCCESS
    assert robot.scores["best_coverage"] > 0.94


def test_pusht_reports_coverage_beside_success_and_trains_on_single_steps(tmp_path):
    single = {**QUICK, "policy": {"horizon": 1, "execute_steps": 1}}
    summary = setfleet.train("pusht", out=tmp_path, lockstep=True, max_updates=20, max_steps=30, **single)
    assert (summary["success"], list(summary["scores"])) == (0, ["best_coverage"])
    assert 0 < setfleet.evaluate(tmp_path, episodes=10)["scores"]["best_coverage"] < 0.94
