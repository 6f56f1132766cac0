"""What a report needs from the log, gathered in one pass and in little memory."""

from collections import defaultdict, deque
from dataclasses import dataclass, field

import numpy as np

from setfleet.core.arrays import Array, Rows
from setfleet.core.records import FIRST_REAL_ROBOT, Mode, Segment
from setfleet.core.retraction import Retraction, without_retracted
from setfleet.core.spec import Box
from setfleet.replay.contradictions import ContradictionFinder, Contradictions
from setfleet.replay.log import LogReader
from setfleet.replay.radii import Balls, RadiusRule, RadiusRules, taught_balls
from setfleet.settings import PolicySettings
from setfleet.system.configuration.config import RunConfig

MOST_ROBOTS, _EXAMPLES = 64, 6
_NOTICEABLE = 0.1  # of a typical offset
_Ruled = tuple[Segment, RadiusRule]


@dataclass(frozen=True)
class Example:
    """The start of one takeover."""

    robot: int
    episode: int
    step: int
    observations: Rows  # (history,)
    balls: Balls


@dataclass(frozen=True)
class Digest:
    takeovers: dict[int, Array] = field(default_factory=dict)  # by robot: whether each step was taught
    examples: list[Example] = field(default_factory=list)  # from the latest episodes that had a takeover
    contradictions: Contradictions = field(default_factory=Contradictions)
    rules: dict[str, RadiusRule] = field(default_factory=dict)  # by teacher, if they are measured


@dataclass
class _Follower:
    modes: list[bytes] = field(default_factory=list)
    recent: deque[_Ruled] = field(default_factory=lambda: deque(maxlen=64))  # of its latest episode


def digest(log: LogReader, config: RunConfig, retractions: list[Retraction]) -> Digest:
    if not (spec := log.spec):
        return Digest()
    tolerance = max(config.teacher.threshold, _NOTICEABLE * config.policy.offset_scale)
    rules = RadiusRules(spec.action, config.sets)
    finder = ContradictionFinder(spec, tolerance)
    robots: dict[int, _Follower] = defaultdict(_Follower)
    stretches: deque[list[_Ruled]] = deque(maxlen=_EXAMPLES)

    def consider(follower: _Follower) -> None:
        if any(segment.taught_steps for segment, _ in follower.recent):
            stretches.append(list(follower.recent))
        follower.recent.clear()

    for segment in log:
        shown = without_retracted(segment, retractions)
        finder.add(shown, rule := rules.follow(shown))
        if segment.robot in robots or len(robots) < MOST_ROBOTS or segment.robot >= FIRST_REAL_ROBOT:
            follower = robots[segment.robot]
            if not segment.first_step:
                consider(follower)
            follower.modes.append(segment.steps["mode"].tobytes())
            follower.recent.append((shown, rule))
    for follower in robots.values():
        consider(follower)
    taught = {
        robot: np.frombuffer(b"".join(f.modes), np.uint8) == Mode.TAKEOVER.value
        for robot, f in robots.items()
    }
    return Digest(
        {robot: flags for robot, flags in sorted(taught.items()) if len(flags)},
        [_longest_takeover(stretch, config.policy, spec.action) for stretch in stretches],
        finder.find(),
        rules.measured,
    )


def _longest_takeover(stretch: list[_Ruled], policy: PolicySettings, box: Box) -> Example:
    steps = np.concatenate([segment.steps for segment, _ in stretch])
    head = stretch[0][0]
    rules = [rule for segment, rule in stretch for _ in range(len(segment.steps))]
    taught = steps["mode"] == Mode.TAKEOVER.value
    starts, stops = np.flatnonzero(np.diff(taught, prepend=False, append=False)).reshape(-1, 2).T
    first, stop = max(zip(starts.tolist(), stops.tolist(), strict=True), key=lambda span: span[1] - span[0])
    chunk = slice(first, min(stop, first + policy.horizon - policy.past_actions))
    seen = steps["observation"][np.arange(first + 1 - policy.history, first + 1).clip(0)]
    balls = taught_balls(steps[chunk], box, rules[chunk])
    return Example(head.robot, head.episode, head.first_step + first, seen, balls)
