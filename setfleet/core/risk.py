"""When a robot asks for help. This saves operators' time; it is no safety device.

Each plan gives five signals, all of which rise with trouble:

    tap            minus the scorer's margin: how little the chunk looks like a teacher's
    disagreement   between this chunk and the one before, where they overlap
    novelty        the distance to the nearest observation of a successful episode
    delay          steps spent, plus the steps that episode still took, less the same at the first plan
    peril          the log of novelty over the distance to the nearest observation of a failed episode

Risk is their smoothed and weighted sum, scaled so that 0 is usual in a success and 1 raises the alarm.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from setfleet.core.arrays import Array

SIGNALS = ("tap", "disagreement", "novelty", "delay", "peril")
_SMOOTHING = 0.15  # the newest plan's share
_SAME = 1e-4  # half a squared distance that is lost in rounding
_CALM = 0.7  # the risk at which a request is withdrawn
_STALL_STEPS, _STALL_DISTANCE = 40, 0.02  # of all normalised observations together


@dataclass(frozen=True, eq=False)
class Memory:
    """Observations from earlier episodes."""

    features: Array  # (M, F), of successes
    steps_to_go: Array  # (M,)
    of_failures: Array  # (any number, F)

    def recall(self, features: Array) -> list[list[float]]:
        """For (B, F), a list each of novelty, steps to go and peril."""
        known, half_squares = self._joined
        successes = len(self.features)
        gaps: Array = half_squares - features @ known  # half the squared distances, less `own`
        own = np.einsum("bf,bf->b", features, features) / 2
        nearest = gaps[:, :successes].argmin(axis=1)
        halves = gaps[np.arange(len(gaps)), nearest], gaps[:, successes:].min(axis=1, initial=np.inf)
        novelty, to_failure = np.sqrt(2 * np.maximum(halves + own, _SAME))
        peril = np.log(novelty / to_failure) if len(self.of_failures) else novelty * np.nan
        return [novelty.tolist(), self.steps_to_go[nearest].tolist(), peril.tolist()]

    @cached_property
    def _joined(self) -> tuple[Array, Array]:
        known = np.concatenate([self.features, self.of_failures])
        return np.ascontiguousarray(known.T), np.square(known).sum(axis=1) / 2


class Scale(NamedTuple):
    usual: tuple[float, ...]  # of each signal
    weights: tuple[float, ...]
    threshold: float

    def level(self, before: float, signals: tuple[float, ...]) -> float:
        """A signal that is not known yet counts as usual."""
        terms = (
            w * (s - u)
            for s, u, w in zip(signals, self.usual, self.weights, strict=True)
            if not math.isnan(s)
        )
        return before + _SMOOTHING * (sum(terms) - before)


@dataclass(frozen=True, eq=False)
class Calibration:
    memory: Memory
    scale: Scale
    false_alarms: float  # the share of episodes like those below that would raise an alarm
    episodes: int  # successful ones
    source: str  # "log" or "rollouts"
    updates: int  # of the weights


class Assessment(NamedTuple):
    """Of one plan."""

    step: int
    chunk: Array  # (T, D), normalised
    features: Array  # (F,)
    margin: float
    novelty: float = math.nan
    steps_to_go: float = math.nan
    peril: float = math.nan
    scale: Scale | None = None


class Signals:
    """Follows the plans of one stretch that the policy drives."""

    def __init__(self) -> None:
        self._first: Assessment | None = None
        self._last: Assessment | None = None

    def of(self, plan: Assessment) -> tuple[float, ...]:
        last, self._last = self._last, plan
        first = self._first = self._first if self._first and not math.isnan(self._first.steps_to_go) else plan
        disagreement = math.nan
        if last and 0 < (shift := plan.step - last.step) < len(plan.chunk):
            change = (plan.chunk[:-shift] - last.chunk[shift:]).ravel()
            disagreement = math.sqrt(change @ change / len(change))
        delay = plan.step + plan.steps_to_go - first.step - first.steps_to_go
        return -plan.margin, disagreement, plan.novelty, delay, plan.peril


class Alarm:
    """One robot's request for help. Make a new one for each episode, and after each takeover."""

    def __init__(self) -> None:
        self.risk: float | None = None  # None without a calibration
        self.reason: str | None = None  # while it asks
        self._signals = Signals()
        self._level = 0.0
        self._at_risk = False
        self._moved: Assessment | None = None

    def update(self, plan: Assessment) -> None:
        signals = self._signals.of(plan)
        if plan.scale:
            self._level = plan.scale.level(self._level, signals)
            self.risk = self._level / plan.scale.threshold
            self._at_risk = self.risk > (_CALM if self._at_risk else 1.0)
        if not self._moved or (moved := plan.features - self._moved.features) @ moved > _STALL_DISTANCE**2:
            self._moved = plan
        stalled = plan.step - self._moved.step >= _STALL_STEPS
        self.reason = "is stalled" if stalled else "is at risk" if self._at_risk else None
