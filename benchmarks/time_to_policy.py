"""Times the default `setfleet train` from outside, then evaluates its policy in the stock simulator.

python -m benchmarks.time_to_policy [--task can] [--seeds 0,1,2] [--episodes 100] [-- FLAGS FOR TRAIN]
"""

import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import psutil

from benchmarks.watching import SETFLEET, memory_in_use

_MEMORY_EVERY_SECONDS = 5


def timed_run(task: str, out: Path, flags: list[str]) -> dict[str, Any]:
    started = time.monotonic()
    peak = 0
    command = [*SETFLEET, "train", task, "--out", str(out), "--json", *flags]
    with psutil.Popen(command, stdout=subprocess.PIPE) as process:
        while True:
            with suppress(subprocess.TimeoutExpired):
                summary = json.loads(process.communicate(timeout=_MEMORY_EVERY_SECONDS)[0])
                break
            peak = max(peak, memory_in_use(process))
    keys = ("state", "episodes", "teacher_steps", "updates", "correction_to_effect_p95")
    measured = {"wall_seconds": round(time.monotonic() - started, 1), "peak_gb": round(peak / 1e9, 2)}
    return {**measured, **{key: summary[key] for key in keys}}


def timed_runs(task: str, seeds: list[str], episodes: int, flags: list[str]) -> Iterator[dict[str, Any]]:
    for seed in seeds:
        with tempfile.TemporaryDirectory() as run:
            result = timed_run(task, Path(run), ["--seed", seed, *flags])
            command = [*SETFLEET, "eval", run, "--stock", "--episodes", str(episodes), "--json"]
            success = json.loads(subprocess.check_output(command))["success"]
        yield {"seed": int(seed), **result, "stock_success": success}


@click.command(help=__doc__)
@click.option("--task", default="can")
@click.option("--seeds", default="0,1,2")
@click.option("--episodes", default=100)
@click.argument("flags", nargs=-1)
def main(task: str, seeds: str, episodes: int, flags: tuple[str, ...]) -> None:
    for result in timed_runs(task, seeds.split(","), episodes, list(flags)):
        click.echo(json.dumps(result))


if __name__ == "__main__":
    main()
