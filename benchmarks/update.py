"""Windows per second under the `fast` recipe and the paper's, on the same network and batch size."""

import tempfile
from collections.abc import Callable
from typing import Any

import setfleet
from benchmarks.reference import Reference
from benchmarks.timing import Result, more_is_better, rates, worst_of
from benchmarks.workloads import CPU_UNET, can, drawing, make_learner, recorded_windows, training
from setfleet.core.arrays import Rows
from setfleet.settings import Compute

_UPDATES, _BATCH = 1500, 64  # of the runs that compare success
_PAPERS_TARGETS = {"targets": "snap", "target_time": 20, "targets_per_window": 16}  # three calls on this grid


def against_the_paper(preset: str, network: dict[str, Any], windows: Rows, seconds: float) -> Result:
    paper, spec = can("paper", policy=network)
    ours = make_learner(can(preset, policy=network)[0], spec, Compute(precision="fp32"))
    reference = Reference(make_learner(paper, spec).export(), paper.learner)
    draw = drawing(windows)

    def baseline() -> int:
        reference.update(batch := draw())
        return len(batch)

    train: Callable[[], int] = training(ours, draw, updates=1 if paper.policy.is_large else 10)
    return more_is_better(*rates(train, baseline, seconds), "windows/s")


def _success(learner: dict[str, Any]) -> float:
    with tempfile.TemporaryDirectory() as run:
        quiet, pacing = {"every": 10**9, "final_episodes": 0}, {"batch_size": _BATCH}
        setfleet.train(
            "can",
            out=run,
            max_updates=_UPDATES,
            lockstep=True,
            learner=learner,
            pacing=pacing,
            evaluation=quiet,
        )
        return float(setfleet.evaluate(run)["success"])


def measure(quick: bool) -> Result:
    windows = recorded_windows(100 if quick else 1200)
    seconds = 0.1 if quick else 3
    networks = {"mlp": {"network": "mlp", "widths": [256, 256]}} | ({} if quick else {"unet": CPU_UNET})
    cases = {name: against_the_paper("fast", network, windows, seconds) for name, network in networks.items()}
    success = None if quick else {"ours": _success({}), "with_the_papers_targets": _success(_PAPERS_TARGETS)}
    return worst_of(cases, success=success)
