"""Shows a run's summary: a live panel on a terminal, plain lines anywhere else."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from setfleet.cli.output import score_text
from setfleet.system.storage.run_folder import Summary

_LINE_SECONDS = 5.0
_MOST_TROUBLES = 6
_OPERATORS = (
    "{idle_share:.0%} idle, return {return_on_effort:.2f}, {unanswered} of {requests} requests unanswered"
)


def _optional(value: float | None, template: str) -> str:
    return "-" if value is None else template.format(value)


def _rows(summary: Summary) -> dict[str, str]:
    rows = {
        "time": f"{summary['seconds']:.0f} s",
        "success": score_text(summary, summary["evaluated_episodes"]),
        "episodes": str(summary["episodes"]),
        "teacher steps": f"{summary['teacher_steps']} of {summary['env_steps']}",
        "takeover share": _optional(summary["takeover_share"], "{:.0%}"),
        "updates": f"{summary['updates']} on {summary['windows']} windows",
        "weight age": _optional(summary["weight_age"], "{:.1f} s"),
    }
    if summary.get("operators"):
        rows["operators"] = _OPERATORS.format(**summary["operators"])
    if summary.get("retracted_steps"):
        rows["retracted steps"] = str(summary["retracted_steps"])
    if (weights := (summary.get("gateway") or {}).get("weights", {})).get("pinned"):
        rows["pinned to"] = f"version {weights['latest']}"
    return rows


def _troubles(summary: Summary) -> dict[str, str]:
    gateway = summary.get("gateway") or {}
    stopped = {"fleet": f"stopped by {gateway['stopped_by']}"} if gateway.get("stopped_by") else {}
    waiting = sorted(gateway.get("robots", {}).items(), key=lambda pair: -pair[1].get("waiting_seconds", 0))
    return stopped | {
        f"robot {name}": f"{r['needs']} ({r['waiting_seconds']:.0f} s)"
        for name, r in waiting
        if r.get("needs")
    }


def _learner_row(summary: Summary) -> dict[str, str]:
    spent = summary.get("learner_seconds", {})
    total = sum(spent.values())
    shares = [f"{seconds / total:.0%} {use.replace('_', ' ')}" for use, seconds in spent.items() if total]
    return {"learner": ", ".join(shares)} if shares else {}


def line(summary: Summary) -> str:
    troubles = list(_troubles(summary).items())[:_MOST_TROUBLES] if summary["state"] == "running" else []
    return " | ".join(
        [*(f"{name} {value}" for name, value in _rows(summary).items()), *map(": ".join, troubles)]
    )


def panel(summary: Summary) -> Table:
    down = [name for name, worker in summary["workers"].items() if not worker["up"]]
    waiting = f", waiting for {', '.join(down)}" if down and summary["state"] == "running" else ""
    rows = {
        "state": summary["state"] + waiting,
        "robots": str(summary["robots"]),
        **_rows(summary),
        "correction to effect": _optional(summary["correction_to_effect_p95"], "{:.2f} s at p95"),
    }
    rows |= _learner_row(summary) | dict(list(_troubles(summary).items())[:_MOST_TROUBLES])
    table = Table.grid(padding=(0, 2))
    for name, value in rows.items():
        table.add_row(Text(name, "dim"), Text(value, "bold" if name == "success" else ""))
    return table


class _ConsoleHandler(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        style = "yellow" if record.levelno >= logging.WARNING else ""
        self._console.print(Text(record.getMessage(), style), soft_wrap=True)


@contextmanager
def progress_display() -> Iterator[Callable[[Summary], None]]:
    """Yields the function that shows a summary. Everything goes to standard error."""
    console = Console(stderr=True)
    logger = logging.getLogger("setfleet")
    handler = _ConsoleHandler(console)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        if console.is_terminal:
            with Live(console=console, auto_refresh=False, transient=True) as live:
                yield lambda summary: live.update(panel(summary), refresh=True)
        else:
            next_line = time.monotonic() + _LINE_SECONDS

            def show(summary: Summary) -> None:
                nonlocal next_line
                if time.monotonic() >= next_line:
                    next_line = time.monotonic() + _LINE_SECONDS
                    starting = summary["state"] == "running" and not summary["weight_version"]
                    console.print(Text("starting" if starting else line(summary)), soft_wrap=True)

            yield show
    finally:
        logger.removeHandler(handler)
