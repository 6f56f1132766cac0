"""`setfleet.train`: checks what it is given, prepares the run folder, and runs the coordinator."""

import os
import shutil
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from setfleet.core.batches import Position
from setfleet.core.errors import FormatError, InputError, RunError, SetfleetError, describe
from setfleet.core.spec import TaskSpec
from setfleet.learner.state import LearnerState
from setfleet.policy.bundle import Bundle
from setfleet.replay.log import EpisodeLog, LogReader, empty_log
from setfleet.system import config as configs
from setfleet.system.broadcast import Broadcast, EffectMeter
from setfleet.system.checkpoints import Checkpoint, CheckpointStore
from setfleet.system.cluster import require_reachable
from setfleet.system.components import choose_table
from setfleet.system.config import RunConfig
from setfleet.system.context import RunContext
from setfleet.system.coordinator import Coordinator, Summary
from setfleet.system.interrupts import Interrupted, Interrupts
from setfleet.system.journal import Journal
from setfleet.system.layout import Layout, Lockstep
from setfleet.system.run_folder import RunFolder, read_json, write_atomically
from setfleet.system.runs import read_bundle
from setfleet.system.supervisor import Supervisor
from setfleet.tasks.catalogue import find_task

PathLike = str | os.PathLike[str]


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
    if isinstance(settings.get("init"), os.PathLike):
        settings["init"] = os.fspath(settings["init"])
    given = configs.merged(configs.read_toml(config) if config else {}, settings, {"task": task})
    with ExitStack() as stack:
        if resume:
            if out is None:
                raise InputError("--resume needs --out to name the run")
            folder = RunFolder(out)
            folder.require_run()
            stack.enter_context(folder.locked())
            run_config = configs.resolve_resumed(configs.read_toml(folder.config), given)
            spec = _make_spec(run_config, LogReader(folder.log).spec if folder.log.exists() else None)
            _check_surroundings(run_config)
        else:
            run_config, spec = _plan_new_run(given)
            folder = RunFolder(out or _unused_name(run_config.task))
            folder.require_unused()
            stack.enter_context(folder.locked())
            folder.require_unused()  # another process may have been quicker
        try:
            return run_in_folder(run_config, spec, folder, started, on_progress)
        except InputError:
            if not resume and not folder.policy.exists():  # nothing was learned, so leave the name free
                for entry in folder.path.iterdir():
                    shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
            raise


def run_in_folder(
    config: RunConfig,
    spec: TaskSpec,
    folder: RunFolder,
    started: float,
    on_progress: Callable[[Summary], None],
    supervise: Callable[[RunConfig, Journal], Supervisor] | None = None,
) -> Summary:
    """Starts or continues the run in a locked folder."""
    journal, table = Journal(folder), choose_table(config)
    store = CheckpointStore(folder.checkpoints, config.recovery.keep_checkpoints, journal.warn)
    with ExitStack() as stack:
        interrupts = stack.enter_context(Interrupts())
        try:
            log = stack.enter_context(closing(_open_log(folder, config, spec, store, journal)))
            resumed = _starting_point(folder, config, log, store, journal)
        except OSError as error:
            raise RunError(f"cannot write to {folder.path}: {error.strerror}") from error
        engine = "lockstep" if config.lockstep else "Ray"
        journal.note(f"{config.task}: {config.robots} robots, {engine}, {table} table, in {folder.path}")
        supervisor = (supervise or _supervise)(config, journal)
        stack.callback(supervisor.layout.close)
        interrupts.reclaim()
        version = resumed.learner.bundle.version if resumed else 0
        broadcast = Broadcast(supervisor.layout, folder.version_counter, at_least=version)
        run = RunContext(config, spec, table, folder, journal, log, supervisor, broadcast, EffectMeter())
        try:
            summary = Coordinator(run, store, resumed, started, interrupts.received, on_progress).run()
        except SetfleetError as error:
            journal.record(f"failed: {error}", error)
            raise
        journal.record(f"ended: {summary['state']}")
    if summary["state"] == "interrupted":
        raise Interrupted(summary)
    return summary


def _supervise(config: RunConfig, journal: Journal) -> Supervisor:
    layout: Layout
    if config.lockstep:
        layout = Lockstep()
    else:
        from setfleet.system.ray_runtime import RayLayout

        layout = RayLayout(config)
    return Supervisor(layout, config.recovery, journal.warn)


def _check_surroundings(config: RunConfig) -> None:
    choose_table(config)
    if config.address:
        require_reachable(config.address)


def _plan_new_run(given: configs.Layer) -> tuple[RunConfig, TaskSpec]:
    config = configs.resolve(given)
    _check_surroundings(config)
    if not config.init:
        return config, _make_spec(config, None)
    source = read_bundle(config.init)
    config = configs.resolve(given, inherited={"policy": source.settings.model_dump()})
    for key, (theirs, ours) in configs.differences(source.settings, config.policy):
        raise InputError(f"policy.{key} is {ours!r}, but the weights of {config.init} have {theirs!r}")
    spec = _make_spec(config, source.spec)
    spec.require_same(source.spec, config.init or "")
    return config, spec


def _make_spec(config: RunConfig, stored: TaskSpec | None) -> TaskSpec:
    task = find_task(config.task)
    try:
        return task.make_spec(stored)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"task {config.task!r} does not run: {describe(error)}") from error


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


def _open_log(
    folder: RunFolder, config: RunConfig, spec: TaskSpec, store: CheckpointStore, journal: Journal
) -> EpisodeLog:
    write_atomically(folder.config, config.to_toml().encode())
    folder.record_packages()
    folder.stop_request.unlink(missing_ok=True)
    folder.robots_request.unlink(missing_ok=True)
    if not folder.log.exists() and not store.paths():
        write_atomically(folder.log, empty_log(spec))
    log = EpisodeLog(folder.log, spec)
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
    if log.ledger.totals.steps:
        raise FormatError(f"{folder.checkpoints} holds no checkpoint to resume from")
    if config.init:
        source = read_bundle(config.init)
        bundle = Bundle(source.spec, source.settings, source.weights, source.checksum, updates=0)
        store.save(Checkpoint(LearnerState(bundle, training={}, position=Position())))
    return None
