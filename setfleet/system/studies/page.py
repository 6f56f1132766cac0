"""Lays out a comparison: one HTML file that loads nothing and runs no script."""

from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote
from xml.etree.ElementTree import Element

import numpy as np

from setfleet.deploy.monitoring.charts import Series, interval_chart, series_chart, tag
from setfleet.deploy.monitoring.page import page
from setfleet.system.storage.run_folder import RunFolder
from setfleet.system.studies.folder import Place
from setfleet.system.studies.table import Comparison, Row, cells, notes, troubles

_STYLE = """
body { max-width: 1200px; }
figure, li { overflow-wrap: anywhere; }
.scrolls { overflow-x: auto; margin: 12px 0; }
th, td { overflow-wrap: normal; vertical-align: bottom; }
td { white-space: nowrap; border-top: 1px solid var(--line); }
"""
_CAPTIONS = {
    "teacher_steps": "Success against teacher steps",
    "updates": "Success against updates",
}


def _table(header: Sequence[str], *rows: Sequence[str | Element]) -> Element:
    lines = [tag("tr", *(tag("td", cell) for cell in row)) for row in rows]
    return tag(
        "figure", tag("table", tag("tr", *(tag("th", name) for name in header)), *lines), class_="scrolls"
    )


def _name(row: Row) -> str:
    """Within its task's section."""
    return Place(line=row["line"], point={k: v for k, v in row["point"].items() if k != "task"}).label


def _series(name: str, figures: list[Row]) -> Series:
    table = [[f.get("at", 0), f["mean"], *(f["interval"] or [f["mean"]] * 2)] for f in figures]
    return Series(name, *np.array(table, float).reshape(-1, 4).T)


def _plots(rows: list[Row], has_snapshots: bool) -> Element:
    finals = [_series(_name(row), [row["success"]] if row["finished"] else []) for row in rows]
    figures = {"Final success": interval_chart(finals)}
    for effort in rows[0]["curves"] if has_snapshots else ():
        curves = [_series(_name(row), row["curves"][effort]) for row in rows]
        figures[_CAPTIONS[effort]] = series_chart(curves, effort.replace("_", " "))
    return tag("div", *(tag("figure", tag("figcaption", c), f) for c, f in figures.items()), class_="row")


def _runs(comparison: Comparison) -> Element:
    def success(run: Row) -> str:
        return f"{run['measures']['success']:.2f}" if run["measures"] else "-"

    def link(run: Row) -> Element | str:
        report = RunFolder(run["folder"]).report.relative_to(Path(comparison["html"]).parent)
        return tag("a", run["label"], href=quote(str(report))) if run["measures"] else str(run["label"])

    rows = [[link(run), success(run), run["state"], run["cause"]] for run in comparison["runs"]]
    return tag("details", tag("summary", "Every run"), _table(["run", "success", "state", "ended by"], *rows))


def render(comparison: Comparison) -> bytes:
    parts = [_table(*cells(comparison)), *(tag("p", note) for note in notes(comparison))]
    if lines := troubles(comparison):
        parts += [
            tag("h2", "Failed and unfinished runs, and warnings"),
            tag("ul", *(tag("li", t) for t in lines)),
        ]
    for task in dict.fromkeys(row["task"] for row in comparison["rows"]):
        rows = [row for row in comparison["rows"] if row["task"] == task]
        parts += [tag("h2", task or "Mean over tasks"), _plots(rows, comparison["points"] > 1)]
    return page(f"setfleet: {comparison['name']}", *parts, _runs(comparison), style=_STYLE)
