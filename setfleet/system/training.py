"""`setfleet.train`: prepares the run folder, and runs the coordinator in it."""

import shutil
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from setfleet.core.arrays import Array, Rows
from setfleet.core.batches import Position
from setfleet.core.codec import empty_log
from setfleet.core.errors import FormatError, InputError, RunError, describe
from setfleet.core.files import PathLike, read_json, read_toml, write_atomically, writing
from setfleet.deploy.decisions import Decisions
from setfleet.learner.state import LearnerState
from setfleet.replay.log import EpisodeLog, LogReader
from setfleet.system.components import choose_table, open_metrics
from setfleet.system.configuration.config import RunConfig, merged
from setfleet.system.data.sources import stage_sources
from setfleet.system.loop.broadcast import Broadcast, EffectMeter
from setfleet.system.loop.context import RunContext
from setfleet.system.loop.coordinator import Coordinator
from setfleet.system.loop.learning import LEARNER
from setfleet.system.preflight import RunPlan, plan_new_run, plan_resumed_run
from setfleet.system.processes.interrupts import Interrupted, Interrupts
from setfleet.system.processes.layout import Layout, Lockstep
from setfleet.system.processes.supervisor import Supervisor
from setfleet.system.reports.reporting import write_report
from setfleet.system.runs import read_bundle
from setfleet.system.storage.checkpoints import Checkpoint, CheckpointStore
from setfleet.system.storage.journal import Journal
from setfleet.system.storage.run_folder import RunFolder, Summary

_SAMPLING_SECONDS, _QUICK_REPORT_BYTES = 1.0, 2**25


def train(
    task: str | None = None,
    *,
    out: PathLike | None = None,
    resume: bool = False,
    config: PathLike | None = None,
    on_progress: Callable[[Summary], None] = lambda summary: None,
    **settings: Any,
) -> Summary:
    """Teaches a fleet, and returns what `summary.json` holds at the end.

    `settings` are the keys of the config file, with a dict for each section:
    `train("can", robots=8, teacher={"noise": 1})`. `on_progress` gets the summary twice a second.
    Ctrl-C saves the run and then raises `KeyboardInterrupt`.
    """
    started = time.monotonic()
    given = merged(read_toml(config) if config else {}, settings, {"task": task})
    if resume:
        if out is None:
            raise InputError("--resume needs --out to name the run")
        folder = RunFolder.existing(out)
        with folder.locked():
            return run_in_folder(plan_resumed_run(folder, given), folder, started, on_progress)

    plan = plan_new_run(given)
    folder = RunFolder(out or _unused_name(plan.config.task))
    folder.require_unused()
    with folder.locked():
        folder.require_unused()  # another process may have been quicker
        try:
            return run_in_folder(plan, folder, started, on_progress)
        except InputError:
            if not _has_begun(folder):  # it never began, so leave the name free
                for entry in folder.path.iterdir():
                    shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
            raise


def _supervise(config: RunConfig, journal: Journal) -> Supervisor:
    layout: Layout
    if config.lockstep:
        layout = Lockstep()
    else:
        from setfleet.system.processes.ray_runtime import RayLayout

        layout = RayLayout(config)
    return Supervisor(layout, config.recovery, journal.warn)


def run_in_folder(
    plan: RunPlan,
    folder: RunFolder,
    started: float,
    on_progress: Callable[[Summary], None],
    supervise: Callable[[RunConfig, Journal], Supervisor] = _supervise,
) -> Summary:
    """Starts or continues the run in a locked folder."""
    config = plan.config
    journal = Journal(folder)
    table = choose_table(plan.config)
    store = CheckpointStore(folder.checkpoints, config.recovery.keep_checkpoints, journal.warn)
    with ExitStack() as stack:
        engine = "lockstep" if config.lockstep else "Ray"
        with writing(folder.path, RunError):
            _write_settings(folder, plan)
            stage_sources(folder, config, plan.spec)  # while Ctrl-C still ends it at once
            interrupts = stack.enter_context(Interrupts())
            robots = "no" if config.is_offline else "real" if config.spec else config.robots
            journal.note(f"{config.task}: {robots} robots, {engine}, {table} table, in {folder.path}")
            if config.data:
                journal.note(f"data: {', '.join(source.name for source in config.data)}")
            log = stack.enter_context(closing(_open_log(folder, plan, store, journal)))
            decisions = Decisions(folder.decisions)
            resumed = _starting_point(folder, config, log, store, journal)
        if metrics := open_metrics(config):
            stack.callback(metrics.close)
            journal.note(f"metrics: {metrics.url}")
        supervisor = supervise(config, journal)
        stack.callback(supervisor.layout.close)
        interrupts.reclaim()
        version = resumed.learner.bundle.version if resumed else 0
        broadcast = Broadcast(supervisor.layout, folder.version_counter, at_least=version)
        run = RunContext(
            config=config,
            spec=plan.spec,
            mentor=plan.mentor,
            table=table,
            folder=folder,
            journal=journal,
            log=log,
            supervisor=supervisor,
            broadcast=broadcast,
            effects=EffectMeter(),
            decisions=decisions,
            metrics=metrics,
        )
        try:
            summary = Coordinator(run, store, resumed, started, interrupts.received, on_progress).run()
        except Exception as error:
            journal.record(f"failed: {describe(error)}", traceback.format_exc())
            _write_report(run, read_json(folder.summary, default={}))
            raise
        _write_report(run, summary)
        journal.record(f"ended: {summary['state']}")
    if summary["state"] == "interrupted":
        raise Interrupted(summary)
    return summary


def _write_report(run: RunContext, summary: Summary) -> None:
    """Without what would keep the user waiting: a film, a large network, a long log after Ctrl-C."""

    def sample(observations: Rows) -> Array | None:
        if run.config.policy.is_large or not run.supervisor.is_up(LEARNER):
            return None
        with suppress(Exception):
            chunks: Array = run.supervisor.layout.call(LEARNER, "imagine", observations).result(
                _SAMPLING_SECONDS
            )
            return chunks
        return None

    try:
        if summary["state"] == "interrupted" and run.log.length > _QUICK_REPORT_BYTES:
            run.journal.note(f"for a report, run: setfleet report {run.folder.path}")
        else:
            write_report(run.folder, run.config, summary, sample)
    except Exception as error:  # the run itself is safe by now
        run.journal.warn(f"no report was written: {describe(error)}", traceback.format_exc())


def _has_begun(folder: RunFolder) -> bool:
    """A run without robots has updates and no steps."""
    with suppress(FormatError):
        if read_json(folder.summary, default={}).get("checkpoint_updates"):
            return True
    return folder.log.exists() and any(LogReader(folder.log))


def _unused_name(task: str) -> Path:
    stem = f"{task.replace(':', '-')}-{datetime.now():%Y%m%d-%H%M%S}"
    for attempt in count(1):
        path = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            path.mkdir(parents=True)  # claims the name against runs started in the same second
        except FileExistsError:
            continue
        except OSError as error:
            raise InputError(f"cannot create {path}: {error.strerror}; choose a folder with --out") from error
        break
    return path


def _write_settings(folder: RunFolder, plan: RunPlan) -> None:
    write_atomically(folder.config, plan.config.to_toml().encode())
    folder.record_packages()
    if plan.mentor:  # its own copy, since the run that it came from may go on
        write_atomically(folder.mentor, plan.mentor.encode())
    folder.stop_request.unlink(missing_ok=True)
    folder.robots_request.unlink(missing_ok=True)


def _open_log(folder: RunFolder, plan: RunPlan, store: CheckpointStore, journal: Journal) -> EpisodeLog:
    if not folder.log.exists() and not store.paths():
        write_atomically(folder.log, empty_log(plan.spec))
    log = EpisodeLog(folder.log, plan.spec)
    for problem in log.problems:
        journal.warn(problem)
    return log


def _starting_point(
    folder: RunFolder, config: RunConfig, log: EpisodeLog, store: CheckpointStore, journal: Journal
) -> Checkpoint | None:
    """Robots move only once a checkpoint is on disk, so a log with steps and no checkpoint is an error."""
    if checkpoint := store.newest():
        updates = checkpoint.learner.position.updates
        with suppress(FormatError):
            saved = read_json(folder.summary, default={}).get("checkpoint_updates") or 0
            if saved > updates:
                journal.warn(f"the checkpoint of update {saved} is missing or damaged; using an earlier one")
        journal.note(f"resuming from update {updates}, with {log.ledger.totals.steps} steps in the log")
        return checkpoint
    if _has_begun(folder):
        raise FormatError(f"{folder.checkpoints} holds no checkpoint to resume from")
    if config.init:
        source = read_bundle(config.init)
        calibration = source.calibration if source.spec.name == config.task else None
        bundle = replace(source, updates=0, version=0, calibration=calibration)
        store.save(Checkpoint(LearnerState(bundle, training={}, position=Position())), milestone=True)
    return None
