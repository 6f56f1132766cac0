"""`setfleet.sweep`: carries out the runs of a study, some at a time, and records what became of each."""

import shutil
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from setfleet.core.errors import InputError, RunError, describe
from setfleet.core.files import PathLike, write_atomically, writing
from setfleet.system.processes.cluster import require_reachable
from setfleet.system.processes.interrupts import Interrupted, Interrupts
from setfleet.system.storage.journal import logger
from setfleet.system.studies.cost import estimate_cost
from setfleet.system.studies.folder import Manifest, Outcome, Record, StudyFolder
from setfleet.system.studies.job import Files, Job, budgets, carry_out, carry_out_remotely
from setfleet.system.studies.plan import PlannedRun, finished_runs, plan_study, protocol_of
from setfleet.system.studies.study import read_study

if TYPE_CHECKING:
    from setfleet.system.processes.ray_runtime import RayPool

MAX_JOBS = 1024
_LOOK_SECONDS = 0.2  # between looks at Ctrl-C
_NOT_STARTED = Outcome(state="unfinished", cause="not started")


def sweep(
    study: PathLike,
    out: PathLike | None = None,
    *,
    jobs: int | None = None,
    address: str | None = None,
    resume: bool = False,
    dry_run: bool = False,
) -> dict[str, Any]:
    """Trains and evaluates every run of a study file, and returns how each stands.

    A run that fails is recorded, and the others go on. `dry_run` leaves `out` alone and adds a `cost`.
    Ctrl-C ends the runs in progress and then raises `KeyboardInterrupt`.
    """
    if jobs is not None and not 1 <= jobs <= MAX_JOBS:
        raise InputError(f"jobs must be from 1 to {MAX_JOBS}")
    described = read_study(study)
    name = Path(study).stem
    runs = plan_study(described)
    folder = StudyFolder(out or Path("runs", name))
    folder.require_usable(resume or dry_run)
    if dry_run:
        finished = finished_runs(runs, folder) if resume else {}
        return _summary(folder, runs, finished) | {"cost": estimate_cost(runs, finished, jobs)}
    if address:
        require_reachable(address)
    with folder.locked(), Interrupts() as interrupts:
        folder.require_usable(resume)  # another process may have been quicker
        finished = finished_runs(runs, folder)
        queue = _Queue(runs, finished, folder, described.keep_snapshots)
        manifest = Manifest(name=name, protocol=protocol_of(described), runs=[run.entry for run in runs])
        if len(finished) == len(runs):
            folder.write_manifest(manifest)
        else:
            with closing(
                _open_pool(address, [name for run in runs for name in run.config.references])
            ) as pool:
                interrupts.reclaim()
                folder.write_manifest(manifest)
                threads = max(run.config.threads or 1 for run in runs)
                queue.work(pool, jobs or max(1, pool.cores // threads), interrupts)
    summary = _summary(folder, runs, queue.outcomes) | {"skipped": len(finished)}
    if interrupts.received():
        raise Interrupted({**summary, "run": summary["out"]})
    return summary


def _open_pool(address: str | None, references: list[str]) -> "RayPool":
    from setfleet.system.processes.ray_runtime import RayPool

    return RayPool(address, references)


class _Queue:
    """Starts each run once a job is free and the run that it comes after has ended."""

    def __init__(
        self, runs: list[PlannedRun], finished: dict[str, Outcome], folder: StudyFolder, keep_snapshots: bool
    ) -> None:
        self.outcomes = dict(finished)
        self._waiting = [run for run in runs if run.entry.name not in finished]
        self._active: dict[Future[tuple[Outcome, Files]], PlannedRun] = {}
        self._total = len(runs)
        self._folder = folder
        self._keep_snapshots = keep_snapshots

    def work(self, pool: "RayPool", jobs: int, interrupts: Interrupts) -> None:
        logger.info(
            f"{len(self._waiting)} of {self._total} runs to do, {jobs} at a time, in {self._folder.path}"
        )
        with writing(self._folder.path, RunError):
            while (self._waiting or self._active) and not interrupts.received():
                ready = [
                    run for run in self._waiting if not run.entry.after or run.entry.after in self.outcomes
                ]
                for run in ready[: jobs - len(self._active)]:
                    self._waiting.remove(run)
                    self._start(run, pool)
                for future in wait(self._active, _LOOK_SECONDS, FIRST_COMPLETED).done:
                    self._collect(self._active.pop(future), future)
        for run in self._active.values():
            self._end(run, Outcome(state="unfinished", cause="interrupted"))

    def _start(self, run: PlannedRun, pool: "RayPool") -> None:
        """From the beginning, even if it had begun: a run that resumes after a crash is not repeatable."""
        name, after = run.entry.name, run.entry.after
        out = self._folder.run(name).path
        init = self._folder.run(after).policy if after else None
        if after and self.outcomes[after].state != "finished":
            return self._end(run, Outcome(state="unfinished", cause=f"it comes after {after}, which failed"))
        if init and not init.exists():
            return self._end(run, Outcome(state="failed", cause=f"{init}, which it starts from, is missing"))
        self._folder.write_record(name, Record(recipe=run.recipe, outcome=Outcome(state="running")))
        if out.exists():
            shutil.rmtree(out)
        job = Job(run.recipe.settings, run.recipe.protocol, self._keep_snapshots, Path.cwd())
        cores = run.config.threads or 1
        if pool.shares_disk:
            job = replace(job, settings={**job.settings, "init": str(init)}) if init else job
            future = pool.submit(cores, carry_out, job, out.absolute())
        else:
            future = pool.submit(cores, carry_out_remotely, job, init.read_bytes() if init else None)
        self._active[future] = run
        return None

    def _collect(self, run: PlannedRun, future: Future[tuple[Outcome, Files]]) -> None:
        if error := future.exception():
            outcome = Outcome(state="failed", cause=describe(error))
            files = Files()
        else:
            outcome, files = future.result()
        for name, content in files.items():
            path = self._folder.run(run.entry.name).path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content)
        self._end(run, outcome)

    def _end(self, run: PlannedRun, outcome: Outcome) -> None:
        self._folder.write_record(run.entry.name, Record(recipe=run.recipe, outcome=outcome))
        self.outcomes[run.entry.name] = outcome
        heading = f"[{len(self.outcomes)}/{self._total}] {run.entry.label}"
        if outcome.state == "finished":
            logger.info(f"{heading}: success {outcome.points[-1].success:.2f}, {outcome.seconds:.0f} s")
        else:
            logger.warning(f"{heading}: {outcome.state}: {outcome.cause}")


def _summary(folder: StudyFolder, runs: list[PlannedRun], outcomes: dict[str, Outcome]) -> dict[str, Any]:
    def listed(run: PlannedRun) -> dict[str, Any]:
        entry = run.entry
        outcome = outcomes.get(run.entry.name, _NOT_STARTED)
        return {
            **entry.place.model_dump(),
            "seed": entry.seed,
            "label": entry.label,
            "folder": str(folder.run(entry.name).path),
            "after": entry.after and str(folder.run(entry.after).path),
            "budgets": budgets(run.recipe.settings),
            "state": outcome.state,
            "cause": outcome.cause,
            "success": outcome.points[-1].success if outcome.state == "finished" else None,
        }

    entries = list(map(listed, runs))
    counts = Counter(entry["state"] for entry in entries)
    totals = {state: counts[state] for state in ("finished", "failed", "unfinished")}
    return {"out": str(folder.path), **totals, "runs": entries}
