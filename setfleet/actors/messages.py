"""What actors and evaluators report. Handling these needs no torch."""

import traceback
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from setfleet.core.arrays import Array
from setfleet.core.calibrating import Trace
from setfleet.core.errors import describe
from setfleet.core.records import Cursor, Plan, Segment


@dataclass(frozen=True)
class Problem:
    summary: str
    details: str

    @classmethod
    def of(cls, error: BaseException, context: str = "") -> Self:
        return cls(context + describe(error), "".join(traceback.format_exception(error)))


class Standing(NamedTuple):
    risk: float | None = None  # None without a calibration, and until the policy has planned after a takeover
    request: str | None = None  # why it asks for help, if it does
    is_taught: bool = False


@dataclass(frozen=True)
class ActorReport:
    segments: list[Segment]  # every one that is not yet acknowledged
    weight_version: int
    first_plans: dict[int, float]  # by robot: its time when it first planned with that version
    problems: list[Problem]
    ticks: int
    standings: dict[int, Standing]
    uncalibrated: bool  # there are no successes to compare with yet, so any robot may need help


@dataclass(frozen=True)
class Result:
    """Of one unassisted episode."""

    success: bool
    scores: dict[str, float]
    problem: Problem | None = None  # what the robot raised, if it did
    trace: Trace | None = field(default=None, compare=False)  # if the policy has a scorer


@dataclass(frozen=True)
class Bookmark:
    """Enough to bring a deterministic simulator and teacher back to the middle of an episode."""

    cursor: Cursor
    proposals: Array  # (steps, action size): every a- so far
    plan: Plan
    observation: bytes  # the latest, to check that the same state was reached
