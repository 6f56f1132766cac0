"""One run of a study, as a worker carries it out: train to rising budgets, and evaluate at each."""

import logging
import math
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from setfleet.core.errors import RunError, describe
from setfleet.system.configuration.config import LIMITS
from setfleet.system.storage.journal import logger
from setfleet.system.storage.run_folder import RunFolder, Summary
from setfleet.system.studies.folder import Outcome, Point, Protocol
from setfleet.system.training import train
from setfleet.system.trials.testing import evaluate

EFFORTS = ("teacher_steps", "watched_steps", "operator_steps", "episodes", "env_steps", "updates", "seconds")
_BATCH_EPISODES = 25  # up to this many, `evaluate` stays in this process
_SEEDS_PER_EVAL_SEED = 1000
_MOST_WARNINGS = 5
Files = dict[str, bytes]  # by path within a run folder


@dataclass(frozen=True)
class Job:
    settings: dict[str, Any]  # resolved, so that no default follows from the budget of the first stage
    protocol: Protocol
    keep_snapshots: bool
    working_folder: Path


def budgets(settings: Mapping[str, Any]) -> dict[str, float]:
    """The limits that can be divided. Each bounds the summary's key of that name, less `max_`."""
    return {key: settings[key] for key in LIMITS if key.startswith("max_") and settings.get(key) is not None}


def carry_out(job: Job, out: Path) -> tuple[Outcome, Files]:
    """In the folder `out`, so no files need to travel. An error is an outcome too."""
    with suppress(FileNotFoundError):  # a cluster's node may not have it
        os.chdir(job.working_folder)
    started = time.monotonic()
    warnings = _Warnings()
    points = []
    logger.addHandler(warnings)
    try:
        for point, limit in _train_in_stages(job, RunFolder(out)):
            points.append(point)
            outcome = Outcome(state="finished", cause=limit)
    except Exception as error:
        outcome = Outcome(state="failed", cause=describe(error))
    finally:
        logger.removeHandler(warnings)
    seconds = round(time.monotonic() - started, 2)
    return outcome.model_copy(update={"points": points, "warnings": warnings.seen, "seconds": seconds}), {}


def carry_out_remotely(job: Job, init: bytes | None) -> tuple[Outcome, Files]:
    """On a node with its own disk. Brings back the run folder, less its checkpoints."""
    with tempfile.TemporaryDirectory(prefix="setfleet-run-") as scratch:
        if init:
            (path := Path(scratch, "init.safetensors")).write_bytes(init)
            job = replace(job, settings={**job.settings, "init": str(path)})
        folder = RunFolder(Path(scratch, "run"))
        outcome, _ = carry_out(job, folder.path)
        paths = [p for p in folder.path.rglob("*") if p.is_file() and folder.checkpoints not in p.parents]
        return outcome, {str(path.relative_to(folder.path)): path.read_bytes() for path in paths}


def _train_in_stages(job: Job, folder: RunFolder) -> Iterator[tuple[Point, str]]:
    """Lockstep resumes exactly, so the stops on the way do not change the weights."""
    whole = budgets(job.settings)
    protocol = job.protocol
    target = job.settings.get("stop_at_success")
    summary: Summary = {}
    for stage in range(1, protocol.points + 1):
        limits = {key: _share(value, stage, protocol.points) for key, value in whole.items()}
        if summary and _has_reached(summary, limits):
            continue
        given = {**({} if summary else job.settings), **limits, "stop_at_success": target}
        summary = train(out=folder.path, resume=bool(summary), **given)
        if summary["state"] == "stopped":
            raise RunError("it was stopped before the end of its budget")
        is_last = stage == protocol.points or summary["state"] not in whole or _has_reached(summary, whole)
        if job.keep_snapshots and not is_last:
            (folder.path / "snapshots").mkdir(exist_ok=True)
            shutil.copyfile(folder.policy, folder.path / "snapshots" / f"{stage:04d}.safetensors")
        episodes = protocol.eval_episodes if is_last else protocol.point_episodes
        yield _evaluate(job, folder, summary, episodes), summary["state"]
        if is_last:
            return


def _share(budget: float, stage: int, stages: int) -> float:
    return math.ceil(budget * stage / stages) if isinstance(budget, int) else budget * stage / stages


def _has_reached(summary: Summary, limits: dict[str, float]) -> bool:
    return any(summary.get(key.removeprefix("max_"), 0) >= limit for key, limit in limits.items())


def _evaluate(job: Job, folder: RunFolder, summary: Summary, episodes: int) -> Point:
    """In batches, each with its own seed, since a larger call would start a pool of processes."""
    sizes = [min(_BATCH_EPISODES, episodes - done) for done in range(0, episodes, _BATCH_EPISODES)]
    batches = [
        evaluate(folder.path, size, seed, stock=job.settings["stock"], device=job.settings["device"])
        for seed, size in enumerate(sizes, start=job.protocol.eval_seed * _SEEDS_PER_EVAL_SEED)
    ]
    names = sorted({name for batch in batches for name in batch["scores"]})
    return Point(
        effort={key: summary[key] for key in EFFORTS if summary.get(key) is not None},
        success=round(fmean([batch["success"] for batch in batches], sizes), 4),
        scores={n: round(fmean([batch["scores"].get(n, 0.0) for batch in batches], sizes), 4) for n in names},
        episodes=episodes,
    )


class _Warnings(logging.Handler):
    """Nobody sees a worker's log, so its first few warnings go into the outcome."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.seen: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.getMessage() not in self.seen and len(self.seen) < _MOST_WARNINGS:
            self.seen.append(record.getMessage())
