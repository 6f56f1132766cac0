"""Finds a task by its name: built in, or `module:attribute`."""

from typing import Protocol

from setfleet.core import plugins
from setfleet.core.errors import InputError, describe, unknown_name
from setfleet.core.protocols import SimulatedRobot
from setfleet.core.spec import TaskSpec
from setfleet.tasks.arms.can import CAN
from setfleet.tasks.arms.lift import LIFT
from setfleet.tasks.arms.square import SQUARE
from setfleet.tasks.arms.two_arm_lift import TWO_ARM_LIFT
from setfleet.tasks.maze.task import MAZE
from setfleet.tasks.options import TaskOptions
from setfleet.tasks.pusht.task import PUSHT


class Simulator(Protocol):
    def make_spec(self, options: TaskOptions = ..., stored: TaskSpec | None = None) -> TaskSpec:
        """Bounds that were fitted for `stored` are kept."""

    def make_robot(self, options: TaskOptions = ...) -> SimulatedRobot: ...


BUILT_IN: dict[str, Simulator] = {PUSHT.name: PUSHT, MAZE.name: MAZE}
BUILT_IN |= {task.name: task for task in (CAN, LIFT, SQUARE, TWO_ARM_LIFT)}


def find_task(name: str) -> Simulator:
    if name in BUILT_IN:
        return BUILT_IN[name]
    if not plugins.is_reference(name):
        raise InputError(
            plugins.misspelt("task", name) or unknown_name("task", name, [*BUILT_IN, "module:attribute"])
        )
    from setfleet.tasks.gym_task import GymSimulator, Task

    found = plugins.load("task", name)
    if hasattr(found, "correct"):
        raise InputError(f"{name} is a teacher; name its task, and add --teacher {name}")
    try:
        task = found() if callable(found) else found
    except Exception as error:
        raise InputError(f"{name} is to be a task, but {name}() fails: {describe(error)}") from error
    if not isinstance(task, Task):
        raise InputError(f"{name} must be or return a setfleet.Task, not {type(task).__name__}")
    return GymSimulator(name, task)


def task_spec(name: str, options: TaskOptions, stored: TaskSpec | None = None) -> TaskSpec:
    task = find_task(name)
    if options.variant not in (None, *(variants := getattr(task, "variants", ()))):
        raise InputError(
            unknown_name("variant", str(options.variant), variants) if variants else f"{name} has no variants"
        )
    if not options.step_limit and task is not PUSHT:
        raise InputError("only pusht can do without its step_limit")
    try:
        return task.make_spec(options, stored)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"task {name!r} does not run: {describe(error)}") from error
