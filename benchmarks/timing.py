"""How the benchmarks time things, and the shape of their results."""

import statistics
import time
from collections.abc import Callable
from typing import Any

Result = dict[str, Any]


def rates(ours: Callable[[], int], baseline: Callable[[], int], seconds: float) -> tuple[float, float]:
    """Items per second of two functions that return how many they made.

    They take turns, so that both meet the same machine. Each figure is the median of five turns.
    """
    ours(), baseline()
    turns = [(_rate(ours, seconds / 5), _rate(baseline, seconds / 5)) for _ in range(5)]
    return statistics.median(first for first, _ in turns), statistics.median(second for _, second in turns)


def _rate(make: Callable[[], int], seconds: float) -> float:
    started = time.perf_counter()
    made = make()
    while time.perf_counter() - started < seconds:
        made += make()
    return made / (time.perf_counter() - started)


def more_is_better(ours: float, baseline: float, unit: str, **details: Any) -> Result:
    figures = {"ours": ours, "baseline": baseline, "ratio": ours / baseline}
    return {key: float(f"{value:.4g}") for key, value in figures.items()} | {"unit": unit, **details}


def less_is_better(ours: float, baseline: float, unit: str, **details: Any) -> Result:
    return more_is_better(ours, baseline, unit, **details) | {"ratio": float(f"{baseline / ours:.4g}")}


def worst_of(cases: dict[str, Result], **details: Any) -> Result:
    return {**min(cases.values(), key=lambda case: case["ratio"]), "cases": cases, **details}
