"""Success rates and other means, always with their 95% interval."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

from setfleet.actors.messages import Result
from setfleet.core.errors import RunError
from setfleet.system.storage.journal import logger

_Z = 1.959964  # 95% of a normal distribution lies within this many standard deviations


def wilson_interval(successes: int, episodes: int) -> tuple[float, float]:
    # SciPy has this too, but scipy.stats takes a second to import.
    centre = (successes + _Z**2 / 2) / (episodes + _Z**2)
    spread = _Z * math.sqrt(successes * (episodes - successes) / episodes + _Z**2 / 4) / (episodes + _Z**2)
    return round(max(0.0, centre - spread), 4), round(min(1.0, centre + spread), 4)


def student_interval(values: Sequence[float]) -> tuple[float, float]:
    """Of the mean of two or more independent values."""
    from scipy.special import stdtrit

    half = float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / math.sqrt(len(values))
    return fmean(values) - half, fmean(values) + half


def score(results: Sequence[Result]) -> dict[str, Any]:
    """`scores` holds the means of a task's other measures, such as Push-T's best coverage."""
    successes = sum(result.success for result in results)
    names = {n for r in results for n in r.scores}
    return {
        "success": round(successes / len(results), 4),
        "episodes": len(results),
        "interval": list(wilson_interval(successes, len(results))),
        "scores": {name: round(fmean(r.scores.get(name, 0.0) for r in results), 4) for name in sorted(names)},
    }


def score_despite_errors(results: Sequence[Result]) -> dict[str, Any]:
    """Episodes that raised count as failed, and are reported. If all did, there is no score."""
    problems = [result.problem.summary for result in results if result.problem]
    if len(problems) == len(results):
        raise RunError(f"every episode raised an error: {problems[0]}")
    if problems:
        logger.warning(f"{len(problems)} episodes count as failed because of errors, such as: {problems[0]}")
    return score(results)
