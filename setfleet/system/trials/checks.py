"""`setfleet check`: tries a task, its expert or a teacher before a run depends on them."""

from typing import Any

import numpy as np

from setfleet.actors.messages import Problem, Result
from setfleet.core.arrays import Array
from setfleet.core.errors import InputError, describe
from setfleet.core.protocols import SimulatedRobot, Teacher
from setfleet.core.records import Outcome
from setfleet.core.spec import TaskSpec
from setfleet.system.configuration.config import resolve
from setfleet.system.trials.scoring import score_despite_errors
from setfleet.system.trials.testing import unseen_seeds
from setfleet.tasks.catalogue import find_task, task_spec
from setfleet.teachers.custom import CustomTeacher

_FAR_OUTSIDE = 1.5  # normalised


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
        if not problems and not any(_episode(robot, spec, seed).success for seed in seeds):
            problems[f"the expert succeeded in none of {episodes} episodes, by the task's `success`"] = None
    except Exception as error:
        problems[describe(error)] = None
    return {"task": task, "ok": not problems, "problems": list(problems)}


def check_teacher(
    task: str,
    episodes: int = 100,
    seed: int = 0,
    random_steps: int = 0,
    control: str | None = None,
    teacher: str | None = None,
) -> dict[str, Any]:
    """The success of the task's expert alone, after `random_steps` uniformly random actions.

    Or that of your own `teacher`, who then corrects a policy that acts at random.
    """
    if random_steps < 0:
        raise InputError("random_steps cannot be negative")
    options = resolve({"task": task, "control": control}).task_options
    seeds = unseen_seeds(episodes, seed)
    spec = task_spec(task, options)
    robot = find_task(task).make_robot(options)
    own = CustomTeacher(teacher, robot, spec) if teacher else None
    return score_despite_errors([_episode(robot, spec, one, random_steps, own) for one in seeds])


def _episode(
    robot: SimulatedRobot, spec: TaskSpec, seed: int, random_steps: int = 0, teacher: Teacher | None = None
) -> Result:
    random = np.random.default_rng([seed, 3])
    steps = taught = 0
    try:
        robot.reset(seed)
        if teacher:
            teacher.reset(seed)
        while robot.outcome is Outcome.RUNNING:
            action: Array = np.asarray(random.uniform(spec.action.low, spec.action.high))
            flailing = steps < random_steps
            if not (flailing or teacher):
                action = robot.expert_action()
            elif not flailing and teacher and (correction := teacher.correct(robot.observation, action)):
                action = _plausible(correction.action, spec)
                taught += 1
            robot.step(action)
            steps += 1
    except Exception as error:
        return Result(success=False, scores={}, problem=Problem.of(error))
    effort = {"steps": steps} | ({"teacher_steps": taught} if teacher else {})
    return Result(robot.outcome is Outcome.SUCCESS, {**robot.scores, **effort})


def _plausible(action: Array, spec: TaskSpec) -> Array:
    if np.shape(action) != (spec.action.size,) or not np.isfinite(action).all():
        raise InputError(f"the teacher gave {action}, not {spec.action.size} finite numbers")
    if np.abs(spec.action.normalise(action)).max() > _FAR_OUTSIDE:
        raise InputError(
            f"the teacher gave {action}, far outside the action's bounds; use its units, and clip"
        )
    return action
