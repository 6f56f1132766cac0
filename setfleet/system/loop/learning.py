"""Moves data from the log through replay to the learner, and its weights to the broadcast."""

import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from setfleet.core.batches import Position
from setfleet.core.calibrating import is_due
from setfleet.core.records import Cursor
from setfleet.learner.pacing import Credit, unspent_credit
from setfleet.learner.state import LearnerReport, LearnerState
from setfleet.policy.bundle import Bundle
from setfleet.replay.service import Order, ReplayStatus
from setfleet.system.components import build_learner
from setfleet.system.loop.context import RunContext, may_compile
from setfleet.system.loop.feeding import REPLAY, Feeding
from setfleet.system.loop.fleet import count_actors
from setfleet.system.pretrained import encoder_weights

LEARNER = "learner"
# A round is the updates of one call. It is short, so that corrections take effect soon.
_ROUND_SECONDS, _MAX_ROUND = 0.15, 64
_MAX_DEBT_SECONDS = 30  # of updates, owed to robots that cannot wait


class Learning:
    def __init__(self, run: RunContext, stored_state: Callable[[], LearnerState | None]) -> None:
        self.position = Position()  # of the learner
        self.loss: float | None = None
        self.inside_share: float | None = None
        self.set_radius: float | None = None
        self.made = self.skipped = 0  # updates, since the start
        self.furthest = 0  # the most updates that the learner has ever reached
        self.trained: tuple[int, dict[int, Cursor]] = 0, {}  # a version, and each robot's newest window in it
        self.seconds = dict.fromkeys(("updating", "publishing", "waiting_for_batches", "without_credit"), 0.0)
        self._run = run
        self._stored_state = stored_state
        self._ordered = self.position  # after the batches sampled so far
        self._batches: tuple[int, Any] | None = None  # how many, and the layout's stand-in for them
        self._unpublished: Bundle | None = None
        self._unexported: list[tuple[int, float]] | None = None  # first uses, if the weights have changed
        self._idle_export_at = self._export_seconds = 0.0
        self._round = 1
        self._update_seconds: deque[float] = deque(maxlen=8)  # in each of the latest rounds
        self._cause_of_idling = "without_credit"
        run.supervisor.add(
            LEARNER, self._learner_recipe, steady=not may_compile(run, run.config.learner_compute)
        )
        self._feeding = Feeding(run)

    @property
    def replay(self) -> ReplayStatus:
        return self._feeding.status

    @property
    def backlog(self) -> int:
        return self._credit(self.position).total

    @property
    def settled(self) -> bool:
        """Whether everything in the log has been learned from."""
        return self._feeding.is_current and not self.backlog and self._unexported is None

    def has_room(self, steps: int) -> bool:
        """Whether simulated robots may go on. `steps` is how far replay may lag behind the log."""
        config = self._run.config
        lag = self._run.log.ledger.totals.steps - self.replay.steps
        return self._feeding.rebuilt and lag <= steps and self.backlog <= config.pacing.max_backlog

    def dispatch(self) -> bool:
        """Starts whichever calls are due, and returns whether there was one."""
        self._publish(self._unpublished)
        started = self._train()
        if self._run.supervisor.is_idle(REPLAY):
            started |= self._sample() or self._feeding.dispatch()
        return started

    def _train(self) -> bool:
        supervisor = self._run.supervisor
        export_owed = self._unexported is not None and time.monotonic() >= self._idle_export_at
        if self._batches is not None and supervisor.can_queue(LEARNER):
            (count, batches), self._batches = self._batches, None
        elif export_owed and supervisor.is_idle(LEARNER) and not self.backlog:
            count, batches = 0, []
        else:
            return False
        updates = range(self._ordered.updates - count + 1, self._ordered.updates + 1)
        if self._run.config.policy.scorer and any(map(is_due, updates)):
            supervisor.forget_pace(LEARNER)  # calibrating can take as long as many updates
        always_export = supervisor.layout.serial or not count
        supervisor.submit(LEARNER, "train", batches, always_export, then=partial(self._trained, count))
        return True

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
        self._batches = self._unexported = None
        run = self._run
        actors = count_actors(run.config.simulated_robots, run.config, run.supervisor.layout)
        actors += run.config.port is not None  # the gateway plans too
        encoders = None if state else encoder_weights(run.config, run.spec)
        return build_learner, run.config, run.spec, state, actors, encoders

    def _credit(self, position: Position) -> Credit:
        config, replay = self._run.config, self.replay
        if not replay.can_sample:
            return Credit(0, 0)
        if config.is_offline:
            # Endless, but in stretches, so that evaluations always fall on the same updates.
            until_evaluation = config.evaluation.every - position.updates % config.evaluation.every
            return Credit(min(_MAX_ROUND, until_evaluation), 0)
        return unspent_credit(
            config.pacing,
            position,
            replay.steps,
            replay.windows,
            replay.episodes,
            replay.hidden,
            replay.stored_windows,
        )

    def _sample(self) -> bool:
        if self._batches is not None or not self._feeding.rebuilt or not self._run.broadcast.bundle:
            return False
        if not self._run.supervisor.can_queue(LEARNER):  # drawn any sooner, they would miss new windows
            return False
        self._forgive()
        config = self._run.config
        start = self._ordered
        credit = self._credit(self._ordered)
        allowed = math.inf if config.max_updates is None else max(0, config.max_updates - start.updates)
        count = int(min(self._round, credit.total, allowed))
        if not count:
            return False
        in_episode = min(count, credit.in_episode)
        orders = [Order(config.pacing.batch_size, False)] * in_episode
        orders += [Order(config.pacing.episode_batch_size, True)] * (count - in_episode)

        def sampled(result: tuple[Position, Any]) -> None:
            if self._ordered is start:  # else the learner has restarted, from an earlier position
                self._ordered, self._batches = result[0], (count, result[1])

        self._run.supervisor.submit(REPLAY, "sample", start, orders, then=sampled, leave_payload=True)
        return True

    def _forgive(self) -> None:
        """Updates that a rewind or a restart has undone are made again, however many."""
        config = self._run.config
        if (config.realtime or config.port is not None) and self._update_seconds:
            undone = max(0, self.furthest - self._ordered.updates)
            allowed = undone + math.ceil(_MAX_DEBT_SECONDS / min(self._update_seconds))
            excess = max(0, self._credit(self._ordered).total - allowed)
            self._ordered = replace(self._ordered, forgiven=self._ordered.forgiven + excess)

    def _trained(self, count: int, report: LearnerReport) -> None:
        self.position = report.position
        started = time.monotonic()
        if count > report.skipped:
            self.loss = report.loss
            self.inside_share = report.inside_share
            self.set_radius = report.set_radius
            self.made += count - report.skipped
            self._unexported = (self._unexported or []) + report.first_uses
        self._publish(report.bundle)
        if report.bundle and (published := self._run.broadcast.bundle):
            self._run.effects.trained(published.version, self._unexported or [])
            self._unexported, self.trained = None, (published.version, report.position.seen)
        self.furthest = max(self.furthest, self.position.updates)
        if report.bundle:
            self._export_seconds = report.export_seconds + time.monotonic() - started
        # A learner that has been idle for as long as an export takes can spare the time for one.
        self._idle_export_at = started + self._export_seconds
        if report.skipped:
            self.skipped += report.skipped
            self._run.journal.warn(f"skipped {report.skipped} updates whose loss was not finite")
        if report.loss is not None:
            self._update_seconds.append(report.update_seconds / count)
            self._round = min(_MAX_ROUND, math.ceil(_ROUND_SECONDS / self._update_seconds[-1]))
        self._account(report)

    def _account(self, report: LearnerReport) -> None:
        """The pause before a call is put down to how things stood at the end of the call before."""
        self.seconds[self._cause_of_idling] += report.idle_seconds
        self.seconds["updating"] += report.update_seconds
        self.seconds["publishing"] += report.export_seconds
        self._cause_of_idling = "waiting_for_batches" if self.backlog else "without_credit"
