import numpy as np
import pytest

from setfleet.core.records import Outcome
from setfleet.tasks.maze.task import MAZE
from setfleet.tasks.options import TaskOptions


def test_both_planners_arrive_and_the_random_tree_is_far_rougher():
    roughness = {}
    for variant in (None, "rrt"):
        robot = MAZE.make_robot(TaskOptions(variant=variant))
        for seed in range(20):
            robot.reset(seed)
            trail = [robot.observation["position"]]
            while robot.outcome is Outcome.RUNNING:
                robot.step(robot.expert_action())
                trail.append(robot.observation["position"])
            assert robot.outcome is Outcome.SUCCESS
            squared = (np.diff(trail, 2, axis=0) / 0.1**2) ** 2
            assert robot.scores["squared_acceleration"] == pytest.approx(squared.sum(axis=1).mean())
            roughness[variant] = roughness.get(variant, 0) + robot.scores["squared_acceleration"]
    assert roughness["rrt"] > 10 * roughness[None]


def test_the_expert_recovers_from_random_moves_that_touch_no_wall():
    robot, random, outcomes = MAZE.make_robot(), np.random.default_rng(0), []
    for seed in range(20):
        robot.reset(seed)
        for _ in range(3):
            robot.step(robot.expert_action() + random.normal(0, 0.02, 2))
        while robot.outcome is Outcome.RUNNING:
            robot.step(robot.expert_action())
        outcomes.append(robot.outcome)
    assert outcomes.count(Outcome.SUCCESS) >= 19


def test_the_longest_step_cannot_jump_a_wall():
    robot = MAZE.make_robot()
    robot.reset(0)
    robot._trail = [np.array([0.95, 1.0])]
    robot.step(np.array([5.0, 1.0]))
    assert robot.outcome is Outcome.FAILURE
    assert robot.observation["position"] == pytest.approx([1.0, 1.0])
