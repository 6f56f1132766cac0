"""The `setfleet data` commands that make and judge sources to train on."""

from typing import Any

import click

import setfleet
from setfleet.cli.output import control_option, json_option, obs_option, print_result, stdout_to_stderr


@click.command(epilog="Example: setfleet data generate maze --variant rrt --episodes 5000 --out data/jittery")
@click.argument("task")
@click.option("--out", metavar="DIR", required=True)
@click.option("--episodes", default=50, show_default=True)
@click.option("--variant", metavar="NAME", help="Poor data: rrt for maze, altered-block for pusht.")
@click.option("--seed", default=0, show_default=True)
@obs_option
@control_option
@json_option
def generate(as_json: bool, **options: Any) -> None:
    """Record demonstrations by TASK's scripted expert."""
    with stdout_to_stderr():
        result = setfleet.generate_data(**options)
    text = "{out}: {episodes} episodes, {successes} of them successful, with {steps} steps"
    print_result(result, as_json, text.format(**result))


@click.command(
    epilog="Example: setfleet data annotate data/jittery --good data/smooth --out jittery.safetensors"
)
@click.argument("path")
@click.option("--good", metavar="PATH", required=True, help="Trusted data of the same task.")
@click.option("--task", metavar="TASK", help="The one to be trained, unless the good data names it.")
@click.option("--config", metavar="FILE.toml", help="Of the run to be, if it changes [policy] or maps data.")
@click.option("--out", metavar="FILE", help="Write windows for each step, for a source's `annotation`.")
@click.option("--seed", type=int, help="Default: 0.")
@json_option
def annotate(as_json: bool, **options: Any) -> None:
    """Find the diffusion times at which the poor data in PATH can stand in for good data."""
    with stdout_to_stderr():
        result = setfleet.annotate(**options)
    text = (
        "t_min = {t_min}  # quartiles over its samples: {t_min_quartiles}\n"
        "t_max = {t_max}  # {t_max_quartiles}\n"
        "# Without noise, the classifier is right on {accuracy:.0%} of held-out chunks; 50% is chance."
    )
    print_result(result, as_json, text.format(**result))
