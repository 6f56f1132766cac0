"""Checks and times the GPU path on the paper's image policy, without Ray, Reverb or robosuite.

`--quick` uses a small network, and the CPU if there is no GPU.
"""

import time
from collections.abc import Callable

import click
import numpy as np
import torch

from benchmarks.reference import Reference
from benchmarks.timing import Result, less_is_better, rates
from benchmarks.workloads import BATCH, can, history_of, make_learner, planning, random_windows, training
from setfleet.core.batches import Batch, Position
from setfleet.core.seeds import Stream, derive_seed
from setfleet.policy.compiling import BackgroundCompiler
from setfleet.policy.planner import Planner
from setfleet.settings import Compute

_H100_TARGETS_MS = {"exact_update": 60, "fast_update": 25, "plan_1": 10, "plan_64": 25}
_TOLERANCE = 0.05  # of the loss, and of an action's half range on average


def _once_compiled(compiler: BackgroundCompiler, work: Callable[[], int]) -> dict[str, float]:
    """Works until the compiled code is in use, as a run does."""
    started, calls = time.monotonic(), 0
    while compiler.pending:
        work()
        calls += 1
    if calls and not compiler.compiled:
        raise click.ClickException("compiling failed")
    for _ in range(3):  # CUDA graphs are recorded in the first calls
        work()
    return {"compile_seconds": round(time.monotonic() - started, 1), "calls_while_compiling": calls}


def _milliseconds(ours: Callable[[], int], baseline: Callable[[], int], items: int, seconds: float) -> Result:
    first, second = rates(ours, baseline, seconds)
    return less_is_better(1000 * items / first, 1000 * items / second, "ms")


def _require_close(what: str, error: float) -> float:
    if not error < _TOLERANCE:
        raise click.ClickException(f"{what} differs from plain fp32 by {error:.3g}")
    return round(error, 5)


def measure(quick: bool) -> Result:
    if not (quick or torch.cuda.is_available()):
        raise click.ClickException("torch sees no GPU; --quick tries the same steps on the CPU")
    policy = {
        "network": "unet",
        "widths": [512, 1024, 2048],
        "encoder": "resnet18",
        "image_history": 2,
        "crop": 12,
    }
    policy |= {"widths": [8, 16], "encoder": "small", "inference_steps": 16} if quick else {}
    rows, seconds, compute = 2 if quick else BATCH, 0 if quick else 3, Compute("auto")
    paper, spec = can("paper", obs="image", policy=policy)
    windows, cases = random_windows(paper, spec, rows), {}
    learner = make_learner(paper, spec, compute)
    reference = Reference(learner.export(), paper.learner, learner.hardware.device)

    def plain_update() -> int:
        reference.update(windows)
        return rows

    for name, preset in (("exact_update", "paper"), ("fast_update", "fast")):
        if preset == "fast":
            learner = make_learner(can(preset, obs="image", policy=policy)[0], spec, compute)
        train = training(learner, lambda: windows, updates=1 if quick else 4)
        cases[name] = _once_compiled(learner.compiler, train) | _milliseconds(
            train, plain_update, rows, seconds
        )
        if preset == "paper":
            bundle, done = learner.export(), learner.position.updates
            reference = Reference(bundle, paper.learner, learner.hardware.device)
            expected = reference.update(windows, derive_seed(Stream.UPDATE, paper.seed, done))
            loss = learner.train([Batch(windows, Position(done + 1), [])]).loss or np.nan
            cases[name]["error"] = _require_close("the loss", abs(loss / expected - 1))

    planner, reference = Planner(bundle, compute), Reference(bundle, paper.learner, learner.hardware.device)
    noise = torch.from_numpy(
        np.random.default_rng([0, 0]).standard_normal((1, 16, spec.action.size), np.float32)
    )
    for name, robots in (("plan_1", 1), ("plan_64", rows)):
        plan = planning(planner, windows[:robots])
        cases[name] = _once_compiled(planner.compiler, plan)
        cases[name] |= _milliseconds(
            plan, lambda: len(reference.sample(windows["observation"][:1], noise)), robots, seconds
        )
    history = history_of(planner, windows[0])
    planned = spec.action.normalise(planner.plan_batch([history], [0], [0])[0].actions)
    plain = reference.sample(windows["observation"][:1], noise).numpy()[0, paper.policy.past_actions :]
    cases["plan_1"]["error"] = _require_close("a plan", float(np.abs(planned - plain).mean()))
    for name, target in _H100_TARGETS_MS.items():
        cases[name]["h100_target"] = target
    return {**cases["exact_update"], "hardware": vars(planner.hardware), "cases": cases}
