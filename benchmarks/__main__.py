"""Times setfleet and a baseline in turn. A ratio above 1 means that setfleet is ahead."""

import json
import os
from importlib import import_module

import click

from setfleet.cli.output import json_option, stdout_to_stderr

NAMES = (
    "learn",
    "update",
    "update-exact",
    "plan",
    "scoring",
    "sim",
    "render",
    "replay",
    "fleet",
    "latency",
    "publish",
    "gpu",
    "arms",
    "metrics",
)


@click.command(help=__doc__, epilog="Example: python -m benchmarks plan --json")
@click.argument("name", type=click.Choice(NAMES))
@click.option("--quick", is_flag=True, help="A short trial that it works. Its figures mean little.")
@json_option
def main(name: str, quick: bool, as_json: bool) -> None:
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    with stdout_to_stderr():
        result = import_module(f"benchmarks.{name.replace('-', '_')}").measure(quick)
    click.echo(json.dumps(result, indent=None if as_json else 2))


if __name__ == "__main__":
    main()
