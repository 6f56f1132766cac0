"""A comparison in words and cells: for people, and as CSV."""

import csv
import io
from collections.abc import Iterator
from typing import Any, NamedTuple

from setfleet.system.studies.folder import as_text

Comparison = dict[str, Any]  # as `setfleet.compare` returns it
Row = dict[str, Any]
_EFFORTS = ("teacher_steps", "watched_steps", "episodes", "updates")
_TARGET = "stop_at_success"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class _Column(NamedTuple):
    key: str
    heading: str
    number_format: str
    is_score: bool = False

    def figure(self, row: Row) -> dict[str, Any]:
        found: dict[str, Any] | None = (row["scores"] if self.is_score else row).get(self.key)
        return found or {"mean": None, "interval": None, "seeds": 0}

    def text(self, row: Row) -> str:
        figure = self.figure(row)
        style = self.number_format
        if figure["mean"] is None:
            is_telling = figure["seeds"] or (self.key == "steps_to_reach" and row["finished"])
            return f"{figure['seeds']} of {row['finished']} seeds" if is_telling else "-"
        if self.key in _EFFORTS and not self.is_score and _TARGET not in row["ended_by"]:  # then a budget
            return f"{figure['mean']:{style}}"
        if not (ends := figure["interval"]):
            return f"{figure['mean']:{style}} (one seed)"
        spread = "seeds agree" if ends[0] == ends[1] else f"{ends[0]:{style}} to {ends[1]:{style}}"
        return f"{figure['mean']:{style}} ({spread})"


def _columns(comparison: Comparison) -> list[_Column]:
    """Those that any row has."""
    rows = comparison["rows"]
    at = set(comparison["at_teacher_steps"].values())
    effort = f"{min(at):,.0f}" if len(at) == 1 and None not in at else "equal"
    successes = [
        _Column("success", "final success", ".2f"),
        _Column("success_last", f"mean of last {comparison['last']}", ".2f"),
        _Column("success_at", f"success at {effort} teacher steps", ".2f"),
        _Column("steps_to_reach", f"teacher steps to {comparison['reach']}", ",.0f"),
    ]
    names = sorted({name for row in rows for name in row["scores"]})
    scores = [_Column(name, name.replace("_", " "), ".3g", is_score=True) for name in names]
    efforts = [_Column(key, key.replace("_", " "), ",.0f") for key in _EFFORTS]
    return [c for c in (*successes, *scores, *efforts) if c.is_score or any(c.key in row for row in rows)]


def _places(comparison: Comparison) -> tuple[list[str], list[list[Any]]]:
    """The keys that tell rows apart, and each row's values for them, or None."""
    rows = comparison["rows"]
    several = len({row["task"] for row in rows}) > 1
    points = [({"task": row["task"]} if several else {}) | row["point"] for row in rows]
    keys = list(dict.fromkeys(key for point in points for key in point))
    return keys, [[point.get(key) for key in keys] for point in points]


def _reached(row: Row) -> str:
    return f"{row['ended_by'].get(_TARGET, 0)} of {sum(row['ended_by'].values())} runs"


def cells(comparison: Comparison) -> list[list[str]]:
    """The headings, and then each row."""
    rows = comparison["rows"]
    keys, places = _places(comparison)
    columns = _columns(comparison)
    has_target = any(_TARGET in row["ended_by"] for row in rows)
    body = [
        [
            row["line"],
            *("" if value is None else as_text(value) for value in place),
            f"{row['finished']} of {row['seeds']}",
            *[_reached(row)] * has_target,
            *(column.text(row) for column in columns),
        ]
        for row, place in zip(rows, places, strict=True)
    ]
    return [["line", *keys, "seeds", *["met the target"] * has_target, *(c.heading for c in columns)], *body]


def notes(comparison: Comparison) -> Iterator[str]:
    """What a reader needs in order to trust the table."""
    yield (
        f"Unassisted success on the same {comparison['eval_episodes']} unseen episodes for every run. "
        "Brackets are 95% Student t intervals across the finished seeds; one seed gives none."
    )
    if comparison["points"] > 1:
        yield (
            f"Runs have up to {comparison['points']} snapshots; those before the last had "
            f"{comparison['point_episodes']} episodes each. Success between two of them is interpolated."
        )
    at = {task: steps for task, steps in comparison["at_teacher_steps"].items() if steps}
    if at and len(set(comparison["at_teacher_steps"].values())) > 1:
        yield f"Equal teacher steps: {', '.join(f'{steps:,.0f} for {task}' for task, steps in at.items())}."


def troubles(comparison: Comparison) -> list[str]:
    """A line for each run that has no result, and for each warning."""
    failures = dict.fromkeys(problem for row in comparison["rows"] for problem in row["problems"])
    return [*failures, *(f"{run['label']}: {text}" for run in comparison["runs"] for text in run["warnings"])]


def to_csv(comparison: Comparison) -> bytes:
    keys, places = _places(comparison)
    columns = _columns(comparison)
    text = io.StringIO()
    names = [f"score_{column.key}" if column.is_score else column.key for column in columns]
    parts = [name + part for name in names for part in ("", "_low", "_high")]
    lines: list[list[Any]] = [
        ["line", *keys, "seeds", "finished", *parts, "at_teacher_steps", "ended_by", "problems"]
    ]
    for row, point in zip(comparison["rows"], places, strict=True):
        figures = [column.figure(row) for column in columns]
        numbers = [n for figure in figures for n in (figure["mean"], *(figure["interval"] or (None, None)))]
        endings = "; ".join(f"{cause}: {count}" for cause, count in row["ended_by"].items())
        at = comparison["at_teacher_steps"].get(row["task"])
        lines.append(
            [
                row["line"],
                *point,
                row["seeds"],
                row["finished"],
                *numbers,
                at,
                endings,
                "; ".join(row["problems"]),
            ]
        )
    csv.writer(text).writerows(map(_inert, line) for line in lines)
    return text.getvalue().encode(errors="replace")


def _inert(cell: Any) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe."""
    text = "" if cell is None else as_text(cell)
    is_formula = isinstance(cell, str) and text.lstrip(" \n").startswith(_FORMULA_STARTS)
    return f"'{text}" if is_formula else text
