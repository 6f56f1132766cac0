"""Finds a task by its name: built in, or `module:attribute`."""

import pkgutil
import sys
from pathlib import Path
from typing import Protocol

from setfleet.core.errors import InputError, describe, unknown_name
from setfleet.core.protocols import SimulatedRobot
from setfleet.core.spec import TaskSpec
from setfleet.tasks.can import CAN
from setfleet.tasks.lift import LIFT


class Simulator(Protocol):
    @property
    def max_steps(self) -> int: ...

    def make_spec(self, stored: TaskSpec | None = None) -> TaskSpec: ...

    def make_robot(self, max_steps: int, stock: bool = False) -> SimulatedRobot: ...


BUILT_IN: dict[str, Simulator] = {task.name: task for task in (CAN, LIFT)}


def find_task(name: str) -> Simulator:
    if name in BUILT_IN:
        return BUILT_IN[name]
    if ":" not in name:
        raise InputError(unknown_name("task", name, BUILT_IN))
    from setfleet.tasks.gym_task import GymSimulator, Task

    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        found = pkgutil.resolve_name(name)
        task = found() if callable(found) else found
    except Exception as error:
        raise InputError(f"cannot load task {name!r}: {describe(error)}") from error
    if not isinstance(task, Task):
        raise InputError(f"{name} must be or return a setfleet.Task, not {type(task).__name__}")
    return GymSimulator(name, task)
