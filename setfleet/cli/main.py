"""The entry point. Exit status: 0 done, 1 the run failed, 2 bad input, 130 interrupted."""

import os
import sys
from typing import NoReturn

import click

from setfleet.cli import checks, cluster, runs, train
from setfleet.core.errors import InputError, SetfleetError


@click.group(
    commands=[
        train.train,
        runs.evaluate,
        runs.status,
        runs.scale,
        runs.stop,
        checks.check,
        checks.doctor,
        cluster.cluster,
    ],
    epilog="Example: setfleet train can",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="setfleet")
def setfleet() -> None:
    """A fleet of robots that learns from being corrected, while it works."""


def _fail(message: str, status: int) -> NoReturn:
    click.echo(f"setfleet: {' '.join(message.splitlines())}", err=True)
    sys.exit(status)


def main() -> None:
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # before NumPy and torch start their thread pools
    try:
        setfleet(prog_name="setfleet", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.UsageError as error:
        _fail(error.format_message(), 2)
    except SetfleetError as error:
        _fail(str(error), 2 if isinstance(error, InputError) else 1)
    except click.Abort:
        sys.exit(130)
