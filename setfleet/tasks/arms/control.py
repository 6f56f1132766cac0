"""The two meanings that an arm's action can have."""

from typing import Protocol

import numpy as np

from setfleet.core.arrays import Array
from setfleet.core.rotations import from_6d, from_vector, to_6d, to_vector
from setfleet.core.spec import Box
from setfleet.tasks.arms.scene import REACH, Command, Hand, within_reach

TURN = 0.5  # radians at a rotation action of 1


class Control(Protocol):
    def box(self, workspace: Box) -> Box: ...

    def decode(self, action: Array, hand: Hand) -> Command: ...

    def encode(self, command: Command, hand: Hand) -> Array: ...

    def limited(self, action: Array, hand: Hand) -> Array:
        """An action that is already inside its box, after the robot's other limits."""


class Absolute:
    def box(self, workspace: Box) -> Box:
        units = "position (m), first two rotation matrix columns, gripper (-1 open, 1 closed)"
        return Box(workspace.low + (-1.0,) * 7, workspace.high + (1.0,) * 7, units)

    def decode(self, action: Array, hand: Hand) -> Command:
        return Command(action[:3], from_6d(action[3:9], hand.rotation), float(action[9]))

    def encode(self, command: Command, hand: Hand) -> Array:
        return np.array([*command.position, *to_6d(command.rotation), command.gripper], np.float32)

    def limited(self, action: Array, hand: Hand) -> Array:
        return np.array([*within_reach(hand.position, action[:3]), *action[3:]], np.float32)


class Velocity:
    """An offset from the measured pose, scaled as in robosuite's own delta control."""

    def box(self, workspace: Box) -> Box:
        units = f"offset ({REACH} m), rotation vector ({TURN} rad), gripper (-1 open, 1 closed)"
        return Box((-1.0,) * 7, (1.0,) * 7, units)

    def decode(self, action: Array, hand: Hand) -> Command:
        rotation = from_vector(TURN * action[3:6]) @ hand.rotation
        return Command(hand.position + REACH * action[:3], rotation, float(action[6]))

    def encode(self, command: Command, hand: Hand) -> Array:
        turn = to_vector(command.rotation @ hand.rotation.T) / TURN
        turn /= max(1.0, np.abs(turn).max())  # clipping would change its axis
        return np.array([*(command.position - hand.position) / REACH, *turn, command.gripper], np.float32)

    def limited(self, action: Array, hand: Hand) -> Array:
        return action


CONTROLS: dict[str, Control] = {"absolute": Absolute(), "velocity": Velocity()}
