"""Runs a large fleet for a long time, and prints its memory use once a minute.

python -m benchmarks.soak [--task can] [--robots 64] [--minutes 20] [-- FLAGS FOR TRAIN]
"""

import json
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import click
import psutil

import setfleet
from benchmarks.watching import memory_in_use


@click.command(help=__doc__)
@click.option("--task", default="can")
@click.option("--robots", default=64)
@click.option("--minutes", default=20)
@click.argument("more", nargs=-1)
def main(task: str, robots: int, minutes: int, more: tuple[str, ...]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch, "run")
        flags = ["--out", str(run), "--robots", str(robots), "--max-seconds", str(60 * minutes + 10)]
        with psutil.Popen(
            [sys.executable, "-m", "setfleet", "train", task, *flags, *more], stdout=sys.stderr
        ) as process:
            while process.poll() is None:
                with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                    process.wait(60)
                    break
                summary = setfleet.status(run)
                counts = {key: summary[key] for key in ("seconds", "env_steps", "windows", "updates")}
                click.echo(json.dumps({**counts, "mb": round(memory_in_use(process) / 1e6)}))


if __name__ == "__main__":
    main()
