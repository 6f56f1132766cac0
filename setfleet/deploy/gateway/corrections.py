"""Follows each person's corrections from their steps to the weights that robots run."""

import time
from collections import deque
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import Any

from setfleet.core.records import Cursor, Segment
from setfleet.core.retraction import Retraction

SCRIPTED = "scripted"
_REMEMBERED = 200
_SHOWN = (
    "id",
    "operator",
    "robot",
    "first",
    "stop",
    "version",
    "arms",
    "seconds",
    "retraction",
    "is_discarded",
)


@dataclass
class Takeover:
    id: int
    operator: str
    robot: int
    episode: int
    first: int
    stop: int
    ended_at: float
    opening: Segment  # with only the times of its first steps
    version: int | None = None  # the first that was trained on all of it
    arms: int = 0  # that have planned with it or a later one
    seconds: float | None = None  # until every arm had
    retraction: int | None = None  # that hides it
    is_discarded: bool = False  # by a retraction of nothing else, which a console may undo


class Corrections:
    def __init__(self) -> None:
        self._all: deque[Takeover] = deque(maxlen=_REMEMBERED)
        self._newest: dict[int, Takeover] = {}  # by robot
        self._ids = count(1)
        self._retractions: dict[int, Retraction] = {}

    def note(self, segment: Segment) -> None:
        """Takes each robot's segments once, in order."""
        if segment.teacher == SCRIPTED or not segment.taught_steps:
            return
        last = self._newest.get(segment.robot)
        stop = segment.first_step + len(segment.steps)
        if last and (last.operator, last.episode, last.stop) == (segment.teacher, *segment.start):
            last.stop = stop
            last.ended_at = time.monotonic()
            last.version = None
            last.seconds = None
        else:
            opening = replace(segment, steps=segment.steps["time"].astype([("time", "f8")]))
            place = segment.robot, segment.episode, segment.first_step, stop
            new = Takeover(next(self._ids), segment.teacher, *place, time.monotonic(), opening)
            self._newest[segment.robot] = new
            self._all.append(new)
            self._mark(new)  # it may have waited in a spool

    def trained(self, version: int, seen: dict[int, Cursor]) -> None:
        for one in self._all:
            if one.version is None and seen.get(one.robot, Cursor(-1, 0)) >= (one.episode, one.stop - 1):
                one.version = version

    def spread(self, versions: list[int]) -> None:
        """`versions` has that of each arm that is planning."""
        for one in self._all:
            if one.version is not None and one.seconds is None:
                one.arms = sum(version >= one.version for version in versions)
                if versions and one.arms == len(versions):
                    one.seconds = round(time.monotonic() - one.ended_at, 1)

    def last_of(self, operator: str) -> Takeover | None:
        return next(
            (one for one in reversed(self._all) if one.operator == operator and one.retraction is None), None
        )

    def follow(self, retractions: dict[int, Retraction]) -> None:
        if retractions == self._retractions:
            return
        self._retractions = retractions
        for one in self._all:
            self._mark(one)

    def _mark(self, one: Takeover) -> None:
        hiding = (number for number, rule in self._retractions.items() if rule.hides(one.opening).any())
        one.retraction = next(hiding, None)
        one.is_discarded = one.retraction is not None and self._retractions[one.retraction].steps is not None

    def describe(self, most: int) -> list[dict[str, Any]]:
        """The newest first."""
        return [{key: getattr(one, key) for key in _SHOWN} for one in islice(reversed(self._all), most)]
