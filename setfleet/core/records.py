"""What robots record, and what they are told."""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from setfleet.core.arrays import Array, Rows
from setfleet.core.risk import Assessment
from setfleet.core.spec import TaskSpec


class Mode(IntEnum):
    """Who drives. The values are stored in logs."""

    HOLD = 0
    AUTONOMOUS = 1
    TAKEOVER = 2
    FAULT = 3
    PLAY = 4  # a person drives with no goal, so no policy is to copy it


class Outcome(IntEnum):
    """How an episode stands. The values are stored in logs."""

    RUNNING = 0
    SUCCESS = 1
    FAILURE = 2
    ABORTED = 3  # software failed, which says nothing about the policy


class Cursor(NamedTuple):
    """A place in one robot's life. Cursors order as time does."""

    episode: int
    step: int


START = Cursor(0, 0)
FIRST_REAL_ROBOT = 2**20  # simulated robots count from 0; each real one draws a number from here up


def step_dtype(spec: TaskSpec) -> np.dtype[Any]:
    """One tick, in physical units."""
    action = ("<f4", (spec.action.size,))
    return np.dtype(
        [
            ("observation", spec.observation_dtype),  # before the action
            ("proposed", *action),  # a-: what the policy wanted; NaN without a plan
            ("taught", *action),  # a+: the teacher's label; NaN outside a takeover
            ("sent", *action),  # what the robot executed, after its limits
            ("mode", "u1"),
            ("tolerance", "<f4"),  # normalised error that the teacher let pass; inf if not watching
            ("weight_version", "<u4"),  # of the plan behind `proposed`
            ("time", "<f8"),  # Unix seconds on the robot's clock
        ]
    )


@dataclass(frozen=True)
class Segment:
    """Consecutive steps of one episode: the unit that is sent, logged and acknowledged."""

    robot: int
    episode: int
    first_step: int
    steps: Rows  # of `step_dtype`; may be empty in a segment that only ends its episode
    outcome: Outcome
    teacher: str

    @property
    def taught_steps(self) -> int:
        return int(self.steps["mode"].tobytes().count(Mode.TAKEOVER))  # far faster than comparing

    @property
    def watched_steps(self) -> int:
        """Those that a teacher looked at and let pass. For a few steps, lists are faster than NumPy."""
        pairs = zip(self.steps["tolerance"].tolist(), self.steps["mode"].tolist(), strict=True)
        return len([mode for tolerance, mode in pairs if tolerance < math.inf and mode != Mode.TAKEOVER])

    @property
    def start(self) -> Cursor:
        return Cursor(self.episode, self.first_step)

    @property
    def end(self) -> Cursor:
        """Where the robot's next segment starts."""
        if self.outcome is Outcome.RUNNING:
            return Cursor(self.episode, self.first_step + len(self.steps))
        return Cursor(self.episode + 1, 0)


@dataclass(frozen=True)
class Plan:
    """A chunk of actions, of which the first belongs to the step that it was planned from."""

    step: int
    actions: Array  # (steps, action size), physical units
    weight_version: int
    assessment: Assessment | None = None  # if the policy has a scorer


@dataclass(frozen=True)
class Correction:
    """A teacher's command for one tick, in physical units. All zeros is a command like any other."""

    action: Array
    label: Array | None = None  # recorded as a+ in place of the action that was sent
