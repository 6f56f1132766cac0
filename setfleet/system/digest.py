"""What a report needs from the log, gathered in one pass and in little memory."""

from collections import defaultdict, deque
from dataclasses import dataclass, field

import numpy as np

from setfleet.core.arrays import Array, Rows
from setfleet.core.records import FIRST_REAL_ROBOT, Mode, Segment
from setfleet.core.retraction import Retraction
from setfleet.replay.log import LogReader
from setfleet.settings import PolicySettings

MOST_ROBOTS, _EXAMPLES = 64, 6


@dataclass(frozen=True)
class Example:
    """The start of one takeover."""

    robot: int
    episode: int
    step: int
    observations: Rows  # (history,)
    taught: Array  # (steps, D), physical units
    proposed: Array


@dataclass
class _Follower:
    modes: list[bytes] = field(default_factory=list)
    recent: deque[Segment] = field(default_factory=lambda: deque(maxlen=64))  # of its latest episode


def digest(
    log: LogReader, policy: PolicySettings, hidden: list[Retraction]
) -> tuple[dict[int, Array], list[Example]]:
    """By robot, whether each step was taught; and takeovers from the latest episodes that had any."""
    robots: dict[int, _Follower] = defaultdict(_Follower)
    stretches: deque[list[Segment]] = deque(maxlen=_EXAMPLES)

    def consider(follower: _Follower) -> None:
        if any(
            Mode.TAKEOVER.value in modes
            for modes in follower.modes[len(follower.modes) - len(follower.recent) :]
        ):
            stretches.append(list(follower.recent))
        follower.recent.clear()

    for segment in log:
        if segment.robot in robots or len(robots) < MOST_ROBOTS or segment.robot >= FIRST_REAL_ROBOT:
            follower = robots[segment.robot]
            if not segment.first_step:
                consider(follower)
            follower.modes.append(segment.steps["mode"].tobytes())
            follower.recent.append(segment)
    for follower in robots.values():
        consider(follower)
    taught = {
        robot: np.frombuffer(b"".join(f.modes), np.uint8) == Mode.TAKEOVER.value
        for robot, f in robots.items()
    }
    examples = [example for stretch in stretches if (example := _longest_takeover(stretch, policy, hidden))]
    return {robot: flags for robot, flags in sorted(taught.items()) if len(flags)}, examples


def _longest_takeover(
    segments: list[Segment], policy: PolicySettings, hidden: list[Retraction]
) -> Example | None:
    steps = np.concatenate([segment.steps for segment in segments])
    taught = steps["mode"] == Mode.TAKEOVER.value
    for rule in hidden:
        taught &= ~np.concatenate([rule.hides(segment) for segment in segments])
    starts, stops = np.flatnonzero(np.diff(taught, prepend=False, append=False)).reshape(-1, 2).T
    if not len(starts):
        return None
    first, stop = max(zip(starts.tolist(), stops.tolist(), strict=True), key=lambda span: span[1] - span[0])
    chunk = steps[first : min(stop, first + policy.horizon - policy.past_actions)]
    seen = steps["observation"][np.arange(first + 1 - policy.history, first + 1).clip(0)]
    head = segments[0]
    return Example(
        head.robot, head.episode, head.first_step + first, seen, chunk["taught"], chunk["proposed"]
    )
