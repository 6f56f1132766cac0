"""The one place that builds components from a configuration.

Each function runs in its worker and imports what it needs there. So only replay loads TensorFlow, and
the coordinating process loads neither that nor torch.
"""

from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING

from setfleet.actors.messages import Bookmark
from setfleet.core import plugins
from setfleet.core.batches import window_dtype
from setfleet.core.errors import InputError
from setfleet.core.protocols import SimulatedRobot, Teacher
from setfleet.core.spec import TaskSpec
from setfleet.learner.state import LearnerState
from setfleet.policy.bundle import Bundle
from setfleet.replay.service import Replay
from setfleet.replay.table import MemoryTable, Table
from setfleet.settings import CameraSettings
from setfleet.system.config import RunConfig
from setfleet.tasks.catalogue import find_task
from setfleet.tasks.perturbations import PerturbedRobot
from setfleet.teachers.custom import CustomTeacher
from setfleet.teachers.simulated import SimulatedTeacher

if TYPE_CHECKING:
    from setfleet.actors.actor import Actor
    from setfleet.actors.evaluator import Evaluator
    from setfleet.learner.learner import Learner

_EVALUATION_ROBOTS = 10


def choose_table(config: RunConfig) -> str:
    installed = find_spec("reverb") is not None
    if config.replay == "reverb" and not installed:
        raise InputError(
            "Reverb is not installed (it needs Linux x86-64 and Python 3.11); use --replay memory"
        )
    if config.replay == "auto":
        return "reverb" if installed and not config.lockstep else "memory"
    return config.replay


def build_replay(config: RunConfig, spec: TaskSpec, table_kind: str) -> Replay:
    dtype = window_dtype(spec, config.policy.history, config.policy.horizon)
    table: Table
    if table_kind == "reverb":
        from setfleet.replay.reverb_table import ReverbTable

        table = ReverbTable(dtype, config.sets.capacity)
    else:
        table = MemoryTable(dtype, config.sets.capacity)
    return Replay(table, spec, config.policy, config.sets, config.seed)


def build_learner(config: RunConfig, spec: TaskSpec, state: LearnerState | None) -> "Learner":
    import torch

    from setfleet.learner.learner import Learner
    from setfleet.learner.losses import LOSSES

    torch.set_num_threads(config.threads)
    loss = LOSSES.get(config.method) or plugins.load("method", config.method)
    learner = Learner(
        spec, config.policy, config.learner, loss, config.seed, config.device, bool(config.init)
    )
    if state:
        learner.restore(state)
    return learner


def _seen_through_cameras(robot: SimulatedRobot, config: RunConfig, spec: TaskSpec) -> SimulatedRobot:
    return (
        robot
        if config.camera == CameraSettings()
        else PerturbedRobot(robot, list(spec.images), config.camera)
    )


def build_robot(config: RunConfig, spec: TaskSpec, stock: bool = False) -> SimulatedRobot:
    robot = find_task(config.task).make_robot(replace(config.task_options, stock=stock))
    return _seen_through_cameras(robot, config, spec)


def build_taught_robot(
    config: RunConfig, spec: TaskSpec, mentor: Bundle | None, filmed: bool = False
) -> tuple[SimulatedRobot, Teacher]:
    """`mentor` is the trained policy that teaches, if one does."""
    robot = find_task(config.task).make_robot(replace(config.task_options, filmed=filmed))
    name = config.teacher.name
    teacher: Teacher
    if mentor:
        from setfleet.policy.planner import Planner
        from setfleet.teachers.trained import TrainedTeacher

        teacher = TrainedTeacher(Planner(mentor), spec, config.teacher)
    elif plugins.is_reference(name):
        teacher = CustomTeacher(name, robot, spec)
    else:
        teacher = SimulatedTeacher(robot.expert_action, spec, config.teacher)
    return _seen_through_cameras(robot, config, spec), teacher


def build_actor(
    config: RunConfig, spec: TaskSpec, mentor: Bundle | None, bookmarks: dict[int, Bookmark]
) -> "Actor":
    from setfleet.actors.actor import Actor

    actor = Actor(lambda: build_taught_robot(config, spec, mentor), config.seed, config.teacher)
    actor.restore(bookmarks)
    return actor


def build_evaluator(config: RunConfig, spec: TaskSpec, stock: bool = False) -> "Evaluator":
    from setfleet.actors.evaluator import Evaluator

    robots = 1 if stock else _EVALUATION_ROBOTS  # a stock simulator takes 300 MB
    return Evaluator(lambda: build_robot(config, spec, stock), robots)
