"""The loop of a run. It is the same under Ray and in lockstep; only the layout differs."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from setfleet.core.errors import FormatError, RunError
from setfleet.core.files import read_json, write_atomically
from setfleet.learner.state import LearnerState
from setfleet.system.loop.context import RunContext
from setfleet.system.loop.evaluation import Evaluation
from setfleet.system.loop.fleet import TICKS_PER_CALL, Fleet
from setfleet.system.loop.learning import LEARNER, Learning
from setfleet.system.loop.limits import NO_CORRECTIONS, data_limit
from setfleet.system.loop.real_fleet import RealFleet
from setfleet.system.loop.saving import Saving
from setfleet.system.loop.summary import Summariser
from setfleet.system.loop.undoing import Undoing
from setfleet.system.loop.watching import Watching
from setfleet.system.storage.checkpoints import Checkpoint, CheckpointStore
from setfleet.system.storage.run_folder import Summary

_LOOK_SECONDS = 0.05  # between looks at deadlines and Ctrl-C when nothing else happens
_SUMMARY_SECONDS = 0.5
_GRACE_SECONDS = 3.0  # for saving after Ctrl-C
_EVALUATED_AT_THE_END = (
    "max_episodes",
    "max_teacher_steps",
    "max_operator_steps",
    "max_updates",
    NO_CORRECTIONS,
)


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
        self._started = started - (resumed.seconds if resumed else 0.0)
        self._interrupted = interrupted
        self._on_progress = on_progress
        self._state = "running"
        self._stop_requested = False
        self._give_up_at: float | None = None
        self._next_summary = 0.0
        bookmarks = resumed.bookmarks if resumed else {}
        self._undoing = Undoing(run, store)
        self._learning = Learning(run, self._undoing.learner_state)
        self._learning.furthest = resumed.learner.position.updates if resumed else 0
        self._fleet = Fleet(run, bookmarks)
        self._real = None if run.config.port is None else RealFleet(run, self._learning, self._fleet)
        evaluated = min(resumed.evaluated_updates if resumed else 0, self._learning.position.updates)
        self._evaluation = Evaluation(run, evaluated, self._effort)
        self._saving = Saving(run, store, self._checkpoint, bookmarks)
        self._summariser = Summariser(
            run, self._learning, self._fleet, self._evaluation, self._saving, self._real
        )
        self._watching = Watching(run, self._fleet, self._real, self._seconds())
        self._progress_at_start = (resumed.learner.position.updates, run.log.length) if resumed else None

    def run(self) -> Summary:
        try:
            reason = None
            while not reason:  # again if the learner restarts while saving, and falls back behind the limit
                self._state = "running"
                while not self._reason_to_stop():
                    self._dispatch()
                    self._collect()
                self._state = "stopping"
                self._save_last()
                reason = self._reason_to_stop()
            self._finish(reason)
            if self._real:
                self._real.wind_down(self._collect)
            self._state = "interrupted" if self._interrupted() else reason
        except Exception:
            self._state = "failed"
            raise
        finally:
            if self._real:
                self._real.close()
            summary = self._summariser.write(self._state, self._effort(), durable=True)
            self._watching.close(summary)
        return summary

    def _dispatch(self) -> None:
        """In order of priority. Lockstep starts only the first that is due.

        So its robots move only when all credit is spent, and timing cannot change what they do.
        """
        stages = [self._save, self._learning.dispatch, self._evaluate, self._act]
        if self._run.config.is_offline:  # its credit is endless, so an evaluation would never get a turn
            stages = [self._save, self._evaluate, self._learning.dispatch]
        for stage in stages:
            if stage() and self._run.supervisor.layout.serial:
                return

    def _save(self) -> bool:
        return self._saving.dispatch(self._learning.position.updates)

    def _act(self) -> bool:
        in_flight = 2 * TICKS_PER_CALL * (self._fleet.robots + (self._real.connected if self._real else 0))
        should_wait = self._evaluation.confirming or not self._learning.has_room(in_flight)
        if self._data_limit() or (should_wait and not self._run.config.realtime):
            return False
        return self._fleet.dispatch()

    def _evaluate(self) -> bool:
        """Actors help while their robots wait, unless that would take a second copy of large weights."""
        config = self._run.config
        may_help = not (config.realtime or config.policy.is_large or self._run.supervisor.layout.serial)
        return self._evaluation.dispatch(self._fleet.actors if may_help else [])

    def _collect(self) -> None:
        self._run.supervisor.collect(_LOOK_SECONDS)
        if self._state == "running" and self._undoing.follow():
            self._saving.save_next(publish=True)
            self._evaluation.begin_again(self._learning.position.updates)
        if self._real:  # here, since real robots go on whatever the run is waiting for
            self._real.dispatch(wants_steps=not self._data_limit())
        if time.monotonic() >= self._next_summary:
            self._next_summary = time.monotonic() + _SUMMARY_SECONDS
            self._take_requests()
            summary = self._summariser.write(self._state, self._effort(), durable=False)
            self._watching.show(summary)
            self._on_progress(summary)

    def _reason_to_stop(self) -> str | None:
        config = self._run.config
        if self._interrupted():
            return "interrupted"
        if not self._run.broadcast.bundle:
            return None
        if self._stop_requested:
            return "stopped"
        if self._evaluation.passed:
            return "stop_at_success"
        if config.max_seconds and self._seconds() >= config.max_seconds:
            return "max_seconds"
        if config.max_updates is not None and self._learning.position.updates >= config.max_updates:
            return "max_updates"
        return self._data_limit() if self._learning.settled else None

    def _data_limit(self) -> str | None:
        return data_limit(
            self._run.config, self._run.log.ledger.totals, self._learning.replay, self._fleet.operators.steps
        )

    def _wait_until(self, done: Callable[[], bool]) -> bool:
        """Outlasts restarts and a full disk, unless the user has pressed Ctrl-C."""
        while not done():
            if self._interrupted():
                self._give_up_at = self._give_up_at or time.monotonic() + _GRACE_SECONDS
                if time.monotonic() > self._give_up_at:
                    return False
            self._collect()
        return True

    def _save_last(self) -> None:
        """Lets the calls in flight end, so that their steps are logged, and writes a last checkpoint."""
        run, supervisor, saving, actors = self._run, self._run.supervisor, self._saving, self._fleet.actors
        if not run.broadcast.bundle:
            return

        def at_rest() -> bool:
            moving = any(supervisor.is_up(name) and not supervisor.is_idle(name) for name in actors)
            return not moving and self._fleet.flush()

        def saved() -> bool:
            return supervisor.is_idle(LEARNER) and not self._save() and saving.is_current

        self._wait_until(at_rest)
        if supervisor.layout.serial:
            for name in filter(supervisor.is_idle, actors):
                supervisor.submit(name, "save", then=saving.bookmarks.update)
            self._wait_until(at_rest)
        self._wait_until(lambda: supervisor.is_idle(LEARNER))
        saving.save_next()
        if not self._wait_until(saved):
            run.journal.warn(
                f"no time for a last checkpoint; the one of update {saving.saved_updates} stands"
            )

    def _finish(self, reason: str) -> None:
        run, passed = self._run, self._evaluation.passed
        policy = self._evaluation.calibrated(passed) if passed else run.broadcast.bundle
        if policy and not self._wait_until(lambda: self._saving.write_policy(policy)):
            raise RunError(f"{run.folder.policy} could not be written, and holds older weights")
        if reason == NO_CORRECTIONS:
            run.journal.warn("the teacher hardly ever takes over, so there is nothing to learn from")
        progress = self._learning.position.updates, run.log.length
        if reason.startswith("max_") and progress == self._progress_at_start:
            run.journal.warn(f"the run was already at its limit; raise --{reason.replace('_', '-')} to go on")
        elif reason in _EVALUATED_AT_THE_END:
            self._evaluation.begin_final()
            while self._evaluation.busy and not (self._interrupted() or self._stop_requested):
                self._evaluate()
                self._collect()
            if (trial := self._evaluation.latest) and trial.final:
                self._saving.write_policy(self._evaluation.calibrated(trial))

    def _take_requests(self) -> None:
        run = self._run
        self._stop_requested |= run.folder.stop_request.exists()
        with suppress(FormatError):
            robots = read_json(run.folder.robots_request, default=self._fleet.robots)
            if robots != self._fleet.robots:
                run.journal.note(f"robots: from {self._fleet.robots} to {robots}")
                self._fleet.resize(robots)
                text = run.config.model_copy(update={"robots": robots}).to_toml()
                run.journal.attempt("the config", lambda: write_atomically(run.folder.config, text.encode()))

    def _checkpoint(self, learner: LearnerState) -> Checkpoint:
        checkpoint = Checkpoint(learner, self._seconds(), self._evaluation.evaluated_updates)
        return replace(checkpoint, log_steps=self._run.log.ledger.totals.steps, rewound=self._undoing.rewound)

    def _seconds(self) -> float:
        return round(time.monotonic() - self._started, 2)

    def _effort(self) -> dict[str, float]:
        totals = self._run.log.ledger.totals
        steps = {
            "env_steps": totals.steps,
            "teacher_steps": totals.teacher_steps,
            "watched_steps": totals.watched_steps,
        }
        return {
            "seconds": self._seconds(),
            "episodes": totals.episodes,
            **steps,
            "operator_steps": self._fleet.operators.steps,
        }
