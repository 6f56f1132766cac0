"""What metrics cost at 64 robots, with a scrape every second, against a budget of 2%.

Runs differ from each other by more than that. So this counts the processor time that the coordinator
takes with and without them, as a share of the whole run's, and gives the throughput beside it.
"""

import time
import urllib.request

import psutil

from benchmarks.timing import Result, less_is_better
from benchmarks.watching import watched


def _processor_seconds(process: psutil.Process) -> tuple[float, float]:
    own = sum(process.cpu_times()[:2])
    others = process.children(recursive=True)
    return own, own + sum(sum(other.cpu_times()[:2]) for other in others)


def _run(flags: list[str], seconds: float) -> tuple[float, float]:
    """The coordinator's share of the processor time, and steps per second."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with watched("can", "--robots", 64, *flags) as (process, summaries):
        first = last = next(summaries)
        before = _processor_seconds(process)
        next_scrape = 0.0
        while last["seconds"] < first["seconds"] + seconds:
            if last["metrics"] and time.monotonic() >= next_scrape:
                next_scrape = time.monotonic() + 1
                opener.open(last["metrics"]).read()
            last = next(summaries)
        own, everything = (b - a for a, b in zip(before, _processor_seconds(process), strict=True))
    return own / everything, (last["env_steps"] - first["env_steps"]) / (last["seconds"] - first["seconds"])


def measure(quick: bool) -> Result:
    (share, rate), (plain_share, plain_rate) = (
        _run(flags, 3 if quick else 30) for flags in (["--metrics-port", "0"], [])
    )
    rates = {"steps_per_second": round(rate, 1), "steps_per_second_without": round(plain_rate, 1)}
    return less_is_better(max(share - plain_share, 1e-4), 0.02, "share of processor time", **rates)
