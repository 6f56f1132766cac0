"""A complete driver to start from, with arm.toml and limits.toml. From this folder:

    setfleet check robot arm:Arm
    setfleet train --spec arm.toml --out runs/shift
    SETFLEET_TOKEN=$(setfleet tokens runs/shift robot) setfleet robot arm:Arm --gateway ws://127.0.0.1:8765

`Controller` stands in for the maker's library. Replace it with your own.
"""

import threading
import time
from pathlib import Path

import numpy as np

import setfleet
from setfleet.core.arrays import Array

HOME = np.array([0.45, 0.0, 0.3])
POINTING_DOWN = np.array([1.0, 0.0, 0.0, 0.0, -1.0, 0.0])  # the first two columns of the rotation matrix


class Controller:
    """A hand that glides to its target."""

    def __init__(self) -> None:
        self.closed = False
        self._start = self._target = np.concatenate([HOME, POINTING_DOWN])
        self._started = time.monotonic()

    def pose(self) -> Array:
        left = np.exp((self._started - time.monotonic()) / 0.05)
        return np.asarray(self._target + left * (self._start - self._target))

    def move_to(self, pose: Array) -> None:
        self._start = self.pose()
        self._target = pose
        self._started = time.monotonic()


class Arm:
    """The action is the hand's position, its rotation, and the gripper from -1 (open) to 1."""

    spec = Path(__file__).with_name("arm.toml")
    limits = Path(__file__).with_name("limits.toml")

    def connect(self) -> None:
        # Also set the controller's own timeout here, so that the arm stops if this process dies.
        self._controller, self._held = Controller(), threading.Event()
        self._goal = HOME + 0.1

    def observe(self) -> setfleet.Reading:
        pose = self._controller.pose()
        values = {"hand_position": pose[:3], "hand_rotation": pose[3:], "goal_offset": self._goal - pose[:3]}
        # For a real sensor, give the time of capture, not of this call: that is how a frozen one is noticed.
        times = dict.fromkeys(values, time.monotonic())
        reached = np.linalg.norm(values["goal_offset"]) < 0.02
        return setfleet.Reading(values, times, success=True if reached else None)

    def command(self, action: Array) -> Array:
        self._controller.move_to(action[:9])
        self._controller.closed = action[9] > 0
        return action

    def hold(self) -> None:
        self._held.set()
        self._controller.move_to(self._controller.pose())

    def reset(self) -> None:
        self._held.clear()
        self._controller.closed = False
        self._controller.move_to(np.concatenate([HOME, POINTING_DOWN]))
        self._held.wait(0.4)  # a stop cuts it short
        self._goal = HOME + np.random.default_rng().uniform(-0.15, 0.15, 3)

    def close(self) -> None:
        pass
