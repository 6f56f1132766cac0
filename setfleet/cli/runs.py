"""The commands that work on an existing run."""

import time
from typing import Any

import click

import setfleet
from setfleet.cli.output import json_option, print_result, score_text, stdout_to_stderr

_WATCH_SECONDS = 0.5


@click.command("eval", epilog="Example: setfleet eval runs/first --episodes 100 --stock")
@click.argument("run")
@click.option("--episodes", default=100, show_default=True)
@click.option("--seed", default=0, show_default=True)
@click.option("--stock", is_flag=True, help="Step the unmodified simulator.")
@click.option("--video", metavar="FILE.mp4", help="Film the first three episodes.")
@click.option("--video-teacher", is_flag=True, help="Let the teacher step in, in the film only.")
@click.option("--image-noise", "noise", type=float, help="As a share of the brightness range.")
@click.option("--image-blur", "blur", type=float, help="In pixels.")
@click.option("--occlusion", type=float, help="The chance of a black patch in each picture.")
@click.option("--device", default="auto", metavar="cpu|cuda", help="Default: a GPU for a large network.")
@json_option
def evaluate(as_json: bool, **options: Any) -> None:
    """Measure the unassisted success of RUN's policy, or of one of its policy files."""
    given = {key: options.pop(key) for key in ("noise", "blur", "occlusion")}
    with stdout_to_stderr():
        result = setfleet.evaluate(camera={k: v for k, v in given.items() if v is not None}, **options)
    film = f"; the film is {options['video']}" if options["video"] else ""
    text = f"success {score_text(result, result['episodes'])} with version {result['weight_version']}{film}"
    print_result(result, as_json, text)


@click.command(epilog="Example: setfleet status runs/first --watch")
@click.argument("run")
@click.option("--watch", is_flag=True, help="Follow the run until it ends.")
@json_option
def status(run: str, watch: bool, as_json: bool) -> None:
    """Show how RUN stands."""
    from setfleet.cli.display import line, progress_display

    summary = setfleet.status(run)
    if watch:
        with progress_display() as show:
            while summary["state"] in ("running", "stopping"):
                show(summary)
                time.sleep(_WATCH_SECONDS)
                summary = setfleet.status(run)
    print_result(summary, as_json, f"{summary['state']} | {line(summary)}")


@click.command(epilog="Example: setfleet scale runs/first --robots 16")
@click.argument("run")
@click.option("--robots", type=int, required=True)
def scale(run: str, robots: int) -> None:
    """Add robots to RUN or remove some, while it runs."""
    setfleet.scale(run, robots)


@click.command(epilog="Example: setfleet stop runs/first")
@click.argument("run")
@json_option
def stop(run: str, as_json: bool) -> None:
    """Save and end RUN, from another terminal."""
    from setfleet.cli.display import line

    summary = setfleet.stop(run)
    print_result(summary, as_json, f"{summary['state']} | {line(summary)}")
