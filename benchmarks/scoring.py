"""Chunks per second with the scorer and the alarm, against the same planner without them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from benchmarks.timing import Result, more_is_better, rates, worst_of
from benchmarks.workloads import can, history_of, make_learner, random_windows
from setfleet.core.calibrating import Trace, calibrate
from setfleet.core.risk import Alarm
from setfleet.policy.planner import Planner

_EPISODES, _PLANS = 52, 30  # which fill the alarm's memory


def _planning(scorer: bool, robots: int) -> Callable[[], int]:
    config, spec = can("fast", policy={"scorer": scorer})
    planner = Planner(bundle := make_learner(config, spec).export())
    histories = [history_of(planner, window) for window in random_windows(config, spec, _EPISODES * _PLANS)]
    plans = planner.plan_batch(histories, [0] * len(histories), [*range(_PLANS)] * _EPISODES)
    if assessed := [plan.assessment for plan in plans if plan.assessment]:
        traces = [
            Trace(assessed[first : first + _PLANS], _PLANS, success=bool(first % (2 * _PLANS)))
            for first in np.arange(_EPISODES) * _PLANS
        ]
        planner.swap(replace(bundle, calibration=calibrate(traces, 0.05, "log", 0)))
    alarms = [Alarm() for _ in range(robots)]
    steps = iter(range(10**9))

    def plan() -> int:
        plans = planner.plan_batch(histories[:robots], list(range(robots)), [next(steps)] * robots)
        for alarm, one in zip(alarms, plans, strict=True):
            if one.assessment:
                alarm.update(one.assessment)
        return robots

    return plan


def measure(quick: bool) -> Result:
    """The budget is a tenth more time, which is a ratio of 0.91."""
    seconds = 0.05 if quick else 3
    cases = {
        str(n): more_is_better(*rates(_planning(True, n), _planning(False, n), seconds), "chunks/s")
        for n in (1, 4, 64)
    }
    return worst_of(cases)
