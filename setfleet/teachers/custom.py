"""A user's own teacher, which needs no more than a `correct` method."""

import math

import numpy as np

from setfleet.core import plugins
from setfleet.core.arrays import Array, Observation
from setfleet.core.errors import InputError, describe
from setfleet.core.protocols import Robot
from setfleet.core.records import Correction
from setfleet.core.spec import TaskSpec


class CustomTeacher:
    def __init__(self, name: str, robot: Robot, spec: TaskSpec) -> None:
        make = plugins.load("teacher", name)
        try:
            own = make(robot, spec)
        except Exception as error:
            raise InputError(f"cannot make teacher {name}(robot, spec): {describe(error)}") from error
        if not callable(getattr(own, "correct", None)):
            raise InputError(f"teacher {name!r} must make an object with correct(observation, proposed)")
        self.name = name
        self.tolerance = math.inf
        self._own = own

    def reset(self, seed: int) -> None:
        self.tolerance = math.inf
        if hasattr(self._own, "reset"):
            self._own.reset(seed)

    def correct(self, observation: Observation, proposed: Array | None) -> Correction | None:
        # Copies, so that a teacher which edits its arguments cannot change what is logged.
        seen = {key: values.copy() for key, values in observation.items()}
        answer = self._own.correct(seen, None if proposed is None else proposed.copy())
        if isinstance(answer, bool | np.bool_):
            raise InputError(
                f"teacher {self.name} gave {answer}; return an action, or None to leave the robot alone"
            )
        self.tolerance = float(getattr(self._own, "tolerance", math.inf))
        return answer if answer is None or isinstance(answer, Correction) else Correction(np.ravel(answer))
