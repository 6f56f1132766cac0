"""`setfleet sweep` and `setfleet compare`."""

import shlex
import sys
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import click

import setfleet
from setfleet.cli.output import json_option, print_result, stdout_to_stderr
from setfleet.core.errors import RunError


def _printable(text: str) -> str:
    """A name or a cause may hold control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _table(header: list[str], *rows: list[str]) -> str:
    """No figure is cut short: a table that cannot fit the terminal is wider than it."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(
        *(Column(Text(name)) for name in header), box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False
    )
    for row in rows:
        table.add_row(*(Text(_printable(cell)) for cell in row))
    console = Console(width=10_000)
    if sys.stdout.isatty():
        least = console.measure(table).minimum
        console = Console(width=max(Console().width, least))
    with console.capture() as captured:
        console.print(table)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def _limits(budgets: dict[str, float]) -> str:
    return ", ".join(
        f"{value:,.10g} {key.removeprefix('max_').replace('_', ' ')}" for key, value in budgets.items()
    )


def _dry_run_lines(result: dict[str, Any]) -> Iterator[str]:
    rows = [
        [
            run["label"],
            _limits(run["budgets"]) or "none",
            "finished" if run["state"] == "finished" else "to do",
        ]
        for run in result["runs"]
    ]
    cost = result["cost"]
    yield _table(["run", "budget", "state"], *rows)
    yield f"\n{cost['runs']} runs to do, with {cost['evaluation_episodes']:,} episodes of evaluation"
    if cost["budgets"]:
        yield f"Budgets in all: {_limits(cost['budgets'])}"
    if cost["estimated_runs"]:
        wall, cores = (timedelta(seconds=cost[key]) for key in ("seconds", "core_seconds"))
        yield f"About {wall} for {cost['estimated_runs']} of them, {cost['jobs']} at a time ({cores} in all)"
    for reason, runs in cost["basis"].items():
        yield f"The time of {runs} rests on {_printable(reason)}"


@click.command(epilog="Example: setfleet sweep examples/studies/quick.toml --out runs/quick")
@click.argument("study", metavar="STUDY.toml")
@click.option("--out", metavar="DIR", help="The study's folder. Default: runs/STUDY.")
@click.option("--jobs", type=int, help="How many runs at a time. Default: one for each core.")
@click.option("--address", metavar="HOST:PORT", help="Run on this Ray cluster.")
@click.option("--dry-run", is_flag=True, help="Check the study, list its runs and estimate their cost.")
@click.option("--resume", is_flag=True, help="Keep the finished runs in --out, and do the others.")
@json_option
def sweep(study: str, as_json: bool, **options: Any) -> None:
    """Train and evaluate every line of a study, at every point of its grid, with every seed."""
    from setfleet.cli.display import progress_display
    from setfleet.system.processes.interrupts import Interrupted

    interrupted = False
    try:
        with stdout_to_stderr(), progress_display():
            result = setfleet.sweep(study, **options)
    except Interrupted as interruption:
        result, interrupted = interruption.summary, True
    if options["dry_run"]:
        print_result(result, as_json, "\n".join(_dry_run_lines(result)))
        return
    counts = ", ".join(f"{result[state]} {state}" for state in ("finished", "failed", "unfinished"))
    out = shlex.quote(result["out"])
    advice = f"sweep {shlex.quote(study)} --out {out} --resume" if interrupted else f"compare {out}"
    print_result(result, as_json, f"{counts}. Next: setfleet {advice}")
    if interrupted:
        raise click.Abort
    if result["failed"]:
        raise RunError(f"{result['failed']} of {len(result['runs'])} runs failed; --resume tries them again")


@click.command(epilog="Example: setfleet compare runs/quick --at-teacher-steps 300 --reach 0.9")
@click.argument("study", metavar="DIR")
@click.option(
    "--at-teacher-steps", type=int, help="Compare at this effort. Default: the most that all runs had."
)
@click.option("--reach", type=float, metavar="P", help="Add the teacher steps needed for this success.")
@click.option(
    "--last", type=int, metavar="K", help="Add the mean success of the last K snapshots, as the paper does."
)
@json_option
def compare(as_json: bool, **options: Any) -> None:
    """Show the results of the study in DIR across seeds, and write them there as CSV and as a page."""
    from setfleet.system.studies.table import cells, notes, troubles

    result = setfleet.compare(**options)
    below = [*notes(result), *troubles(result), f"Wrote {result['csv']} and {result['html']}"]
    print_result(result, as_json, "\n".join([_table(*cells(result)), "", *map(_printable, below)]))
