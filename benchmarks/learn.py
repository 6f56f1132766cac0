"""From the command's start to its exit at a success of 0.90 on `can`, against the `paper` preset."""

import csv
import statistics
import tempfile
from pathlib import Path

from benchmarks import sim
from benchmarks.time_to_policy import timed_run, timed_runs
from benchmarks.timing import Result, less_is_better
from setfleet.tasks.arms.can import CAN

_TARGET = ["--stop-at-success", "0.9"]
_PATIENCE = 25
# The size, target count and learning rate that serve the recipe best on a CPU. It may use every core.
_PAPER = {"policy.widths": [64, 128], "learner.targets_per_window": 1, "learner.learning_rate": 2e-3}


def _paper(seconds: float) -> Result:
    flags = ["--preset", "paper", "--robots", "1", "--lockstep", "--max-seconds", str(seconds), *_TARGET]
    settings = {**_PAPER, "stock": "true", "precision": "fp32", "threads": 1024, "evaluation.every": 2000}
    flags += [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]
    with tempfile.TemporaryDirectory() as run:
        result = timed_run("can", Path(run), flags)
        results = Path(run, "results.csv")
        rows = list(csv.DictReader(results.read_text().splitlines())) if results.exists() else []
    return {**result, "success_by_seconds": {row["seconds"]: float(row["success"]) for row in rows}}


def measure(quick: bool) -> Result:
    runs = list(timed_runs("can", ["0"] if quick else ["0", "1", "2"], 5 if quick else 100, _TARGET))
    ours = statistics.fmean(run["wall_seconds"] for run in runs)
    paper = _paper(10 if quick else _PATIENCE * ours)
    return less_is_better(
        ours,
        paper["wall_seconds"],
        "s",
        is_lower_bound=paper["state"] != "stop_at_success",
        seconds_of_10000_stock_steps=round(10_000 / sim.compare(CAN, 2)["baseline"], 1),
        runs=runs,
        paper=paper,
    )
