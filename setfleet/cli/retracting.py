"""`setfleet data retract`, `data restore` and `setfleet decisions`."""

import json
from typing import Any

import click

import setfleet
from setfleet.cli.output import by_option, json_option, print_result


@click.command(epilog="Example: setfleet data retract runs/shift --robot left-arm --since 20m --rewind")
@click.argument("run")
@click.option("--operator", metavar="NAME")
@click.option("--robot", metavar="NAME", help="Or a simulated robot's number.")
@click.option("--episode", type=int, help="Of that robot.")
@click.option("--since", metavar="TIME", help="Such as 2027-01-02T14:30, or 20m for twenty minutes ago.")
@click.option("--until", metavar="TIME", help="Default: now.")
@click.option("--rewind", is_flag=True, help="Also restart the learner from before those steps.")
@click.option("--dry-run", is_flag=True, help="Only count them.")
@by_option
@json_option
def retract(run: str, as_json: bool, **options: Any) -> None:
    """Hide from learning the steps of RUN that meet every condition. They stay in the log."""
    result = setfleet.retract(run, **options)
    counts = f"{result['steps']} steps, {result['teacher_steps']} of them taught"
    effect = (
        "the learner goes back to before them, now or at --resume"
        if options["rewind"]
        else "what was learned from them stays; see --rewind"
    )
    done = f"retraction {result['id']} hides {counts}; {effect}"
    print_result(result, as_json, f"it would hide {counts}" if options["dry_run"] else done)


@click.command(epilog="Example: setfleet data restore runs/shift 12")
@click.argument("run")
@click.argument("retraction", type=int)
@by_option
def restore(run: str, retraction: int, by: str | None) -> None:
    """Undo a RETRACTION, named by its number."""
    setfleet.restore(run, retraction, by)
    click.echo(f"retraction {retraction} is undone")


@click.command(epilog="Example: setfleet decisions runs/shift")
@click.argument("run")
@json_option
def decisions(run: str, as_json: bool) -> None:
    """Show who did what in RUN: claims, labels, stops, promotions, rollbacks and retractions."""
    entries = setfleet.read_decisions(run)
    lines = []
    for entry in entries:
        details = {key: value for key, value in entry.items() if key not in ("id", "time", "by", "what")}
        lines.append(f"{entry['id']:5} {entry['time']} {entry['by']}: {entry['what']} {json.dumps(details)}")
    print_result({"decisions": entries}, as_json, "\n".join(lines) or "none yet")
