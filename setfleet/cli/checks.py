"""`setfleet check` and `setfleet doctor`. Each exits with status 1 if it finds a problem."""

import sys
from typing import Any

import click

import setfleet
from setfleet.cli.output import (
    control_option,
    json_option,
    obs_option,
    print_result,
    score_text,
    stdout_to_stderr,
)


@click.group(epilog="Example: setfleet check task mylab:task")
def check() -> None:
    """Try a task, its expert or a robot before training."""


@check.command(epilog="Example: setfleet check task mylab:task")
@click.argument("name")
@click.option("--episodes", default=3, show_default=True)
@obs_option
@control_option
@json_option
def task(name: str, as_json: bool, **options: Any) -> None:
    """Look for unbounded actions, wrong shapes, ignored seeds and reused arrays in task NAME."""
    with stdout_to_stderr():
        result = setfleet.check_task(name, **options)
    print_result(result, as_json, "\n".join(result["problems"]) or f"{name}: no problem found")
    sys.exit(0 if result["ok"] else 1)


@check.command(epilog="Example: setfleet check teacher square --random-steps 30")
@click.argument("name")
@click.option("--episodes", default=100, show_default=True)
@click.option("--seed", default=0, show_default=True)
@click.option("--random-steps", default=0, help="Start each episode with this many random actions.")
@click.option(
    "--teacher", metavar="MODULE:CLASS", help="Try your own teacher, on a policy that acts at random."
)
@control_option
@json_option
def teacher(name: str, as_json: bool, **options: Any) -> None:
    """Measure the success of the expert of task NAME, or of your own teacher there."""
    with stdout_to_stderr():
        result = setfleet.check_teacher(name, **options)
    print_result(result, as_json, f"success {score_text(result, result['episodes'])}")


@click.command(epilog="Example: setfleet doctor")
@json_option
def doctor(as_json: bool) -> None:
    """Name what is missing from this installation, and the command that fixes it."""
    result = setfleet.doctor()
    lines = []
    for part in result["checks"]:
        lines.append(f"{'ok' if part['ok'] else 'missing':8}{part['name']}")
        if not part["ok"]:
            use = f"optional, for {part['needed_for']}" if part["needed_for"] else "required"
            lines += [f"{'':8}  {text}" for text in (part["problem"], use, f"fix: {part['fix']}")]
    print_result(result, as_json, "\n".join(lines))
    sys.exit(0 if result["ok"] else 1)
