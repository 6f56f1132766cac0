"""Keeps every action within the limits, whether a policy or a person gave it."""

import math
from typing import NamedTuple

import numpy as np

from setfleet.core.arrays import Array, Rows
from setfleet.core.rotations import from_6d, from_vector, to_6d, to_vector
from setfleet.core.spec import TaskSpec
from setfleet.deploy.robot.limits import HandLimits, Limits

_NOTICEABLE = 0.01  # of a limit; a smaller change is not counted as a clip


class Pose(NamedTuple):
    position: Array
    rotation: Array  # a matrix; the identity for a hand that cannot turn
    gripper: float  # a command, never a measurement


def _within(centre: Array, point: Array, radius: float) -> Array:
    distance = math.hypot(*(point - centre))
    return point if distance <= radius else np.asarray(centre + (point - centre) * (radius / distance))


class Hand:
    """Translates between one hand's part of an action and poses."""

    def __init__(self, limits: HandLimits, spec: TaskSpec, first: int) -> None:
        self.limits = limits
        self.span = slice(first, first + limits.action_size(spec.control))
        self.gripper_range = spec.action.low[self.span][-1], spec.action.high[self.span][-1]
        self._velocity = spec.control == "velocity"
        self._size = limits.workspace.size
        self._low, self._high = np.array(limits.workspace.low), np.array(limits.workspace.high)
        self.reset()

    @property
    def is_closed(self) -> bool:
        return self.gripper > sum(self.gripper_range) / 2

    def reset(self) -> None:
        self.gripper = self.limits.gripper or 0.0
        self.last_target: Array | None = None

    def measure(self, observation: Rows) -> Pose:
        key = self.limits.rotation
        rotation = from_6d(observation[key], np.eye(3)) if key else np.eye(3)
        return Pose(observation[self.limits.position].astype(np.float64), rotation, self.gripper)

    def outside_by(self, position: Array) -> float:
        return math.hypot(*(position - position.clip(self._low, self._high)))

    def decode(self, action: Array, measured: Pose) -> Pose:
        part = action[self.span].astype(np.float64)
        limits = self.limits
        rotation = measured.rotation
        position, turn = part[: self._size], part[self._size :]
        if self._velocity:
            position = np.add(measured.position, limits.offset_scale * position)
        if limits.rotation and self._velocity:
            rotation = from_vector(limits.turn_scale * turn[:3]) @ rotation
        elif limits.rotation:
            rotation = from_6d(turn[:6], rotation)
        return Pose(position, rotation, float(part[-1]) if limits.gripper is not None else 0.0)

    def encode(self, target: Pose, measured: Pose) -> Array:
        limits = self.limits
        parts = [
            (target.position - measured.position) / limits.offset_scale if self._velocity else target.position
        ]
        if limits.rotation and self._velocity:
            parts.append(to_vector(target.rotation @ measured.rotation.T) / limits.turn_scale)
        elif limits.rotation:
            parts.append(to_6d(target.rotation))
        return np.concatenate([*parts, [] if limits.gripper is None else [target.gripper]])

    def path(self, actions: Array, measured: Pose) -> Array:
        """The positions that a chunk aims at."""
        positions = actions[:, self.span][:, : self._size]
        if self._velocity:
            return np.asarray(measured.position + self.limits.offset_scale * positions.cumsum(axis=0))
        return positions

    def limit(self, wish: Pose, measured: Pose, seconds: float) -> tuple[Pose, bool]:
        """The nearest allowed pose, and whether that is noticeably another.

        Each pull is towards a point of the workspace, so none leaves it. Where a push has put speed and
        step at odds, the step wins.
        """
        limits = self.limits
        base = measured.position.clip(self._low, self._high)
        reach = max(0.0, limits.max_step - self.outside_by(measured.position))
        position = _within(base, wish.position.clip(self._low, self._high), reach)
        previous = base if self.last_target is None else self.last_target
        position = _within(base, _within(previous, position, limits.max_speed * seconds), reach)
        rotation = wish.rotation
        clipped = math.hypot(*(position - wish.position)) > _NOTICEABLE * limits.max_step
        if limits.rotation:
            turn = to_vector(rotation @ measured.rotation.T)
            rotation = from_vector(_within(np.zeros(3), turn, limits.max_turn)) @ measured.rotation
            clipped |= math.hypot(*turn) > (1 + _NOTICEABLE) * limits.max_turn
        self.last_target, self.gripper = position, wish.gripper
        return Pose(position, rotation, wish.gripper), clipped


class Guard:
    def __init__(self, spec: TaskSpec, limits: Limits) -> None:
        self.hands: list[Hand] = []
        for hand in limits.hands:
            self.hands.append(Hand(hand, spec, self.hands[-1].span.stop if self.hands else 0))
        self.clips = 0
        self._box = spec.action

    def measure(self, observation: Rows) -> list[Pose]:
        return [hand.measure(observation) for hand in self.hands]

    def stray_hand(self, measured: list[Pose], steps: float) -> str | None:
        """Names a hand that is outside its workspace by more than this many of its steps."""
        for hand, pose in zip(self.hands, measured, strict=True):
            if hand.outside_by(pose.position) > steps * hand.limits.max_step:
                return (
                    f"{hand.limits.position} is at {pose.position.round(3).tolist()}, outside the workspace"
                )
        return None

    def encode(self, targets: list[Pose], measured: list[Pose]) -> Array:
        parts = map(Hand.encode, self.hands, targets, measured)
        return np.concatenate(list(parts)).astype(np.float32)

    def limit(self, action: Array, measured: list[Pose], seconds: float) -> Array | None:
        """None for an action that cannot be made safe. `seconds` have passed since the one before."""
        if np.shape(action) != (self._box.size,) or not np.isfinite(action).all():
            return None
        action = self._box.clip(action)
        pairs = zip(self.hands, measured, strict=True)
        limited = [hand.limit(hand.decode(action, pose), pose, seconds) for hand, pose in pairs]
        self.clips += any(clipped for _, clipped in limited)
        return self._box.clip(self.encode([target for target, _ in limited], measured))

    def hold(self, measured: list[Pose]) -> Array:
        """The action that stands for holding still. The next motion starts from the measured pose."""
        for hand in self.hands:
            hand.last_target = None
        return self.encode(measured, measured)
