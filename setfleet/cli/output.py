"""The options and output that commands share."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
by_option = click.option(
    "--by", metavar="NAME", help="Who does this, for the record. Default: your user name."
)
obs_option = click.option("--obs", metavar="state|image", help="What the policy sees. Default: state.")
control_option = click.option(
    "--control", metavar="absolute|velocity", help="Of a built-in task. Default: absolute."
)


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """At the level of file descriptors, since simulators print from C too."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def print_result(result: dict[str, Any], as_json: bool, text: str) -> None:
    click.echo(json.dumps(result) if as_json else text)


def score_text(result: dict[str, Any], episodes: int) -> str:
    if result["success"] is None:
        return "not measured yet"
    low, high = result["interval"]
    others = "".join(f", mean {name.replace('_', ' ')} {mean:.3g}" for name, mean in result["scores"].items())
    return f"{result['success']:.2f} ({low:.2f} to {high:.2f}, {episodes} episodes){others}"
