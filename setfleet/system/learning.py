"""Moves data from the log through replay to the learner, and its weights to the broadcast."""

import math
from collections.abc import Callable
from typing import Any

from setfleet.core.batches import Position
from setfleet.learner.pacing import Credit, unspent_credit
from setfleet.learner.state import LearnerReport, LearnerState
from setfleet.policy.bundle import Bundle
from setfleet.replay.service import Order, ReplayStatus
from setfleet.system.components import build_learner, build_replay
from setfleet.system.context import RunContext

REPLAY, LEARNER = "replay", "learner"
READ_BYTES = 2**20  # of the log per call, so that a rebuild is many short calls
# A round is the updates between two publications. It is short, so that corrections take effect soon,
# but long enough that exporting the weights takes at most this share of it.
_ROUND_SECONDS, _EXPORT_SHARE, _MAX_ROUND = 0.1, 0.05, 64


class Learning:
    def __init__(self, run: RunContext, stored_state: Callable[[], LearnerState | None]) -> None:
        self.replay = ReplayStatus()
        self.position = Position()  # of the learner
        self.loss: float | None = None
        self.inside_share: float | None = None
        self.skipped = 0
        self._run = run
        self._stored_state = stored_state
        self._ordered = self.position  # after the batches sampled so far
        self._batches: Any = None  # sampled ahead, while the learner is busy
        self._unpublished: Bundle | None = None
        self._round = 1
        self._offset = 0  # in the log, of replay
        self._rebuilt = False
        run.supervisor.add(LEARNER, self._learner_recipe)
        run.supervisor.add(REPLAY, self._replay_recipe)

    @property
    def backlog(self) -> int:
        return self._credit(self.position).total

    @property
    def settled(self) -> bool:
        """Whether everything in the log has been learned from."""
        return self._offset == self._run.log.length and not self.backlog

    def has_room(self, steps: int) -> bool:
        """Whether simulated robots may go on. `steps` is how far replay may lag behind the log."""
        config = self._run.config
        lag = self._run.log.ledger.totals.steps - self.replay.steps
        return self._rebuilt and lag <= steps and self.backlog <= config.pacing.max_backlog

    def dispatch(self) -> bool:
        """Starts whichever calls are due, and returns whether there was one."""
        self._publish(self._unpublished)
        supervisor, started = self._run.supervisor, False
        if self._batches is not None and supervisor.is_idle(LEARNER):
            batches, self._batches = self._batches, None
            supervisor.submit(LEARNER, "train", batches, then=self._trained)
            started = True
        return (supervisor.is_idle(REPLAY) and (self._sample() or self._feed())) or started

    def _publish(self, bundle: Bundle | None) -> None:
        """If the disk is full, keeps the bundle for the next try."""
        if bundle:
            journal, broadcast = self._run.journal, self._run.broadcast
            published = journal.attempt(
                "the version counter", lambda: broadcast.publish(broadcast.stamp(bundle))
            )
            self._unpublished = None if published else bundle

    def _learner_recipe(self) -> tuple[Any, ...]:
        state = self._stored_state()
        self.position = self._ordered = state.position if state else Position()
        self._batches = None
        return build_learner, self._run.config, self._run.spec, state

    def _replay_recipe(self) -> tuple[Any, ...]:
        self.replay, self._offset, self._rebuilt = ReplayStatus(), 0, False
        return build_replay, self._run.config, self._run.spec, self._run.table

    def _credit(self, position: Position) -> Credit:
        replay = self.replay
        return unspent_credit(
            self._run.config.pacing, position, replay.steps, replay.windows, replay.episodes
        )

    def _feed(self) -> bool:
        log = self._run.log
        if self._offset == log.length:
            return False
        payloads, offset = log.read(self._offset, READ_BYTES)
        reached_end = offset == log.length

        def fed(status: ReplayStatus) -> None:
            self.replay, self._offset = status, offset
            self._rebuilt |= reached_end

        self._run.supervisor.submit(REPLAY, "add", payloads, then=fed)
        return True

    def _sample(self) -> bool:
        if self._batches is not None or not self._rebuilt or not self._run.broadcast.bundle:
            return False
        config, start, credit = self._run.config, self._ordered, self._credit(self._ordered)
        allowed = math.inf if config.max_updates is None else max(0, config.max_updates - start.updates)
        count = int(min(self._round, credit.total, allowed))
        if not count:
            return False
        in_episode = min(count, credit.in_episode)
        orders = [Order(config.pacing.batch_size, False)] * in_episode
        orders += [Order(config.pacing.episode_batch_size, True)] * (count - in_episode)

        def sampled(result: tuple[Position, Any]) -> None:
            if self._ordered is start:  # else the learner has restarted, from an earlier position
                self._ordered, self._batches = result

        self._run.supervisor.submit(REPLAY, "sample", start, orders, then=sampled, leave_payload=True)
        return True

    def _trained(self, report: LearnerReport) -> None:
        self.position = report.position
        self.loss, self.inside_share = report.loss, report.inside_share
        self._publish(report.bundle)
        if bundle := self._run.broadcast.bundle:
            self._run.effects.trained(bundle.version, report.first_uses)
        if report.skipped:
            self.skipped += report.skipped
            self._run.journal.warn(f"skipped {report.skipped} updates whose loss was not finite")
        seconds = max(_ROUND_SECONDS, report.export_seconds / _EXPORT_SHARE)
        self._round = min(_MAX_ROUND, math.ceil(seconds / max(report.update_seconds, 1e-6)))
