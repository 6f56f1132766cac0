"""Sets an alarm's scale from successful episodes, so that a stated share of such episodes would raise it."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple, TypeVar

import numpy as np

from setfleet.core.arrays import Array
from setfleet.core.risk import Assessment, Calibration, Memory, Scale, Signals

T = TypeVar("T")
FEWEST_EPISODES = 3
IMPORTANCE = (1.0, 1.0, 0.5, 1.0, 6.0)  # of each signal, in units of its spread
_MEMORY_ROWS, _EVERY_UPDATES, _FIRST_UPDATES = 768, 250, (32, 64, 128)
_FAILURE_LENGTH = 1.5  # of a typical success; the rest of a failure is mostly standing still


class Trace(NamedTuple):
    plans: list[Assessment]
    length: int  # steps
    success: bool


def is_due(updates: int) -> bool:
    """Whether the learner calibrates after this many updates."""
    return updates % _EVERY_UPDATES == 0 or updates in _FIRST_UPDATES


def episodes_needed(false_alarms: float) -> int:
    """From the log. More would slow the learner."""
    return min(100, max(20, math.ceil(1 / false_alarms)))


def rank_from_top(count: int, false_alarms: float) -> int:
    """A new peak passes the one of this rank with a chance of rank / (count + 1)."""
    return max(1, int((count + 1) * false_alarms + 1e-9))


def conformal_threshold(peaks: Sequence[float], false_alarms: float) -> float:
    return sorted(peaks)[-rank_from_top(len(peaks), false_alarms)]


def signals_of(trace: Trace, memory: Memory) -> Array:
    """(plans, signals)"""
    recalled = zip(trace.plans, *memory.recall(_features(trace.plans)), strict=True)
    signals = Signals()
    return np.array(
        [signals.of(plan._replace(novelty=n, steps_to_go=s, peril=p)) for plan, n, s, p in recalled]
    )


def remember(traces: Sequence[Trace]) -> tuple[Memory, list[Array]]:
    """A memory of them all, and the signals of each success with its own observations forgotten."""
    successes = [trace for trace in traces if trace.success]
    rows = _thinned([(number, trace, plan) for number, trace in enumerate(successes) for plan in trace.plans])
    owners = np.array([number for number, _, _ in rows])
    features = _features([plan for _, _, plan in rows])
    to_go = np.array([trace.length - plan.step for _, trace, plan in rows], np.float32)
    latest = _FAILURE_LENGTH * np.median([trace.length for trace in successes])
    failing = _thinned(
        [plan for trace in traces if not trace.success for plan in trace.plans if plan.step <= latest]
    )
    of_failures = _features(failing) if failing else features[:0]
    signals = [
        signals_of(trace, Memory(features[owners != number], to_go[owners != number], of_failures))
        for number, trace in enumerate(successes)
    ]
    return Memory(features, to_go, of_failures), signals


def levels(scale: Scale, signals: Array) -> list[float]:
    return list(accumulate(map(tuple, signals.tolist()), scale.level, initial=0.0))[1:]


def fit_scale(episodes: Sequence[Array], importance: Sequence[float], false_alarms: float) -> Scale:
    known = [column[np.isfinite(column)] for column in np.concatenate(episodes).T]
    usual, spread = np.array(
        [(np.median(values), values.std()) if len(values) else (0, 0) for values in known]
    ).T
    weights = np.divide(importance, spread, out=np.zeros(len(spread)), where=spread > 1e-9)
    scale = Scale(tuple(usual.tolist()), tuple(weights.tolist()), 1.0)
    peaks = [max(levels(scale, signals)) for signals in episodes]
    return scale._replace(threshold=max(1e-6, conformal_threshold(peaks, false_alarms)))


def calibrate(
    traces: Sequence[Trace], false_alarms: float, source: str, updates: int, features_drift: bool = False
) -> Calibration:
    """Needs `FEWEST_EPISODES` successes. While encoders learn, a memory of their features soon misleads."""
    importance = (*IMPORTANCE[:2], 0.0, 0.0, 0.0) if features_drift else IMPORTANCE
    memory, signals = remember(traces)
    scale = fit_scale(signals, importance, false_alarms)
    promised = max(false_alarms, 1 / (len(signals) + 1))
    return Calibration(memory, scale, round(promised, 4), len(signals), source, updates)


def _features(plans: Sequence[Assessment]) -> Array:
    return np.array([plan.features for plan in plans])


def _thinned(rows: list[T]) -> list[T]:
    return [rows[n] for n in np.linspace(0, len(rows) - 1, min(len(rows), _MEMORY_ROWS)).round().astype(int)]
