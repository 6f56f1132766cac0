"""`setfleet data info`, `import` and `export`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

import setfleet
from setfleet.cli.output import json_option, print_result, stdout_to_stderr


def _split_keys(context: click.Context, parameter: click.Parameter, given: str | None) -> list[str] | None:
    return None if given is None else [key.strip() for key in given.split(",") if key.strip()]


_keys_option = click.option(
    "--keys", metavar="A,B", callback=_split_keys, help="The observations to read. Default: all."
)
_actions_option = click.option("--actions", metavar="NAME", help="Another action array, such as actions_abs.")
_control_option = click.option(
    "--control", metavar="absolute|velocity", help="What the actions in PATH are, whatever it says itself."
)
_rate_option = click.option(
    "--rate", "rate_hz", type=float, metavar="HZ", help="The steps per second in PATH."
)


@click.group(epilog="Example: setfleet data info pusht.zarr")
def data() -> None:
    """Work with recorded steps."""


@data.command(epilog="Example: setfleet data info pusht.zarr")
@click.argument("path")
@_keys_option
@_actions_option
@json_option
def info(path: str, as_json: bool, **options: Any) -> None:
    """Check and describe the dataset or run at PATH."""
    with _progress_bar() as on_progress:
        result = setfleet.data_info(path, on_progress=on_progress, **options)
    print_result(result, as_json, _description(result))


@data.command("import", epilog="Example: setfleet data import demo.hdf5 --task lift --out data/lift")
@click.argument("path")
@click.option("--out", metavar="DIR", required=True, help="The folder for episodes.log.")
@click.option("--task", metavar="TASK", help="Put the data into this task's observations, actions and rate.")
@click.option("--obs", metavar="state|image", help="The task's observations. Default: state.")
@click.option("--task-control", metavar="absolute|velocity", help="The task's control mode.")
@click.option("--mapping", metavar="MODULE:FUNCTION", help="Turns the data's values into the task's.")
@_control_option
@_rate_option
@_keys_option
@_actions_option
@json_option
def import_(path: str, out: str, as_json: bool, **options: Any) -> None:
    """Turn a robomimic, robosuite, SDP, zarr or LeRobot dataset into an episode log."""
    with stdout_to_stderr(), _progress_bar() as on_progress:
        result = setfleet.import_data(path, out, on_progress=on_progress, **options)
    print_result(result, as_json, _description(result))


@data.command(epilog="Example: setfleet data export runs/can --format lerobot --out can-corrections")
@click.argument("path")
@click.option("--format", metavar="robomimic|sdp|lerobot", required=True)
@click.option("--out", metavar="PATH", required=True, help="A new file, or for lerobot a new folder.")
@click.option("--normalise", is_flag=True, help="Map vectors and actions to [-1, 1], as SDP's code expects.")
@_control_option
@_rate_option
@_keys_option
@_actions_option
@json_option
def export(path: str, out: str, as_json: bool, **options: Any) -> None:
    """Write the run or dataset at PATH in another project's format."""
    with _progress_bar() as on_progress:
        result = setfleet.export_data(path, out, on_progress=on_progress, **options)
    print_result(result, as_json, _description(result))


@contextmanager
def _progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """On standard error, if that is a terminal."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("opening", total=None)

        def show(stage: str, done: int, total: int) -> None:
            (progress.update if done else progress.reset)(bar, description=stage, completed=done, total=total)

        yield show


def _description(result: dict[str, Any]) -> str:
    cameras = {key: f"{height}x{width}" for key, (height, width) in result["images"].items()}
    observations = [f"{key} ({size})" for key, size in (result["observations"] | cameras).items()]
    rate = f"{result['rate_hz']:g} Hz" if result["rate_hz"] else "rate unknown"
    steps = "{steps:,}: {demonstrated_steps:,} demonstrated, {corrected_steps:,} corrected"
    steps += " ({paired_steps:,} with a-)"
    rows = [
        (result["format"], result["path"]),
        ("episodes", "{episodes:,}, of which {successes:,} are known to succeed".format(**result)),
        ("steps", steps.format(**result)),
        ("actions", f"{result['action_dim']} wide, {result['control'] or 'control unknown'}, {rate}"),
        ("observations", ", ".join(observations) or "none"),
        *(("problem", problem) for problem in result["problems"]),
    ]
    return "\n".join(f"{label:14}{text}" for label, text in rows)
