"""The moves that the scripted experts share.

An expert has no memory: it reads its phase from the scene on every call, so it can take over anywhere.
"""

import math
from typing import NamedTuple

import numpy as np

from setfleet.core.arrays import Array
from setfleet.core.rotations import pointing_down
from setfleet.tasks.arms.scene import CLOSE, OPEN, Command, Hand, within_reach

HOME_YAW = math.pi / 2  # of a single arm's hand at reset
UP = np.array([0.0, 0.0, 1.0])
_GAIN = 1.5  # aiming past the goal makes up for the controller's lag
_HOVER = 0.07  # metres above the grasp that clear the object and the walls of a bin
_LONGEST_TURN = 0.5  # radians; under this controller a larger one throws the hand sideways
_GRIP_SLACK = 0.012  # metres by which the opening may differ from the width of a held object


def move(hand: Hand, goal: Array, yaw: float, gripper: float) -> Command:
    """One step towards `goal`, with the hand pointing down."""
    target = within_reach(hand.position, hand.position + _GAIN * (goal - hand.position))
    longest = _LONGEST_TURN * min(1.0, max(0.2, hand.wrist_bend / 0.15))
    yaw = min(hand.yaw + longest, max(hand.yaw - longest, yaw))
    return Command(target, pointing_down(yaw), gripper)


def grasp_yaw(hand: Hand, yaw: float, period: float, preferred: float) -> float:
    """Of the equally good yaws `period` apart, the one near `preferred`; a close call goes to the hand's."""
    reference = preferred + min(0.3, max(-0.3, 0.3 * (hand.yaw - preferred)))
    return reference + math.remainder(yaw - reference, period)


def slide_down(hand: Hand, tip: Array, misfit: float, rim: float) -> Array:
    """Where to go in a funnel that narrows to `tip`. `misfit` (metres) is zero once the hand would fit."""
    goal = tip + UP * min(rim, 2.5 * max(0.0, misfit))
    # Well below the funnel's wall, rise before moving sideways, or the hand sweeps things over.
    freedom = min(1.0, max(0.0, 1.5 - (goal[2] - hand.position[2]) / 0.02))
    goal[:2] = hand.position[:2] + freedom * (goal[:2] - hand.position[:2])
    return np.asarray(goal)


class Grasp(NamedTuple):
    """Where a hand must be to pick something up."""

    point: Array
    yaw: float
    width: float  # metres between the fingers when they hold it

    def is_held(self, hand: Hand) -> bool:
        sideways, above = self._errors(hand)
        return sideways < 0.025 and abs(above) < 0.03 and abs(hand.opening - self.width) < _GRIP_SLACK

    def is_reached(self, hand: Hand) -> bool:
        return self._misfit(hand, turn_allowed=0.25) <= 0 and self._errors(hand)[1] < 0.012

    def approach(self, hand: Hand, may_close: bool = True) -> Command:
        if may_close and self.is_reached(hand):
            return move(hand, self.point, self.yaw, CLOSE)
        goal = slide_down(hand, self.point, self._misfit(hand, turn_allowed=0.2), _HOVER)
        return move(hand, goal, self.yaw, OPEN)

    def _misfit(self, hand: Hand, turn_allowed: float) -> float:
        turn = max(abs(self.yaw - hand.yaw), math.acos(min(1.0, -hand.rotation[2, 2])))
        too_narrow = self.width - _GRIP_SLACK - hand.opening
        return max(self._errors(hand)[0] - 0.012, 0.1 * (turn - turn_allowed), too_narrow)

    def _errors(self, hand: Hand) -> tuple[float, float]:
        offset = hand.position - self.point
        return math.hypot(offset[0], offset[1]), offset[2]
