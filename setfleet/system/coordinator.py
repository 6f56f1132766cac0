"""The loop of a run. It is the same under Ray and in lockstep; only the layout differs."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from setfleet.core.errors import FormatError, SetfleetError
from setfleet.learner.state import LearnerState
from setfleet.system.checkpoints import Checkpoint, CheckpointStore
from setfleet.system.context import RunContext
from setfleet.system.evaluation import Evaluation
from setfleet.system.fleet import TICKS_PER_CALL, Fleet
from setfleet.system.learning import LEARNER, Learning
from setfleet.system.run_folder import read_json, write_atomically, write_json
from setfleet.system.saving import Saving

Summary = dict[str, Any]
_LOOK_SECONDS = 0.05  # between looks at deadlines and Ctrl-C when nothing else happens
_SUMMARY_SECONDS = 0.5
_GRACE_SECONDS = 2.5  # for calls in flight after Ctrl-C
_EVALUATED_AT_THE_END = ("max_episodes", "max_teacher_steps", "max_updates")


class Coordinator:
    def __init__(
        self,
        run: RunContext,
        store: CheckpointStore,
        resumed: Checkpoint | None,
        started: float,
        interrupted: Callable[[], bool],
        on_progress: Callable[[Summary], None],
    ) -> None:
        self._run = run
        self._store = store
        self._started = started - (resumed.seconds if resumed else 0.0)
        self._interrupted = interrupted
        self._on_progress = on_progress
        self._state = "running"
        self._next_summary = 0.0
        self._most_windows = 0
        self._learning = Learning(run, self._stored_state)
        bookmarks = resumed.bookmarks if resumed else {}
        self._fleet = Fleet(run, bookmarks)
        self._evaluation = Evaluation(run, resumed.evaluated_updates if resumed else 0, self._effort)
        self._saving = Saving(run, store, self._checkpoint, bookmarks)

    def run(self) -> Summary:
        try:
            while not (reason := self._reason_to_stop()):
                self._dispatch()
                self._collect()
            self._state = "stopping"
            self._save_last(patient=reason != "interrupted")
            if reason in _EVALUATED_AT_THE_END:
                self._evaluate_last()
            if passed := self._evaluation.passed:
                self._saving.write_policy(passed.bundle)
            self._state = "interrupted" if self._interrupted() else reason
        except SetfleetError:
            self._state = "failed"
            raise
        finally:
            summary = self._publish_summary(durable=True)
        return summary

    def _dispatch(self) -> None:
        """In order of priority. Lockstep starts only the first that is due.

        So its robots move only when all credit is spent, and timing cannot change what they do.
        """
        for stage in (self._save, self._learning.dispatch, self._evaluation.dispatch, self._act):
            if stage() and self._run.supervisor.layout.serial:
                return

    def _save(self) -> bool:
        return self._saving.dispatch(self._learning.position.updates)

    def _act(self) -> bool:
        in_flight = 2 * TICKS_PER_CALL * self._fleet.robots
        if self._data_limit() or self._evaluation.confirming or not self._learning.has_room(in_flight):
            return False
        return self._fleet.dispatch()

    def _collect(self) -> None:
        self._run.supervisor.collect(_LOOK_SECONDS)
        if time.monotonic() >= self._next_summary:
            self._next_summary = time.monotonic() + _SUMMARY_SECONDS
            self._take_requests()
            self._publish_summary(durable=False)

    def _reason_to_stop(self) -> str | None:
        config = self._run.config
        if self._interrupted():
            return "interrupted"
        if self._state == "stopped":
            return "stopped"
        if self._evaluation.passed:
            return "stop_at_success"
        if config.max_seconds and self._seconds() >= config.max_seconds:
            return "max_seconds"
        if not self._run.broadcast.bundle:
            return None
        if config.max_updates is not None and self._learning.position.updates >= config.max_updates:
            return "max_updates"
        return self._data_limit() if self._learning.settled else None

    def _data_limit(self) -> str | None:
        config, totals = self._run.config, self._run.log.ledger.totals
        if config.max_episodes and totals.episodes >= config.max_episodes:
            return "max_episodes"
        if config.max_teacher_steps and totals.teacher_steps >= config.max_teacher_steps:
            return "max_teacher_steps"
        return None

    def _save_last(self, patient: bool) -> None:
        """Lets the calls in flight end, so that their steps are logged, and writes a last checkpoint."""
        supervisor, give_up = self._run.supervisor, time.monotonic() + _GRACE_SECONDS
        workers = [LEARNER, *self._fleet.actors]

        def wait() -> bool:
            while any(supervisor.is_up(name) and not supervisor.is_idle(name) for name in workers):
                if (not patient or self._interrupted()) and time.monotonic() > give_up:
                    break
                self._collect()
            return supervisor.is_idle(LEARNER)

        wait()
        if not self._fleet.flush():
            self._run.journal.warn("the last few steps were never acknowledged, and are not in the log")
        if supervisor.layout.serial:
            for name in filter(supervisor.is_idle, self._fleet.actors):
                supervisor.submit(name, "save", then=self._saving.bookmarks.update)
        if wait() and self._saving.request():
            give_up += _GRACE_SECONDS / 2
            wait()
        if self._saving.saved_updates not in (None, self._learning.position.updates):
            self._run.journal.warn(f"the last checkpoint is from update {self._saving.saved_updates}")

    def _evaluate_last(self) -> None:
        self._evaluation.begin_final()
        while self._evaluation.busy and not self._interrupted():
            self._evaluation.dispatch()
            self._collect()

    def _take_requests(self) -> None:
        run = self._run
        if run.folder.stop_request.exists() and self._state == "running":
            self._state = "stopped"
        with suppress(FormatError):
            robots = read_json(run.folder.robots_request, default=self._fleet.robots)
            if robots != self._fleet.robots:
                run.journal.note(f"robots: from {self._fleet.robots} to {robots}")
                self._fleet.resize(robots)
                text = run.config.model_copy(update={"robots": robots}).to_toml()
                run.journal.attempt("the config", lambda: write_atomically(run.folder.config, text.encode()))

    def _stored_state(self) -> LearnerState | None:
        checkpoint = self._store.newest()
        if not checkpoint and self._run.broadcast.bundle:
            raise FormatError(f"the learner cannot restart: {self._run.folder.checkpoints} is empty")
        return checkpoint.learner if checkpoint else None

    def _checkpoint(self, learner: LearnerState) -> Checkpoint:
        return Checkpoint(learner, self._seconds(), self._evaluation.evaluated_updates)

    def _seconds(self) -> float:
        return round(time.monotonic() - self._started, 2)

    def _effort(self) -> dict[str, float]:
        totals = self._run.log.ledger.totals
        steps = {"env_steps": totals.steps, "teacher_steps": totals.teacher_steps}
        return {"seconds": self._seconds(), "episodes": totals.episodes, **steps}

    def _publish_summary(self, durable: bool) -> Summary:
        run, learning, trial = self._run, self._learning, self._evaluation.latest
        bundle = self._evaluation.passed.bundle if self._evaluation.passed else run.broadcast.bundle
        self._most_windows = max(self._most_windows, learning.replay.windows)  # a rebuild counts up anew
        summary = {
            "run": str(run.folder.path),
            "task": run.config.task,
            "state": self._state,
            "engine": run.supervisor.layout.name,
            "replay": run.table,
            "robots": self._fleet.robots,
            **self._effort(),
            "aborted_episodes": run.log.ledger.totals.aborted_episodes,
            "takeover_share": self._fleet.takeover_share,
            "windows": self._most_windows,
            "updates": learning.position.updates,
            "skipped_updates": learning.skipped,
            "checkpoint_updates": self._saving.saved_updates,
            "backlog": learning.backlog,
            "loss": learning.loss,
            "inside_share": learning.inside_share,
            "weight_version": bundle.version if bundle else 0,
            "weight_updates": bundle.updates if bundle else 0,
            "weight_age": round(time.monotonic() - run.broadcast.published_at, 2) if bundle else None,
            "success": trial.success if trial else None,
            "interval": list(trial.interval) if trial else None,
            "evaluated_episodes": len(trial.outcomes) if trial else 0,
            "evaluated_version": trial.bundle.version if trial else None,
            "correction_to_effect_p95": run.effects.p95(),
            "logged": {str(robot): list(cursor) for robot, cursor in run.log.ledger.cursors.items()},
            "cannot_write": sorted(run.journal.failing),
            "workers": run.supervisor.describe(),
        }
        run.journal.attempt("the summary", lambda: write_json(run.folder.summary, summary, durable))
        self._on_progress(summary)
        return summary
