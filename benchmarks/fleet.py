"""Robot steps per second with 64 robots and with 4, over the same steps of a default run.

Each correction earns updates, and 64 robots are still on their first episode after as many steps as make
four good. So the headline is from when both fleets have learned, and the time before is given beside it.
"""

from itertools import pairwise

from benchmarks.timing import Result, more_is_better
from benchmarks.watching import memory_in_use, watched


def _run(robots: int, marks: list[int]) -> list[Result]:
    """For each stretch between two marks, which count steps."""
    with watched("can", "--robots", robots) as (process, summaries):
        reached = [next(summary for summary in summaries if summary["env_steps"] >= mark) for mark in marks]
        gigabytes = round(memory_in_use(process) / 1e9, 2)
    stretches = [
        {key: b[key] - a[key] for key in ("env_steps", "updates", "seconds")} for a, b in pairwise(reached)
    ]
    return [
        {
            "rate": made["env_steps"] / made["seconds"],
            "updates_per_step": round(made["updates"] / made["env_steps"], 2),
            "gb": gigabytes,
        }
        for made in stretches
    ]


def measure(quick: bool) -> Result:
    marks = (
        [0, 600, 1200] if quick else [0, 12_800, 19_200]
    )  # two episodes of each of 64 robots, then a third
    cases = {
        name: more_is_better(many.pop("rate"), few.pop("rate"), "steps/s", robots_64=many, robots_4=few)
        for name, many, few in zip(("learning", "learned"), _run(64, marks), _run(4, marks), strict=True)
    }
    return {**cases["learned"], "cases": cases}
