"""Robot steps per second with 64 robots and with 4, over the same number of steps of a default run.

Each correction earns updates, and a large fleet is still a beginner after as many steps as make a small
one good. So the headline starts both from the same trained policy; the other case starts from nothing.
"""

import tempfile

import setfleet
from benchmarks.timing import Result, more_is_better
from benchmarks.watching import memory_in_use, watched


def _run(robots: int, steps: int, flags: list[str]) -> Result:
    with watched("can", "--robots", robots, *flags) as (process, summaries):
        first = next(summaries)
        last = next(summary for summary in summaries if summary["env_steps"] >= first["env_steps"] + steps)
        made = {key: last[key] - first[key] for key in ("env_steps", "updates", "seconds")}
        return {
            "steps_per_second": made["env_steps"] / made["seconds"],
            "updates_per_step": round(made["updates"] / made["env_steps"], 2),
            "gb": round(memory_in_use(process) / 1e9, 2),
        }


def _compare(steps: int, flags: list[str]) -> Result:
    many, few = (_run(robots, steps, flags) for robots in (64, 4))
    rates = many.pop("steps_per_second"), few.pop("steps_per_second")
    return more_is_better(*rates, "steps/s", robots_64=many, robots_4=few)


def measure(quick: bool) -> Result:
    steps = 300 if quick else 6400
    with tempfile.TemporaryDirectory() as trained:
        quiet = {"every": 10**9, "final_episodes": 0}
        setfleet.train("can", out=trained, lockstep=True, max_updates=50 if quick else 1500, evaluation=quiet)
        cases = {"trained": _compare(steps, ["--init", trained]), "untrained": _compare(steps, [])}
    return {**cases["trained"], "cases": cases}
