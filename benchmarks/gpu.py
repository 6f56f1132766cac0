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
from setfleet.core.arrays import Rows
from setfleet.core.batches import Batch, Position
from setfleet.core.spec import TaskSpec
from setfleet.learner.learner import Learner
from setfleet.policy.compiling import BackgroundCompiler
from setfleet.policy.hardware import choose_hardware
from setfleet.policy.planner import Planner
from setfleet.settings import Compute
from setfleet.system.configuration.config import RunConfig

_H100_TARGETS_MS = {"exact_update": 60, "fast_update": 25, "plan_1": 10, "plan_64": 25}
_TOLERANCE = 0.05  # of the loss, and of an action's half range on average


def _once_compiled(compiler: BackgroundCompiler, work: Callable[[], int]) -> dict[str, float]:
    """Works until the compiled code is in use, as a run does."""
    started = time.monotonic()
    calls = 0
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


def _check_updates(learner: Learner, config: RunConfig, spec: TaskSpec, windows: Rows) -> float:
    """The same updates, from the same state, in uncompiled fp32. The later losses depend on the gradients."""
    plain = make_learner(config, spec, Compute(learner.hardware.device, "fp32", compile=False))
    plain.restore(learner.save())
    errors = []
    for _ in range(4):
        batches = [Batch(windows, Position(learner.position.updates + 1), [])]
        ours, expected = (one.train(batches, always_export=False).loss or np.nan for one in (learner, plain))
        errors.append(abs(ours / expected - 1))
    return _require_close("the loss", float(np.max(errors)))


def _check_plans(planner: Planner, reference: Reference, windows: Rows) -> float:
    """The error of the worst robot's plan."""
    robots = range(len(windows))
    box = planner.spec.action
    plans = planner.plan_batch([history_of(planner, w) for w in windows], list(robots), [0] * len(windows))
    shape = planner.settings.horizon, box.size
    noise = np.array(
        [np.random.default_rng([robot, 0]).standard_normal(shape, np.float32) for robot in robots]
    )
    expected = reference.sample(windows["observation"], torch.from_numpy(noise)).numpy()
    errors = (
        box.normalise(np.array([plan.actions for plan in plans]))
        - expected[:, planner.settings.past_actions :]
    )
    return _require_close("a plan", float(np.abs(errors).mean(axis=(1, 2)).max()))


def measure(quick: bool) -> Result:
    if not (quick or torch.cuda.is_available()):
        raise click.ClickException("torch sees no GPU; --quick tries the same steps on the CPU")
    policy = can("paper")[0].policy.model_dump(
        include={"network", "widths", "encoder", "image_history", "crop"}
    )
    policy |= {"widths": [8, 16], "encoder": "small"} if quick else {}
    rows = 2 if quick else BATCH
    seconds = 0 if quick else 3
    compute = Compute("auto")
    (fast, _), (paper, spec) = (can(preset, obs="image", policy=policy) for preset in ("fast", "paper"))
    windows = random_windows(paper, spec, rows)
    cases = {}
    device = choose_hardware(compute, paper.policy).device
    untrained = make_learner(paper, spec).export()
    reference = Reference(untrained, paper.learner, device)

    def plain_update() -> int:
        reference.update(windows)
        return rows

    for name, config in (("fast_update", fast), ("exact_update", paper)):
        learner = make_learner(config, spec, compute)
        train = training(learner, lambda: windows, updates=1 if quick else 4)
        cases[name] = _once_compiled(learner.compiler, train) | _milliseconds(
            train, plain_update, rows, seconds
        )
        cases[name]["error"] = _check_updates(learner, config, spec, windows)

    planner = Planner(untrained, compute)
    trained = learner.export()
    reference = Reference(trained, paper.learner, device)
    noise = torch.randn(1, 16, spec.action.size)

    def plain_plan() -> int:
        return len(reference.sample(windows["observation"][:1], noise))

    for name, robots in (("plan_1", 1), ("plan_64", rows)):
        plan = planning(planner, windows[:robots])
        cases[name] = _once_compiled(planner.compiler, plan) | _milliseconds(
            plan, plain_plan, robots, seconds
        )
    planner.swap(trained)  # only now, so that a graph which kept the old weights would be caught
    for name, robots in (("plan_1", 1), ("plan_64", rows)):
        cases[name]["error"] = _check_plans(planner, reference, windows[:robots])
    for name, target in _H100_TARGETS_MS.items():
        cases[name]["h100_target"] = target
    return {**cases["exact_update"], "hardware": vars(planner.hardware), "cases": cases}
