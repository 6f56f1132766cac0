"""What an expert sees and says. Positions are in the world frame, in metres; rotations are matrices."""

import math
from typing import NamedTuple

import numpy as np

from setfleet.core.arrays import Array

REACH = 0.05  # a position target is pulled to within this distance of the hand
OPEN, CLOSE = -1.0, 1.0
# The Pandas come first in a model, each with seven joints and then two fingers.
ARM_JOINTS, PANDA_JOINTS = 7, 9
ROBOSUITE_ACTION = 7  # values for each arm: position, rotation vector, gripper


def grip_site(arm: int) -> str:
    return f"gripper{arm}_right_grip_site"


class Hand(NamedTuple):
    position: Array
    rotation: Array  # the fingers open along its x axis
    opening: float
    yaw: float  # of that axis; it counts whole turns, since the wrist cannot spin freely
    wrist_bend: float  # radians from straight, where turning the hand would flip the wrist


class Scene(NamedTuple):
    hands: tuple[Hand, ...]
    item: Array
    item_rotation: Array


class Command(NamedTuple):
    position: Array
    rotation: Array
    gripper: float  # its sign closes or opens


def within_reach(hand: Array, target: Array) -> Array:
    offset = target - hand
    return np.asarray(hand + offset * (REACH / max(REACH, math.hypot(*offset))))
