"""Names logged steps that are not to be learned from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from setfleet.core.arrays import Array
from setfleet.core.records import Mode, Segment


@dataclass(frozen=True)
class Retraction:
    """A step is hidden if it meets every condition that is given."""

    operator: str | None = None
    robots: list[int] | None = None
    episode: int | None = None
    steps: list[int] | None = None  # the first, and the one after the last
    since: float | None = None  # Unix seconds on the robot's clock
    until: float | None = None

    def hides(self, segment: Segment) -> Array:
        """A flag for each of its steps."""
        concerned = (
            self.operator in (None, segment.teacher)
            and self.episode in (None, segment.episode)
            and (self.robots is None or segment.robot in self.robots)
        )
        if not concerned:
            return np.zeros(len(segment.steps), bool)
        first, stop = self.steps or (0, math.inf)
        step = segment.first_step + np.arange(len(segment.steps))
        since = -math.inf if self.since is None else self.since
        until = math.inf if self.until is None else self.until
        time = segment.steps["time"]
        return np.asarray((since <= time) & (time <= until) & (first <= step) & (step < stop))


def without_retracted(segment: Segment, retractions: Sequence[Retraction]) -> Segment:
    """Hidden steps become holds, from which nothing is learned. With none, it is the same segment."""
    if not retractions:
        return segment
    hidden = np.any([retraction.hides(segment) for retraction in retractions], axis=0)
    if not hidden.any():
        return segment
    steps = segment.steps.copy()
    steps["mode"][hidden] = Mode.HOLD
    return replace(segment, steps=steps)
