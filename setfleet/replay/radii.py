"""How large the ball around a correction is, given how much its teacher's hand shakes.

Three taught steps in a row give a sample of the shake, |a+[t-1] - 2 a+[t] + a+[t+1]| / sqrt(6). That is the
size of noise drawn anew at each step, and nearly zero for smooth motion. A steady bias does not show in it.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from setfleet.core.arrays import Array, Rows
from setfleet.core.records import Mode, Segment
from setfleet.core.spec import Box
from setfleet.settings import SetSettings

_LEAST_RATIO, _MOST_RATIO = 0.1, 0.6  # the paper's, for an accurate teacher and for a noisy one
_SAMPLES = 1024  # of each teacher, the latest
_BATCH_STEPS = 64  # taught between estimates


class RadiusRule(NamedTuple):
    """A ball's radius is `ratio` times its correction, but what exceeds the least ratio stops at `shake`."""

    ratio: float
    shake: float = math.inf


class Balls(NamedTuple):
    centres: Array  # (steps, D): a+, normalised
    proposed: Array  # a-, normalised; NaN without one
    radii: Array  # (steps,); NaN without an a-


def taught_balls(steps: Rows, box: Box, rules: Sequence[RadiusRule]) -> Balls:
    """With a rule for each step. Steps that were not taught give NaN."""
    centres = box.normalise(steps["taught"]).clip(-1, 1)
    proposed = box.normalise(steps["proposed"])
    corrections = np.linalg.norm(centres - proposed, axis=1)
    ratio, shake = np.array(rules, np.float32).T
    least = np.minimum(ratio, _LEAST_RATIO) * corrections
    return Balls(centres, proposed, np.maximum(least, np.minimum(ratio * corrections, shake)))


class _Hand:
    def __init__(self) -> None:
        self.rule = RadiusRule(_LEAST_RATIO)
        self.unmeasured: list[Array] = []  # each (steps, 2, D): a+ and a-
        self.unmeasured_steps = 0
        self._samples: Array = np.empty((0, 2))  # of the shake, and of the correction

    def measure(self, box: Box) -> None:
        gap = np.full((1, 2, box.size), np.nan)
        pairs = np.concatenate([part for stretch in self.unmeasured for part in (stretch, gap)])
        self.unmeasured, self.unmeasured_steps = [], 0
        taught, proposed = box.normalise(pairs).swapaxes(0, 1)
        moves = np.diff(taught, n=2, axis=0) / math.sqrt(6), (taught - proposed)[1:-1]
        samples = np.linalg.norm(moves, axis=2).T
        self._samples = np.concatenate([self._samples, samples[np.isfinite(samples).all(axis=1)]])[-_SAMPLES:]
        if len(self._samples):
            shake, correction = np.median(self._samples, axis=0).tolist()  # a gripper's jumps are no shake
            ratio = min(_MOST_RATIO, max(_LEAST_RATIO, shake / max(correction, 1e-9)))
            self.rule = RadiusRule(ratio, shake)


class RadiusRules:
    """Give it every segment once, in the order of the log, on which alone the rules then depend."""

    def __init__(self, box: Box, sets: SetSettings) -> None:
        self._box = box
        self._fixed = None if sets.radius_ratio == "auto" else RadiusRule(sets.radius_ratio)
        self._hands: dict[str, _Hand] = defaultdict(_Hand)
        self._tails: dict[tuple[int, str], Array] = {}  # the last two steps, while a takeover goes on

    @property
    def measured(self) -> dict[str, RadiusRule]:
        """By teacher, as they now stand."""
        return {name: hand.rule for name, hand in self._hands.items() if math.isfinite(hand.rule.shake)}

    def follow(self, segment: Segment) -> RadiusRule:
        """The rule for this segment's corrections."""
        if self._fixed:
            return self._fixed
        self._note(segment)
        return self._hands[segment.teacher].rule

    def _note(self, segment: Segment) -> None:
        steps, hand, key = segment.steps, self._hands[segment.teacher], (segment.robot, segment.teacher)
        tail = self._tails.pop(key, None)
        if not (taught := segment.taught_steps):
            return
        pairs = np.stack([steps["taught"], steps["proposed"]], axis=1)
        if taught < len(steps):
            pairs[steps["mode"] != Mode.TAKEOVER.value] = np.nan
        if tail is not None and segment.first_step:
            pairs = np.concatenate([tail, pairs])
        self._tails[key] = pairs[-2:]
        hand.unmeasured.append(pairs)
        hand.unmeasured_steps += taught
        if hand.unmeasured_steps >= _BATCH_STEPS:
            hand.measure(self._box)
