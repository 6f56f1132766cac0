"""Decides which segments count, so that every step counts exactly once."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from setfleet.core.records import START, Cursor, Mode, Outcome, Segment


@dataclass
class Totals:
    steps: int = 0
    teacher_steps: int = 0
    watched_steps: int = 0  # that the policy drove while a teacher looked on
    episodes: int = 0  # that ended in success or failure
    successes: int = 0
    aborted_episodes: int = 0


class Ledger:
    """Follows each robot's segments in order."""

    def __init__(self) -> None:
        self.totals = Totals()
        self.cursors: dict[int, Cursor] = {}  # where each robot's next segment starts
        self.steps_of: Counter[int] = Counter()  # by robot
        self.teacher_steps_of: Counter[int] = Counter()
        self.set_aside: Counter[tuple[int, int]] = Counter()  # steps after a gap, by robot and episode

    def is_new(self, segment: Segment) -> bool:
        return segment.start >= self.cursors.get(segment.robot, START)

    def admit(self, segment: Segment) -> bool:
        """Takes note of a segment. False for a repeat, and for the rest of an episode that has a gap."""
        if not self.is_new(segment):
            return False
        expected = self.cursors.get(segment.robot, START)
        self.cursors[segment.robot] = segment.end
        if segment.episode > expected.episode and expected.step:
            self.totals.aborted_episodes += 1  # its actor died before it could say so
        episode = (segment.robot, segment.episode)
        if episode in self.set_aside or (segment.first_step and segment.start != expected):
            self.set_aside[episode] += len(segment.steps)
            return False
        self.totals.steps += len(segment.steps)
        is_taught = segment.steps["mode"] == Mode.TAKEOVER.value
        taught = int(np.count_nonzero(is_taught))
        self.totals.teacher_steps += taught
        self.totals.watched_steps += int(np.count_nonzero((segment.steps["tolerance"] < np.inf) > is_taught))
        self.steps_of[segment.robot] += len(segment.steps)
        self.teacher_steps_of[segment.robot] += taught
        self.totals.successes += segment.outcome is Outcome.SUCCESS
        self.totals.episodes += segment.outcome in (Outcome.SUCCESS, Outcome.FAILURE)
        self.totals.aborted_episodes += segment.outcome is Outcome.ABORTED
        return True
