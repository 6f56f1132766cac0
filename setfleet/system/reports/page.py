"""Lays out a run's report."""

import base64
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from setfleet.core.arrays import Array
from setfleet.deploy.monitoring.charts import Correction, correction_picture, line_chart, tag, timeline
from setfleet.deploy.monitoring.page import page
from setfleet.replay.contradictions import Contradictions, TaughtStep
from setfleet.replay.radii import RadiusRule
from setfleet.system.storage.run_folder import Summary

_MOST_ROWS = 200


@dataclass(frozen=True)
class Contents:
    summary: Summary
    results: dict[str, Array]  # by column
    progress: dict[str, Array]
    takeovers: dict[str, Array]  # by robot
    corrections: dict[str, Correction]  # by caption
    contradictions: Contradictions
    rules: dict[str, RadiusRule]  # by teacher
    names: dict[int, str]  # of robots
    decisions: list[dict[str, Any]]
    config: str
    problems: list[str]  # of the log
    film: bytes | str  # or why there is none


def _figure(caption: str, drawing: Element) -> Element:
    return tag("figure", tag("figcaption", caption), drawing)


def _table(title: str, header: list[str], rows: list[list[Any]]) -> Element:
    lines = [
        tag("tr", *(tag("td", f"{cell:g}" if isinstance(cell, float) else str(cell)) for cell in row))
        for row in rows[-_MOST_ROWS:]
    ]
    shown = f" (the last {_MOST_ROWS} of {len(rows)})" if len(rows) > _MOST_ROWS else ""
    return tag(
        "details",
        tag("summary", title + shown),
        tag("table", tag("tr", *(tag("th", name) for name in header)), *lines),
    )


def _headlines(summary: Summary) -> Element:
    success = ("not measured", "")
    if summary["success"] is not None:
        low, high = summary["interval"]
        earlier = ", of earlier weights" * (summary["evaluated_version"] != summary["weight_version"])
        success = (
            f"{summary['success']:.0%}",
            f"{low:.0%} to {high:.0%}, {summary['evaluated_episodes']} episodes{earlier}",
        )
    effect = summary["correction_to_effect_p95"]
    restarts = sum(w["restarts"] for w in summary["workers"].values())
    figures = {
        "Unassisted success": success,
        "Teacher steps": (
            f"{summary['teacher_steps']:,}",
            f"of {summary['env_steps']:,}, in {summary['episodes']:,} episodes",
        ),
        "Time": (
            str(timedelta(seconds=round(summary["seconds"]))),
            f"{summary['robots']} robots, {restarts} restarts",
        ),
        "Updates": (f"{summary['updates']:,}", f"on {summary['windows']:,} windows"),
        "Correction to effect": ("not measured", "")
        if effect is None
        else (f"{effect:.2f} s", "at the 95th percentile"),
    }
    return tag(
        "dl",
        *(
            tag("div", tag("dt", name), tag("dd", big, tag("small", small)))
            for name, (big, small) in figures.items()
        ),
    )


def _help(summary: Summary, chart: Element) -> list[Element]:
    text = "A risk of 0 is usual in a successful episode. From 1, a robot asks for help."
    if operators := summary.get("operators"):
        text += (
            " {count} operators, allocated by {allocation}, spent {operator_steps:,} steps and were idle"
            " {idle_share:.0%} of the time. Their return on effort was {return_on_effort:.2f}. Of"
            " {requests:,} requests, {unanswered:,} went unanswered, and robots waited"
            " {waiting_steps:,} steps."
        ).format(**operators)
    return [tag("h2", "Asking for help"), tag("p", text), tag("div", chart, class_="row")]


def _charts(contents: Contents) -> list[Element]:
    def success(column: str, label: str) -> Element:
        x, y, *band = (
            contents.results.get(key, np.empty(0))
            for key in (column, "success", "success_low", "success_high")
        )
        return line_chart(x, y, label, share=True, band=band)

    def over_time(caption: str, column: str, share: bool = False) -> Element:
        x, y = (contents.progress.get(key, np.empty(0)) for key in ("seconds", column))
        return _figure(caption, line_chart(x, y, "seconds", share))

    has_risk = np.isfinite(contents.progress.get("risk", np.empty(0))).any()
    return [
        tag("h2", "Is it learning?"),
        tag(
            "p",
            "Bands are 95% intervals. These figures steer the run, so they lean high; use setfleet eval.",
        ),
        tag(
            "div",
            _figure("Unassisted success against time", success("seconds", "seconds")),
            _figure("Unassisted success against teacher effort", success("teacher_steps", "teacher steps")),
            over_time("The teacher's share of the last 1,000 steps", "takeover_share", share=True),
            over_time("Loss", "loss"),
            class_="row",
        ),
        *(_help(contents.summary, over_time("The robots' mean risk", "risk")) if has_risk else []),
        tag("h2", "Set health"),
        tag(
            "p",
            "If the policy is almost never inside its sets, set supervision has become behaviour cloning.",
        ),
        *(
            tag("p", f"{teacher} shakes by {shake:.3f}, and so has a radius ratio of {ratio:.2f}.")
            for teacher, (ratio, shake) in contents.rules.items()
        ),
        tag(
            "div",
            over_time("Policy samples already inside their sets", "inside_share", share=True),
            over_time("Mean set radius, normalised", "set_radius"),
            class_="row",
        ),
    ]


def _teaching(contents: Contents) -> list[Element]:
    if not contents.takeovers:
        return []
    sampled = any(len(correction.samples) for correction in contents.corrections.values())
    samples: list[Element | str] = [
        ", and ",
        tag("b", "what the trained policy plans", class_="sample"),
        " from the same start",
    ]
    pictures = [_figure(caption, correction_picture(one)) for caption, one in contents.corrections.items()]
    return [
        tag("h2", "Takeovers"),
        tag(
            "figure",
            tag("figcaption", tag("b", "Orange", class_="teacher"), " is where a teacher drove."),
            timeline(contents.takeovers),
        ),
        tag("h2", "Recent corrections"),
        tag(
            "p",
            tag("b", "a+ with its sets", class_="teacher"),
            ", ",
            tag("b", "a- at the time", class_="policy"),
            *(samples if sampled else []),
            ". Large dots are first steps. A set is a ball in all the action's dimensions, not just these.",
        ),
        tag("div", *pictures, class_="row small")
        if pictures
        else tag("p", "There were none.", class_="empty"),
    ]


def _contradictions(contents: Contents) -> list[Element]:
    def named(step: TaughtStep) -> str:
        return f"{step.teacher} on {contents.names[step.robot]}, episode {step.episode}, step {step.step}"

    compared, found, worst = contents.contradictions
    if not compared:
        return []
    text = (
        f"{compared:,} recent taught steps have a twin: nearly the same state, in another episode."
        f" {found:,} of them have a set that misses a twin's."
    ) + " That is a second way to do the task, or a mistake to retract." * bool(found)
    rows = [[named(one), named(other), round(gap, 2)] for one, other, gap in worst]
    table = _table("The widest gaps, normalised", ["one", "the other", "gap"], rows)
    return [tag("h2", "Corrections that contradict each other"), tag("p", text), *([table] if rows else [])]


def render(contents: Contents) -> bytes:
    summary = contents.summary
    film = contents.film
    title = f"setfleet: {contents.summary['task']}"
    if isinstance(film, bytes):
        rollout = tag(
            "video",
            src=f"data:video/mp4;base64,{base64.b64encode(film).decode()}",
            controls="",
            autoplay="",
            loop="",
            muted="",
        )
    else:
        rollout = tag("p", film)
    results = [list(row) for row in zip(*contents.results.values(), strict=True)]
    decided = [[e["time"], e["by"], e["what"], e.get("version", "")] for e in contents.decisions]
    state = summary["state"].replace("_", " ")
    return page(
        title,
        tag(
            "p",
            f"{Path(summary['run']).name} · {state} · written {datetime.now():%Y-%m-%d %H:%M}",
        ),
        *(tag("p", problem) for problem in contents.problems[:20]),
        _headlines(summary),
        *_charts(contents),
        *_teaching(contents),
        *_contradictions(contents),
        tag("h2", "The policy alone"),
        rollout,
        _table("Evaluations, as in results.csv", list(contents.results), results),
        _table("Stops, promotions, rollbacks and retractions", ["time", "by", "what", "version"], decided),
        tag("details", tag("summary", "Settings"), tag("pre", contents.config)),
    )
