"""Times the default `setfleet train` from outside, then evaluates its policy in the stock simulator.

python -m benchmarks.time_to_policy [--task can] [--seeds 0,1,2] [--episodes 100] [-- FLAGS FOR TRAIN]
"""

import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import psutil

_SETFLEET = [sys.executable, "-m", "setfleet"]
_MEMORY_EVERY_SECONDS = 5


def memory_in_use(root: psutil.Process) -> int:
    """Bytes, over a process and its descendants, with shared pages counted once."""
    total = 0
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total


def timed_run(task: str, out: Path, flags: list[str]) -> dict[str, Any]:
    started, peak = time.monotonic(), 0
    command = [*_SETFLEET, "train", task, "--out", str(out), "--json", *flags]
    with psutil.Popen(command, stdout=subprocess.PIPE) as process:
        while True:
            with suppress(subprocess.TimeoutExpired):
                summary = json.loads(process.communicate(timeout=_MEMORY_EVERY_SECONDS)[0])
                break
            peak = max(peak, memory_in_use(process))
    keys = ("state", "episodes", "teacher_steps", "updates", "correction_to_effect_p95")
    measured = {"wall_seconds": round(time.monotonic() - started, 1), "peak_gb": round(peak / 1e9, 2)}
    return {**measured, **{key: summary[key] for key in keys}}


@click.command(help=__doc__)
@click.option("--task", default="can")
@click.option("--seeds", default="0,1,2")
@click.option("--episodes", default=100)
@click.argument("flags", nargs=-1)
def main(task: str, seeds: str, episodes: int, flags: tuple[str, ...]) -> None:
    def evaluate(run: Path) -> Any:
        command = [*_SETFLEET, "eval", str(run), "--stock", "--episodes", str(episodes), "--json"]
        return json.loads(subprocess.check_output(command))["success"]

    with tempfile.TemporaryDirectory() as scratch:
        runs = {seed: Path(scratch, seed) for seed in seeds.split(",")}
        results = {seed: timed_run(task, run, ["--seed", seed, *flags]) for seed, run in runs.items()}
        with ThreadPoolExecutor(
            psutil.cpu_count()
        ) as pool:  # only now, so that no timed run shares the cores
            for seed, success in zip(runs, pool.map(evaluate, runs.values()), strict=True):
                click.echo(json.dumps({"seed": int(seed), **results[seed], "stock_success": success}))


if __name__ == "__main__":
    main()
