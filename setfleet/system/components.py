"""The one place that builds components from a configuration.

Each function runs in its worker and imports what it needs there. So only replay loads TensorFlow, and
the coordinating process loads neither that nor torch.
"""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from setfleet.actors.messages import Bookmark
from setfleet.core.batches import window_dtype
from setfleet.core.errors import InputError
from setfleet.core.protocols import Robot, Teacher
from setfleet.core.spec import TaskSpec
from setfleet.learner.state import LearnerState
from setfleet.replay.service import Replay
from setfleet.replay.table import MemoryTable, Table
from setfleet.system.config import RunConfig
from setfleet.tasks.catalogue import find_task
from setfleet.teachers.simulated import SimulatedTeacher

if TYPE_CHECKING:
    from setfleet.actors.actor import Actor
    from setfleet.actors.evaluator import Evaluator
    from setfleet.learner.learner import Learner

_EVALUATION_ROBOTS = 10  # stepped together, so that they share each network call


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

    torch.set_num_threads(config.threads)
    learner = Learner(spec, config.policy, config.learner, config.method, config.seed, config.device)
    if state:
        learner.restore(state)
    return learner


def build_actor(config: RunConfig, spec: TaskSpec, bookmarks: dict[int, Bookmark]) -> "Actor":
    from setfleet.actors.actor import Actor

    task = find_task(config.task)

    def make_pair() -> tuple[Robot, Teacher]:
        robot = task.make_robot(config.max_steps or task.max_steps)
        return robot, SimulatedTeacher(robot.expert_action, spec, config.teacher)

    actor = Actor(make_pair, config.seed, config.teacher)
    actor.restore(bookmarks)
    return actor


def build_evaluator(config: RunConfig, stock: bool = False) -> "Evaluator":
    from setfleet.actors.evaluator import Evaluator

    task = find_task(config.task)
    robots = 1 if stock else _EVALUATION_ROBOTS  # a stock simulator takes 300 MB
    return Evaluator(lambda: task.make_robot(config.max_steps or task.max_steps, stock), robots)
