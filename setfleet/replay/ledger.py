"""Decides which segments count, so that every step counts exactly once."""

from collections import Counter
from dataclasses import dataclass

from setfleet.core.records import START, Cursor, Outcome, Segment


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
        expected = self.cursors.get(segment.robot, START)
        if (start := segment.start) < expected:
            return False
        self.cursors[segment.robot] = segment.end
        if segment.episode > expected.episode and expected.step:
            self.totals.aborted_episodes += 1  # its actor died before it could say so
        episode = (segment.robot, segment.episode)
        steps, taught, totals = len(segment.steps), segment.taught_steps, self.totals
        if episode in self.set_aside or (segment.first_step and start != expected):
            self.set_aside[episode] += steps
            return False
        totals.steps += steps
        totals.teacher_steps += taught
        totals.watched_steps += segment.watched_steps
        self.steps_of[segment.robot] += steps
        self.teacher_steps_of[segment.robot] += taught
        if (outcome := segment.outcome) is not Outcome.RUNNING:
            totals.successes += outcome is Outcome.SUCCESS
            totals.episodes += outcome is not Outcome.ABORTED
            totals.aborted_episodes += outcome is Outcome.ABORTED
        return True
