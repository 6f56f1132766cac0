"""The numbers of a comparison: what one run measures, and what several seeds say together."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from setfleet.system.studies.folder import Point
from setfleet.system.trials.scoring import student_interval

Measures = dict[str, float | None]  # None where a run cannot say
SHARES = ("success", "success_at", "success_last")
SCORE = "scores."  # before the names of a task's own measures
# Robots step together, so runs with one budget stop at slightly different counts.
_SAME_EFFORT = 0.05
_CURVE_STEPS = 41


@dataclass(frozen=True)
class Course:
    """A finished run's evaluated snapshots, in order."""

    points: list[Point]

    def following(self, earlier: "Course") -> "Course":
        """With the effort of the run that it started from added to its own."""
        spent = earlier.points[-1].effort
        totals = [{key: own + spent.get(key, 0) for key, own in p.effort.items()} for p in self.points]
        return Course([p.model_copy(update={"effort": e}) for p, e in zip(self.points, totals, strict=True)])

    def span(self, effort: str) -> tuple[float, float]:
        return self.points[0].effort[effort], self.points[-1].effort[effort]

    def success_at(self, effort: str, amount: float) -> float | None:
        """Linear between snapshots, and unknown beyond them. Of those at one effort, the latest counts."""
        first, last = self.span(effort)
        if not first * (1 - _SAME_EFFORT) <= amount <= last * (1 + _SAME_EFFORT):
            return None
        known = {point.effort[effort]: point.success for point in self.points}
        return float(np.interp(amount, list(known), list(known.values())))

    def steps_to_reach(self, level: float) -> float | None:
        """The teacher steps of the first snapshot with that much success."""
        return next((point.effort["teacher_steps"] for point in self.points if point.success >= level), None)

    def measures(self, at: float | None, reach: float | None, last: int | None) -> Measures:
        final = self.points[-1]
        found: Measures = {"success": final.success}
        if last is not None:
            enough = len(self.points) >= last
            found["success_last"] = fmean(p.success for p in self.points[-last:]) if enough else None
        if at is not None:
            found["success_at"] = self.success_at("teacher_steps", at)
        if reach is not None:
            found["steps_to_reach"] = self.steps_to_reach(reach)
        return found | {SCORE + name: value for name, value in final.scores.items()} | final.effort


def _common_span(courses: Iterable[Course], effort: str) -> tuple[float, float] | None:
    """The efforts at which every run that spent any has a success."""
    spans = [span for course in courses if (span := course.span(effort))[1]]
    if not spans:
        return None
    first = max(span[0] for span in spans)
    last = min(span[1] for span in spans)
    return (min(first, last), last) if first * (1 - _SAME_EFFORT) <= last else None


def shared_effort(courses: Iterable[Course]) -> float | None:
    """The most teacher steps that every run with a teacher has had."""
    return min((last for course in courses if (last := course.span("teacher_steps")[1])), default=None)


def mean_of(runs: Sequence[Measures]) -> Measures:
    """Of the measures that all of them have."""
    columns = {key: [run[key] for run in runs] for key in runs[0] if all(key in run for run in runs)}
    return {
        key: None if None in values else fmean(value for value in values if value is not None)
        for key, values in columns.items()
    }


def across_seeds(values: Sequence[float | None], share: bool = False) -> dict[str, Any]:
    """The mean and its 95% Student t interval, of which one seed gives none.

    There is no mean unless every seed has a value, since the ones that do are not a fair sample.
    """
    known = [value for value in values if value is not None]
    figure: dict[str, Any] = {"mean": None, "interval": None, "seeds": len(known)}
    if known and len(known) == len(values):
        figure["mean"] = round(fmean(known), 4)
        if len(known) > 1:
            low, high = student_interval(known)
            low = low if min(known) < 0 else max(0.0, low)
            figure["interval"] = [round(low, 4), round(min(1.0, high) if share else high, 4)]
    return figure


def curve(courses: Sequence[Course], effort: str) -> list[dict[str, Any]]:
    """Success across seeds at even steps of effort, where all of them have one."""
    span = _common_span(courses, effort)
    amounts = np.unique(np.linspace(*span, _CURVE_STEPS)).tolist() if span else []
    figures = [
        across_seeds([course.success_at(effort, x) for course in courses], share=True) for x in amounts
    ]
    return [
        {"at": x, **figure} for x, figure in zip(amounts, figures, strict=True) if figure["mean"] is not None
    ]
