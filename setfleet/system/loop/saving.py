"""Decides when to checkpoint, collects the state from the workers, and writes it."""

import time
from collections.abc import Callable
from dataclasses import replace

from setfleet.actors.messages import Bookmark
from setfleet.core.files import write_atomically
from setfleet.learner.state import LearnerState
from setfleet.policy.bundle import Bundle
from setfleet.system.loop.context import RunContext
from setfleet.system.loop.learning import LEARNER
from setfleet.system.storage.checkpoints import Checkpoint, CheckpointStore

_SAVING_SHARE = 0.05  # of the run's time at most, however large the model
_RETRY_SECONDS = 1.0


class Saving:
    def __init__(
        self,
        run: RunContext,
        store: CheckpointStore,
        complete: Callable[[LearnerState], Checkpoint],
        bookmarks: dict[int, Bookmark],
    ) -> None:
        """`complete` adds the run's own state to the learner's."""
        self.saved_updates: int | None = None
        self.is_current = False
        self.bookmarks = dict(bookmarks)  # each is void once its robot's log has moved on
        self._run = run
        self._store = store
        self._complete = complete
        self._due, self._must_publish = 0.0, False

    def dispatch(self, updates: int) -> bool:
        """Saves if it is time and anything has changed."""
        self.is_current &= updates == self.saved_updates
        started = time.monotonic()
        supervisor = self._run.supervisor
        if self.is_current or started < self._due:
            return False
        if not supervisor.can_queue(LEARNER) or supervisor.has_call(LEARNER, "save"):
            return False
        supervisor.submit(LEARNER, "save", then=lambda state: self._received(state, started))
        return True

    def save_next(self, publish: bool = False) -> None:
        """With `publish`, its weights go to the robots even if they have had fewer updates than theirs."""
        self._must_publish |= publish
        self.is_current, self._due = False, 0.0

    def write_policy(self, bundle: Bundle) -> bool:
        path = self._run.folder.policy
        return self._run.journal.attempt("the policy", lambda: write_atomically(path, bundle.encode()))

    def _received(self, state: LearnerState, started: float) -> None:
        def write() -> None:
            bundle = self._run.broadcast.stamp(state.bundle)
            checkpoint = self._complete(replace(state, bundle=bundle))
            self._store.save(replace(checkpoint, bookmarks=self.bookmarks))
            self.write_policy(bundle)
            # Robots start only from weights that are on disk, and a run ends with the ones that it saved.
            published = self._run.broadcast.bundle
            if not published or bundle.updates > published.updates or self._must_publish:
                self._run.broadcast.publish(bundle)
                self._must_publish = False

        self._due = time.monotonic() + _RETRY_SECONDS
        if self._run.journal.attempt("a checkpoint", write):
            self.saved_updates, self.is_current = state.position.updates, True
            now = time.monotonic()
            self._due = now + max(
                self._run.config.recovery.checkpoint_seconds, (now - started) / _SAVING_SHARE
            )
