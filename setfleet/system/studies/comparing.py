"""`setfleet.compare`: a study's results across seeds, as data, as a CSV file and as a page."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from setfleet.core.errors import FormatError, InputError
from setfleet.core.files import PathLike, write_atomically, writing
from setfleet.system.studies.folder import Entry, Outcome, Place, StudyFolder
from setfleet.system.studies.measures import (
    SCORE,
    SHARES,
    Course,
    Measures,
    across_seeds,
    curve,
    mean_of,
    shared_effort,
)
from setfleet.system.studies.page import render
from setfleet.system.studies.table import Comparison, Row, to_csv

_ALL_TASKS = "(mean)"
_PLOTTED = ("teacher_steps", "updates")


@dataclass(frozen=True)
class _Run:
    entry: Entry
    outcome: Outcome
    course: Course | None  # if it has finished


def compare(
    study: PathLike,
    at_teacher_steps: int | None = None,
    reach: float | None = None,
    last: int | None = None,
) -> Comparison:
    """One row for each line and grid point in a study's folder, which may still be filling.

    `at_teacher_steps` defaults, for each task, to the most that all its runs have had. `reach` is a success
    whose cost in teacher steps is wanted. `last` adds the mean success of so many last snapshots.
    """
    folder = StudyFolder(study)
    manifest = folder.read_manifest()
    _check(at_teacher_steps, reach, last, manifest.protocol.points)
    runs = _read_runs(folder, manifest.runs)
    tasks = dict.fromkeys(run.entry.task for run in runs)
    shared = {task: shared_effort(_courses(r for r in runs if r.entry.task == task)) for task in tasks}
    at = {
        task: at_teacher_steps or (shared[task] if manifest.protocol.points > 1 else None) for task in tasks
    }
    measures = {r.entry.name: r.course.measures(at[r.entry.task], reach, last) for r in runs if r.course}

    rows = []
    for place, own in _grouped((run.entry.place, run) for run in runs):
        task = own[0].entry.task
        curves = {effort: curve(_courses(own), effort) for effort in _PLOTTED}
        rows.append(_row(place, own, measures) | {"task": task, "curves": curves})
    pooled = [(_over_tasks(run.entry.place), run) for run in runs if "task" in run.entry.place.point]
    for place, own in _grouped(pooled):
        # A mean over fewer tasks would look comparable, and not be.
        if 1 < len({run.entry.task for run in own}) == len({run.entry.task for _, run in pooled}):
            rows.append(_row(place, own, measures) | {"task": None, "curves": {}})

    comparison = {
        "name": manifest.name,
        **manifest.protocol.model_dump(),
        "at_teacher_steps": at,
        "reach": reach,
        "last": last,
        "rows": rows,
        "runs": [_listed(run, measures.get(run.entry.name), folder) for run in runs],
        "csv": str(folder.table),
        "html": str(folder.page),
    }
    with writing(folder.path):
        write_atomically(folder.table, to_csv(comparison), durable=False)
        write_atomically(folder.page, render(comparison), durable=False)
    return comparison


def _check(at: int | None, reach: float | None, last: int | None, points: int) -> None:
    if at is not None and not 1 <= at <= 10**12:
        raise InputError("--at-teacher-steps must be from 1 to 10^12")
    if reach is not None and not 0 < reach <= 1:
        raise InputError("--reach is a success above 0 and at most 1, such as 0.9")
    if last is not None and not 1 <= last <= points:
        raise InputError(f"--last must be from 1 to {points}, the study's points")


def _read_runs(folder: StudyFolder, entries: list[Entry]) -> list[_Run]:
    is_running = folder.is_running()
    runs = dict[str, _Run]()
    for entry in entries:  # a run comes after the one that it starts from
        try:
            record = folder.read_record(entry.name)
            outcome = record.outcome if record else Outcome(state="unfinished", cause="not started")
        except FormatError as error:
            outcome = Outcome(state="failed", cause=str(error))
        if outcome.state == "running":
            outcome = Outcome(state="unfinished", cause="running" if is_running else "its sweep was killed")
        course = Course(outcome.points) if outcome.state == "finished" else None
        if course and entry.after:
            earlier = runs[entry.after].course
            course = course.following(earlier) if earlier else None
            if not course:
                outcome = Outcome(
                    state="unfinished", cause=f"it comes after {entry.after}, which has no result"
                )
        runs[entry.name] = _Run(entry, outcome, course)
    return list(runs.values())


def _courses(runs: Iterable[_Run]) -> list[Course]:
    return [run.course for run in runs if run.course]


def _over_tasks(place: Place) -> Place:
    return Place(line=place.line, point={**place.point, "task": _ALL_TASKS})


def _grouped(placed: Iterable[tuple[Place, _Run]]) -> Iterable[tuple[Place, list[_Run]]]:
    groups: dict[str, tuple[Place, list[_Run]]] = {}
    for place, run in placed:
        groups.setdefault(place.run_name(0), (place, []))[1].append(run)
    return groups.values()


def _row(place: Place, runs: Sequence[_Run], measures: dict[str, Measures]) -> Row:
    """A seed counts once all its runs have finished, of which a mean over tasks has several."""
    names = defaultdict(list)
    for run in runs:
        names[run.entry.seed].append(run.entry.name)
    seeds = [mean_of([measures[n] for n in own]) for own in names.values() if measures.keys() >= set(own)]
    keys = dict.fromkeys(["success", *(key for seed in seeds for key in seed)])
    figures = {key: across_seeds([seed.get(key) for seed in seeds], key in SHARES) for key in keys}
    scores = {key.removeprefix(SCORE): figures.pop(key) for key in keys if key.startswith(SCORE)}
    problems = [run for run in runs if not run.course]
    return {
        **place.model_dump(),
        "label": place.label,
        "seeds": len(names),
        "finished": len(seeds),
        **figures,
        "scores": scores,
        "ended_by": dict(Counter(run.outcome.cause for run in runs if run.course)),
        "problems": [f"{run.entry.label}: {run.outcome.state}: {run.outcome.cause}" for run in problems],
    }


def _listed(run: _Run, measures: Measures | None, folder: StudyFolder) -> dict[str, Any]:
    return {
        **run.entry.place.model_dump(),
        "seed": run.entry.seed,
        "label": run.entry.label,
        "folder": str(folder.run(run.entry.name).path),
        **run.outcome.model_dump(include={"state", "cause", "warnings"}),
        "measures": measures or {},
        "points": [point.model_dump() for point in (run.course or run.outcome).points],
    }
