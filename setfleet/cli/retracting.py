"""`setfleet data retract`, `data restore` and `setfleet decisions`."""

import json
from datetime import datetime
from typing import Any

import click

import setfleet
from setfleet.cli.output import by_option, json_option, print_result

_HEADING = ("id", "time", "by", "what", "name", "rule")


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
    names = {entry["robot"]: entry["name"] for entry in entries if entry["what"] == "join"}
    lines = [f"{e['id']:5} {e['time']} {e['by']}: {e['what']} {_details(e, names)}".rstrip() for e in entries]
    print_result({"decisions": entries}, as_json, "\n".join(lines) or "none yet")


def _details(entry: dict[str, Any], names: dict[int, str]) -> str:
    details = {key: value for key, value in entry.items() if key not in _HEADING} | entry.get("rule", {})
    parts = []
    for key, value in details.items():
        if value is None:
            continue
        if key in ("robot", "robots"):
            value = ", ".join(str(names.get(n, n)) for n in (value if key == "robots" else [value]))
        elif key in ("since", "until"):
            value = datetime.fromtimestamp(value).astimezone().isoformat(timespec="seconds")
        parts.append(f"{key}={json.dumps(value, ensure_ascii=False)}")
    return " ".join(parts)
