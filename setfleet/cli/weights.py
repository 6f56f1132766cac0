"""`setfleet weights`."""

from datetime import datetime

import click

import setfleet
from setfleet.cli.output import by_option, json_option, print_result


@click.group(epilog="Example: setfleet weights rollback runs/shift")
def weights() -> None:
    """Choose which weights robots run."""


@weights.command("list", epilog="Example: setfleet weights list runs/shift")
@click.argument("run")
@json_option
def list_(run: str, as_json: bool) -> None:
    """Show the versions that RUN keeps, and where its channels point."""
    found = setfleet.list_weights(run)
    lines = [f"{'version':>8}{'updates':>9}  saved"]
    for one in found["versions"]:
        marks = [
            mark
            for key, mark in (("latest", "latest (pinned)"), ("stable", "stable"))
            if found[key] == one["version"]
        ]
        marks += ["withdrawn"] * one["withdrawn"]
        saved = f"{datetime.fromtimestamp(one['time']):%Y-%m-%d %H:%M:%S}"
        lines.append(f"{one['version']:8}{one['updates']:9}  {saved}  {', '.join(marks)}".rstrip())
    print_result(
        found, as_json, "\n".join([*lines, *([] if found["latest"] else ["latest follows the learner"])])
    )


@weights.command(epilog="Example: setfleet weights promote runs/shift 1200")
@click.argument("run")
@click.argument("version", type=int, required=False)
@by_option
@json_option
def promote(run: str, version: int | None, by: str | None, as_json: bool) -> None:
    """Point stable at VERSION; by default the newest, or the pinned one."""
    version = setfleet.promote(run, version, by)
    print_result({"channel": "stable", "version": version}, as_json, f"stable is version {version}")


@weights.command(epilog="Example: setfleet weights rollback runs/shift 1100")
@click.argument("run")
@click.argument("version", type=int, required=False)
@click.option("--channel", default="latest", metavar="latest|stable", help="Default: latest.")
@by_option
@json_option
def rollback(run: str, version: int | None, channel: str, by: str | None, as_json: bool) -> None:
    """Move a channel back to VERSION; by default the one before. It does not untrain."""
    version = setfleet.rollback(run, version, channel, by)
    until = ", until `setfleet weights unpin`" if channel == "latest" else ""
    print_result({"channel": channel, "version": version}, as_json, f"{channel} is version {version}{until}")


@weights.command(epilog="Example: setfleet weights unpin runs/shift")
@click.argument("run")
@by_option
def unpin(run: str, by: str | None) -> None:
    """Let latest follow the learner again."""
    setfleet.unpin(run, by)
    click.echo("latest follows the learner")
