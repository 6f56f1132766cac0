"""The tree of commands."""

import sys

import click

from setfleet.cli import (
    checks,
    cluster,
    data,
    monitoring,
    retracting,
    robot,
    runs,
    serve,
    sources,
    studies,
    tap,
    train,
    weights,
)
from setfleet.core.errors import InputError


@click.group(
    commands=[
        train.train,
        runs.evaluate,
        runs.status,
        runs.scale,
        runs.stop,
        studies.sweep,
        studies.compare,
        tap.tap,
        checks.check,
        checks.doctor,
        cluster.cluster,
        serve.serve,
        serve.tokens,
        weights.weights,
        data.data,
        retracting.decisions,
        monitoring.report,
        monitoring.dashboards,
    ],
    epilog="Example: setfleet train can",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="setfleet")
def setfleet() -> None:
    """A fleet of robots that learns from being corrected, while it works."""


for command in (sources.generate, sources.annotate, retracting.retract, retracting.restore):
    data.data.add_command(command)
for words, (purpose, example) in robot.COMMANDS.items():  # only to list them; they never get here
    group = checks.check if words[0] == "check" else setfleet
    group.add_command(click.Command(words[-1], help=purpose, epilog=example))


def run() -> None:
    try:
        setfleet(prog_name="setfleet", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.UsageError as error:
        raise InputError(error.format_message()) from None
    except click.Abort:
        raise KeyboardInterrupt from None
