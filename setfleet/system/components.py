"""The one place that builds components from a configuration.

Each function runs in its worker and imports what it needs there. So only replay loads TensorFlow, and
the coordinating process loads neither that nor torch.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from importlib.util import find_spec
from typing import TYPE_CHECKING

from setfleet.actors.messages import Bookmark, Result
from setfleet.core import plugins
from setfleet.core.arrays import Array
from setfleet.core.batches import window_dtype
from setfleet.core.errors import InputError
from setfleet.core.protocols import SimulatedRobot, Teacher
from setfleet.core.records import Cursor
from setfleet.core.retraction import Retraction
from setfleet.core.spec import TaskSpec
from setfleet.core.ticker import Ticker
from setfleet.learner.state import LearnerState
from setfleet.policy.bundle import Bundle
from setfleet.replay.mixture import NoiseWindows
from setfleet.replay.picture_table import PictureTable
from setfleet.replay.service import Replay
from setfleet.replay.table import MemoryTable, Table
from setfleet.settings import CameraSettings
from setfleet.system.configuration.config import RunConfig
from setfleet.tasks.catalogue import find_task
from setfleet.tasks.perturbations import PerturbedRobot
from setfleet.teachers.custom import CustomTeacher
from setfleet.teachers.simulated import SimulatedTeacher

if TYPE_CHECKING:
    from setfleet.actors.evaluator import Evaluator
    from setfleet.deploy.gateway.news import Opening
    from setfleet.deploy.gateway.service import Gateway
    from setfleet.deploy.monitoring.metrics import Endpoint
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


def build_table(config: RunConfig, spec: TaskSpec, kind: str) -> Table:
    dtype = window_dtype(spec, *config.policy.window_shape)
    if kind == "memory":
        return MemoryTable(dtype, config.sets.capacity)
    from setfleet.replay.reverb_table import ReverbTable

    if picture_bytes := sum(dtype["observation"][key].itemsize for key in spec.images):
        return PictureTable(ReverbTable, dtype, config.sets.capacity, picture_bytes)
    return ReverbTable(dtype, config.sets.capacity)


def build_replay(
    config: RunConfig,
    spec: TaskSpec,
    table_kind: str,
    retractions: Sequence[Retraction] = (),
    annotations: dict[int, NoiseWindows] | None = None,
) -> Replay:
    table = build_table(config, spec, table_kind)
    return Replay(
        table,
        spec,
        config.policy,
        config.sets,
        config.seed,
        retractions,
        config.data,
        annotations,
        config.help.false_alarms,
    )


def build_learner(
    config: RunConfig,
    spec: TaskSpec,
    state: LearnerState | None,
    actors: int,
    encoders: dict[str, Array] | None = None,
) -> "Learner":
    import joblib
    import torch

    from setfleet.learner.learner import Learner
    from setfleet.learner.losses import LOSSES

    cores = joblib.cpu_count()  # within the limits of this process and its container
    # Threads that wait for a busy core slow all the others. Lockstep runs are often made side by side.
    spare = cores - actors - (not config.is_offline) if config.policy.is_large and not config.lockstep else 1
    torch.set_num_threads(max(1, min(config.threads or spare, cores)))
    loss = LOSSES.get(config.method) or plugins.load("method", config.method)
    learner = Learner(
        spec,
        config.policy,
        config.learner,
        loss,
        config.seed,
        config.learner_compute,
        bool(config.init),
        config.help,
    )
    if state:
        learner.restore(state)
    elif encoders:
        learner.adopt_encoders(encoders)
    return learner


def _seen_through_cameras(robot: SimulatedRobot, config: RunConfig, spec: TaskSpec) -> SimulatedRobot:
    return (
        robot
        if config.camera == CameraSettings()
        else PerturbedRobot(robot, list(spec.images), config.camera)
    )


def build_robot(config: RunConfig, spec: TaskSpec) -> SimulatedRobot:
    robot = find_task(config.task).make_robot(config.task_options)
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


class ActorWorker:
    """An actor that, while its robots wait for a verdict on the policy, helps to reach it."""

    def __init__(
        self, config: RunConfig, spec: TaskSpec, mentor: Bundle | None, bookmarks: dict[int, Bookmark]
    ) -> None:
        from setfleet.actors.actor import Actor

        ticker = Ticker(spec.rate_hz) if config.realtime and spec.rate_hz else None
        make_pair = partial(build_taught_robot, config, spec, mentor)
        actor = Actor(make_pair, config.seed, config.teacher, config.planner_compute, ticker)
        actor.restore(bookmarks)
        self.run, self.save = actor.run, actor.save
        self._evaluator = cache(partial(build_evaluator, config, spec))

    def evaluate(self, bundle: Bundle, seeds: list[int], seconds: float) -> list[Result] | None:
        return self._evaluator().evaluate(bundle, seeds, seconds)


def build_evaluator(config: RunConfig, spec: TaskSpec, ranks: bool = True) -> "Evaluator":
    from setfleet.actors.evaluator import Evaluator

    robots = 1 if config.stock else _EVALUATION_ROBOTS  # a stock simulator takes 300 MB
    compute = config.planner_compute._replace(compile=False)
    return Evaluator(lambda: build_robot(config, spec), robots, compute, ranks)


def build_gateway(opening: "Opening", source: dict[int, Cursor] | Bundle) -> "Gateway":
    from setfleet.deploy.gateway.service import Gateway

    return Gateway(opening, source)


def open_metrics(config: RunConfig) -> "Endpoint | None":
    if config.metrics_port is None:
        return None
    from setfleet.deploy.monitoring.metrics import Endpoint

    return Endpoint(config.metrics_host, config.metrics_port)
