"""Correction to effect at p95, for four robots in real time, against the duration of one chunk."""

from benchmarks.timing import Result, less_is_better
from benchmarks.watching import watched
from setfleet.settings import PolicySettings
from setfleet.tasks.arms.can import CAN


def measure(quick: bool) -> Result:
    with watched("can", "--realtime") as (_, summaries):
        first = next(summaries)
        last = next(
            summary for summary in summaries if summary["seconds"] > first["seconds"] + (5 if quick else 30)
        )
    rate = (last["env_steps"] - first["env_steps"]) / (last["seconds"] - first["seconds"]) / last["robots"]
    chunk = PolicySettings().horizon / (CAN.make_spec().rate_hz or 0)
    return less_is_better(last["correction_to_effect_p95"], chunk, "s", robot_hz=round(rate, 1))
