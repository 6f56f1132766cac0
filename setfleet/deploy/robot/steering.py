"""A person's input, and the poses that it asks for. Every control is relative, so engaging moves nothing."""

from typing import NamedTuple

import numpy as np

from setfleet.core.arrays import Array
from setfleet.core.rotations import from_vector
from setfleet.deploy.robot.guard import Hand, Pose

ENGAGED_SECONDS = 0.19  # of silence, after which an engaged operator counts as lost
WATCHING_SECONDS = 1.0


class Input(NamedTuple):
    """Not engaged, a person only watches. Engaged with all zeros, they teach holding still."""

    engaged: bool = False
    hand: int = 0
    twist: tuple[float, ...] = (0.0,) * 6  # along and about the spec's axes, as shares of the largest step
    grips: int = 0  # how often the gripper's button has been pressed; each press opens or closes it
    drag: tuple[int, float, float] | None = None  # which drag this is, and its offset in x and y


class Seat:
    """One person's hold on a robot, from a console or from a device beside the robot."""

    def __init__(self, operator: str, lease: int, now: float) -> None:
        self.operator, self.lease = operator, lease
        self.input = Input()
        self.heard_at = now
        self._sequence = -1
        self._must_let_go = False
        self._grips: int | None = None
        self._toggle = False
        self._drag: tuple[int, Array] | None = None  # which, and its first offset
        self._drag_start: Array | None = None

    @property
    def can_engage(self) -> bool:
        return not (self.input.engaged or self._must_let_go)

    def hear(self, given: Input, sequence: int, now: float) -> None:
        if sequence <= self._sequence:
            return
        self._sequence, self.heard_at = sequence, now
        self._must_let_go &= given.engaged
        pressed = self._grips not in (None, given.grips)
        self._grips = given.grips
        self._toggle = given.engaged and not self._must_let_go and self._toggle != pressed
        if (
            given.drag is None
            or not self._drag
            or given.drag[0] != self._drag[0]
            or given.hand != self.input.hand
        ):
            self._drag = given.drag and (given.drag[0], np.array(given.drag[1:]))
            self._drag_start = None
        self.input = Input() if self._must_let_go else given

    def is_lost(self, now: float) -> bool:
        return now - self.heard_at > (ENGAGED_SECONDS if self.input.engaged else WATCHING_SECONDS)

    def let_go(self) -> None:
        """What is held now, or was held up on the way, no longer counts. It takes a new press."""
        self.input = Input()
        self._must_let_go = True

    def wishes(self, hands: list[Hand], measured: list[Pose]) -> list[Pose]:
        """The other hands stay where they are."""
        given = self.input
        wishes = list(measured)
        hand = hands[given.hand % len(hands)]
        pose = measured[given.hand % len(hands)]
        position = pose.position.copy()
        axes = min(3, len(pose.position))
        position[:axes] += hand.limits.max_step * np.array(given.twist[:axes])
        if given.drag and self._drag and axes > 1:
            self._drag_start = pose.position[:2] if self._drag_start is None else self._drag_start
            position[:2] = self._drag_start + np.array(given.drag[1:]) - self._drag[1]
        rotation = from_vector(hand.limits.max_turn * np.array(given.twist[3:])) @ pose.rotation
        gripper = hand.gripper_range[not hand.is_closed] if self._toggle else pose.gripper
        self._toggle = False
        wishes[given.hand % len(hands)] = Pose(position, rotation, gripper)
        return wishes
