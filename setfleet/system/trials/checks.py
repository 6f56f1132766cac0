"""`setfleet check`: tries a task and its expert before a run depends on them."""

from typing import Any

import numpy as np

from setfleet.actors.messages import Problem, Result
from setfleet.core.errors import InputError, describe
from setfleet.core.protocols import SimulatedRobot
from setfleet.core.records import Outcome
from setfleet.core.spec import TaskSpec
from setfleet.system.configuration.config import resolve
from setfleet.system.trials.scoring import score_despite_errors
from setfleet.system.trials.testing import unseen_seeds
from setfleet.tasks.catalogue import find_task, task_spec


def check_task(
    task: str, episodes: int = 3, obs: str | None = None, control: str | None = None
) -> dict[str, Any]:
    """`problems` lists what is wrong with the task, in words."""
    from setfleet.tasks.checks import episode_problems, seed_problems

    options = resolve({"task": task, "obs": obs, "control": control}).task_options
    simulator = find_task(task)
    seeds = unseen_seeds(episodes, 0)
    problems: dict[str, None] = {}  # in order, each once
    try:
        spec = simulator.make_spec(options)
        robot = simulator.make_robot(options)
        for finder in (*(episode_problems(robot, spec, seed) for seed in seeds), seed_problems(robot)):
            for problem in finder:
                problems[problem] = None
        if not problems and not any(_expert_episode(robot, spec, seed, 0).success for seed in seeds):
            problems[f"the expert succeeded in none of {episodes} episodes"] = None
    except Exception as error:
        problems[describe(error)] = None
    return {"task": task, "ok": not problems, "problems": list(problems)}


def check_teacher(
    task: str, episodes: int = 100, seed: int = 0, random_steps: int = 0, control: str | None = None
) -> dict[str, Any]:
    """The success of the task's expert alone, after `random_steps` uniformly random actions."""
    if random_steps < 0:
        raise InputError("random_steps cannot be negative")
    options = resolve({"task": task, "control": control}).task_options
    seeds = unseen_seeds(episodes, seed)
    spec = task_spec(task, options)
    robot = find_task(task).make_robot(options)
    results = [_expert_episode(robot, spec, episode_seed, random_steps) for episode_seed in seeds]
    return score_despite_errors(results)


def _expert_episode(robot: SimulatedRobot, spec: TaskSpec, seed: int, random_steps: int) -> Result:
    random = np.random.default_rng([seed, 3])
    steps = 0
    try:
        robot.reset(seed)
        while robot.outcome is Outcome.RUNNING:
            flailing = steps < random_steps
            robot.step(
                random.uniform(spec.action.low, spec.action.high) if flailing else robot.expert_action()
            )
            steps += 1
    except Exception as error:
        return Result(success=False, scores={}, problem=Problem.of(error))
    return Result(robot.outcome is Outcome.SUCCESS, {**robot.scores, "steps": steps})
