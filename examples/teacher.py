"""A teacher of your own. From this folder: setfleet train reach:task --teacher teacher:WrongWayTeacher"""

from typing import Any

import numpy as np
from numpy.typing import NDArray


class WrongWayTeacher:
    """Takes over only while the policy heads more than 20 degrees off course, or crawls."""

    def __init__(self, robot: Any, spec: Any) -> None:
        self._robot = robot  # a scripted teacher may read the simulator; `robot.env` is the Gymnasium env

    def correct(self, observation: Any, proposed: NDArray[Any] | None) -> NDArray[Any] | None:
        """An action takes over for this step. None leaves the robot to its policy."""
        wanted: NDArray[Any] = self._robot.expert_action()
        if proposed is None:
            return wanted
        sizes = np.linalg.norm(wanted), np.linalg.norm(proposed)
        on_course = wanted @ proposed > np.cos(np.radians(20)) * sizes[0] * sizes[1]
        return None if on_course and sizes[1] > sizes[0] / 2 else wanted
