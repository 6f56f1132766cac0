"""Steps several robots with their teachers, plans for them in one batch, and reports their steps."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from setfleet.actors.episode import Episode, discard, plan_together
from setfleet.actors.messages import ActorReport, Bookmark, Problem, Standing
from setfleet.core.arrays import Rows
from setfleet.core.errors import FormatError, RunError, describe
from setfleet.core.outbox import Outbox
from setfleet.core.protocols import Robot, Teacher
from setfleet.core.records import Cursor, Mode, Outcome, Plan, Segment, step_dtype
from setfleet.core.seeds import Stream, derive_seed
from setfleet.core.ticker import Ticker
from setfleet.policy.bundle import Bundle
from setfleet.policy.planner import Planner
from setfleet.settings import Compute, TeacherSettings

MAX_ABORTS_IN_A_ROW = 10
MakePair = Callable[[], tuple[Robot, Teacher]]


class _Station:
    """One robot with its teacher, its episode in progress and its unacknowledged steps."""

    def __init__(self, number: int, pair: tuple[Robot, Teacher], first_episode: int) -> None:
        self.number = number
        self.robot, self.teacher = pair
        self.outbox = Outbox()
        self.cursor = Cursor(first_episode, 0)  # where the next segment starts
        self.episode: Episode | None = None
        self.steps: list[Rows] = []  # of the whole episode
        self.aborts_in_a_row = 0

    def standing(self) -> Standing:
        if not (episode := self.episode):
            return Standing()
        return Standing(episode.alarm.risk, episode.alarm.reason, episode.takeover.mode is Mode.TAKEOVER)

    def post(self, outcome: Outcome, dtype: np.dtype[Any]) -> None:
        """Moves the steps since the last segment to the outbox."""
        unsent = b"".join(step.tobytes() for step in self.steps[self.cursor.step :])
        segment = Segment(self.number, *self.cursor, np.frombuffer(unsent, dtype), outcome, self.teacher.name)
        self.outbox.put(segment)
        self.cursor = segment.end
        if outcome is not Outcome.RUNNING:
            self.episode, self.steps = None, []


class Actor:
    def __init__(
        self,
        make_pair: MakePair,
        seed: int,
        teaching: TeacherSettings,
        compute: Compute = Compute(),
        ticker: Ticker | None = None,
    ) -> None:
        """Without a `ticker`, robots step as fast as they can."""
        self._compute, self._ticker = compute, ticker
        self._make_pair = make_pair
        self._spare = [make_pair()]  # loads the simulator now, while the learner is still starting
        self._seed = seed
        self._teaching = teaching
        self._stations: dict[int, _Station] = {}
        self._bookmarks: dict[int, Bookmark] = {}
        self._planner: Planner | None = None
        self._first_plans: dict[int, float] = {}
        self._problems: list[Problem] = []

    def run(
        self, logged: dict[int, Cursor], bundle: Bundle, ticks: int, attended: set[int] | None = None
    ) -> ActorReport:
        """Steps every robot up to `ticks` times, stopping early when an episode ends.

        `logged` names this actor's robots, each with how far the log has come. That acknowledges steps,
        and tells a new robot which episode is next. New weights apply from each robot's next chunk.
        Only `attended` robots have a teacher; by default all.
        """
        planner = self._take_weights(bundle)
        self._stations = {n: self._stations.get(n) or self._open(n, at, planner) for n, at in logged.items()}
        stations = list(self._stations.values())
        for station in stations:
            station.outbox.acknowledge(logged[station.number])
            if not station.episode:
                self._guarded(station, lambda station: self._begin(station, planner))
            if station.episode:
                station.episode.attended = attended is None or station.number in attended
        stepped = 0
        while stepped < ticks:
            stepped += 1
            if self._ticker:
                self._ticker.wait()
            running = [station for station in stations if station.episode]
            self._plan(planner, running)
            for station in running:
                self._guarded(station, self._tick)
            if not all(station.episode for station in stations):
                break
        for station in stations:
            if station.episode:
                station.post(Outcome.RUNNING, self._dtype)
        standings = {station.number: station.standing() for station in stations}
        uncalibrated = planner.settings.scorer and not planner.calibration
        problems, self._problems = self._problems, []
        segments = [segment for station in stations for segment in station.outbox.pending()]
        return ActorReport(
            segments,
            planner.weight_version,
            dict(self._first_plans),
            problems,
            stepped,
            standings,
            uncalibrated,
        )

    def save(self) -> dict[int, Bookmark]:
        bookmarks = dict(self._bookmarks)
        for number, station in self._stations.items():
            if (episode := station.episode) and (plan := episode.takeover.plan):
                proposals = np.concatenate([step["proposed"] for step in station.steps])
                bookmarks[number] = Bookmark(station.cursor, proposals, plan, episode.history.rows.tobytes())
        return bookmarks

    def restore(self, bookmarks: dict[int, Bookmark]) -> None:
        """A robot whose log ends exactly at its bookmark will finish that episode."""
        self._bookmarks = dict(bookmarks)

    def _take_weights(self, bundle: Bundle) -> Planner:
        if not self._planner:
            self._planner, self._dtype = Planner(bundle, self._compute), step_dtype(bundle.spec)
        elif bundle.version != self._planner.weight_version:
            try:
                self._planner.swap(bundle)
                self._first_plans = {}
            except FormatError as error:
                self._problems.append(Problem.of(error, "refused new weights: "))
        return self._planner

    def _open(self, number: int, logged: Cursor, planner: Planner) -> _Station:
        pair = self._spare.pop() if self._spare else self._make_pair()
        bookmark = self._bookmarks.pop(number, None)
        if bookmark and bookmark.cursor == logged:
            station = _Station(number, pair, logged.episode)
            if self._retrace(station, bookmark, planner):
                return station
        return _Station(number, pair, logged.episode + (logged.step > 0))

    def _retrace(self, station: _Station, bookmark: Bookmark, planner: Planner) -> bool:
        """Plays the episode again from its seed, with the proposals that the policy made the first time."""
        episode = self._begin(station, planner)
        for step, proposal in enumerate(bookmark.proposals):
            if episode.outcome is not Outcome.RUNNING:
                return False
            episode.takeover.offer(Plan(step, proposal[None], weight_version=0))
            station.steps.append(episode.tick())
        episode.takeover.plan, station.cursor = bookmark.plan, bookmark.cursor
        return episode.history.rows.tobytes() == bookmark.observation

    def _begin(self, station: _Station, planner: Planner) -> Episode:
        seed = derive_seed(Stream.TRAINING, self._seed, station.number, station.cursor.episode)
        station.episode = Episode(station.robot, planner, seed, station.teacher, self._teaching)
        return station.episode

    def _plan(self, planner: Planner, stations: list[_Station]) -> None:
        planned = plan_together(planner, [station.episode for station in stations if station.episode])
        for station in stations:
            if station.episode in planned:
                self._first_plans.setdefault(station.number, time.time())

    def _tick(self, station: _Station) -> None:
        assert station.episode
        station.steps.append(station.episode.tick())
        if station.episode.outcome is not Outcome.RUNNING:
            station.post(station.episode.outcome, self._dtype)
            station.aborts_in_a_row = 0

    def _guarded(self, station: _Station, act: Callable[[_Station], object]) -> None:
        """A robot or teacher that raises costs its episode, and is built anew."""
        try:
            act(station)
        except Exception as error:
            where = f"robot {station.number}, episode {station.cursor.episode}"
            station.aborts_in_a_row += 1
            if station.aborts_in_a_row >= MAX_ABORTS_IN_A_ROW:
                cause = f"{MAX_ABORTS_IN_A_ROW} episodes in a row were aborted; {where}: {describe(error)}"
                raise RunError(cause) from error
            self._problems.append(Problem.of(error, f"aborted {where}: "))
            station.post(Outcome.ABORTED, self._dtype)
            discard(station.robot)
            station.robot, station.teacher = self._make_pair()
