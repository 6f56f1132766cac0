"""The moves that the scripted experts share.

An expert has no memory: it reads its phase from the scene on every call, so it can take over anywhere.
"""

import math
from dataclasses import dataclass

import numpy as np

from setfleet.core.arrays import Array
from setfleet.tasks.manipulation import CLOSE, OPEN, Scene, pose_action, within_reach
from setfleet.tasks.rotations import pointing_down, yaw_of

HOME_YAW = math.pi / 2  # of the hand at reset
_GAIN = 1.5  # aiming past the goal makes up for the controller's lag
_HOVER = 0.07  # metres above the grasp that clear the object and the walls of a bin


def hand_yaw(scene: Scene) -> float:
    return yaw_of(scene.hand_rotation[:, 0])


def move(scene: Scene, goal: Array, yaw: float, gripper: float) -> Array:
    """One step towards `goal`, with the hand pointing down."""
    target = within_reach(scene.hand, scene.hand + _GAIN * (goal - scene.hand))
    return pose_action(target, pointing_down(yaw), gripper)


@dataclass(frozen=True)
class Grasp:
    """Where the hand must be to pick something up."""

    point: Array
    yaw: float
    width: float  # metres between the fingers when they hold it

    def is_held(self, scene: Scene) -> bool:
        sideways, above = self._errors(scene)
        return sideways < 0.025 and abs(above) < 0.03 and -0.012 < scene.opening - self.width < 0.012

    def approach(self, scene: Scene) -> Array:
        """Slides down a funnel that narrows to the grasp, and closes at its tip."""
        sideways, above = self._errors(scene)
        turn = abs(math.remainder(self.yaw - hand_yaw(scene), math.tau))
        too_narrow = max(0.0, self.width - 0.012 - scene.opening)
        if sideways < 0.012 and above < 0.012 and turn < 0.25 and not too_narrow:
            return move(scene, self.point, self.yaw, CLOSE)
        misfit = max(sideways - 0.012, 0.1 * (turn - 0.2), too_narrow, 0.0)  # metres
        goal = self.point + np.array([0.0, 0.0, min(_HOVER, 2.5 * misfit)])
        # Below the rim of the funnel, rise before moving sideways, or the fingers knock the object over.
        freedom = np.clip(1.5 - (goal[2] - scene.hand[2]) / 0.02, 0.0, 1.0)
        goal[:2] = scene.hand[:2] + freedom * (goal[:2] - scene.hand[:2])
        return move(scene, goal, self.yaw, OPEN)

    def _errors(self, scene: Scene) -> tuple[float, float]:
        offset = scene.hand - self.point
        return math.hypot(offset[0], offset[1]), offset[2]
