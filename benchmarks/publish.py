"""The share of the learner's time that publishing a 1 GB model takes, against a budget of 5%.

It covers one whole cycle, from a publication to the next, and counts every wait for a batch as well.
"""

from benchmarks.timing import Result, less_is_better
from benchmarks.watching import share_of_learner_time, watched


def measure(quick: bool) -> Result:
    width = 1024 if quick else 8192
    settings = {
        "policy.widths": [width, width],
        "policy.inference_steps": 1,  # so that the robots, which plan on the CPU, keep up
        "pacing.batch_size": 16,
        "pacing.updates_per_step": 10,
        "learner.average": 0,
        "recovery.checkpoint_seconds": 3600,
    }
    flags = [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]
    with watched("lift", *flags) as (_, summaries):
        first = next(summary for summary in summaries if summary["weight_updates"])
        last = next(summary for summary in summaries if summary["weight_version"] > first["weight_version"])
    share = share_of_learner_time(first, last, "publishing", "waiting_for_batches")
    between = round(last["seconds"] - first["seconds"], 1)
    return less_is_better(share, 0.05, "share of time", seconds_between_versions=between)
