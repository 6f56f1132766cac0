"""Measures unassisted success: no teacher, and nothing recorded."""

import time
from collections import defaultdict
from collections.abc import Callable

from setfleet.actors.episode import Episode, discard, plan_together
from setfleet.actors.messages import Problem, Result
from setfleet.core.calibrating import Trace
from setfleet.core.protocols import SimulatedRobot
from setfleet.core.records import Outcome
from setfleet.core.risk import Assessment
from setfleet.policy.bundle import Bundle
from setfleet.policy.planner import Planner
from setfleet.settings import Compute


class Evaluator:
    """Runs up to `robots` episodes side by side, so that they share each network call."""

    def __init__(
        self,
        make_robot: Callable[[], SimulatedRobot],
        robots: int,
        compute: Compute = Compute(),
        ranks: bool = True,
    ) -> None:
        self.on_plan: Callable[[Episode], None] = lambda episode: None
        self._compute, self._ranks = compute, ranks
        self._assessed: dict[Episode, list[Assessment]] = defaultdict(list)
        self._make_robot = make_robot
        self._size = robots
        self._idle = [make_robot()]
        self._planner: Planner | None = None
        self._job: tuple[int, list[int]] | None = None
        self._running: dict[int, tuple[SimulatedRobot, Episode]] = {}  # by place in the job's seeds
        self._results: dict[int, Result] = {}

    def evaluate(
        self, bundle: Bundle, seeds: list[int], seconds: float = float("inf")
    ) -> list[Result] | None:
        """One result for each seed; or None after `seconds`, and then the same call goes on from there."""
        deadline = time.monotonic() + seconds
        planner = self._planner = self._planner or Planner(bundle, self._compute, self._ranks)
        if self._job != (bundle.checksum, seeds):
            planner.swap(bundle)
            self._idle += [robot for robot, _ in self._running.values()]
            self._job, self._running, self._results = (bundle.checksum, seeds), {}, {}
            self._assessed.clear()
        while len(self._results) < len(seeds):
            if time.monotonic() > deadline:
                return None
            started = len(self._results) + len(self._running)
            if started < len(seeds) and len(self._running) < self._size:
                self._begin(started, planner, seeds[started])
                continue
            for episode in plan_together(planner, [episode for _, episode in self._running.values()]):
                self.on_plan(episode)
                if (plan := episode.takeover.plan) and plan.assessment:
                    self._assessed[episode].append(plan.assessment)
            for place in list(self._running):
                self._tick(place)
        return [self._results[place] for place in range(len(seeds))]

    def _begin(self, place: int, planner: Planner, seed: int) -> None:
        try:
            robot = self._idle.pop() if self._idle else self._make_robot()
            self._running[place] = robot, Episode(robot, planner, seed)
        except Exception as error:
            self._results[place] = Result(success=False, scores={}, problem=Problem.of(error))

    def _tick(self, place: int) -> None:
        """An episode whose robot raises counts as a failure, and that robot is not used again."""
        robot, episode = self._running[place]
        try:
            episode.tick()
        except Exception as error:
            self._results[place] = Result(success=False, scores={}, problem=Problem.of(error))
            discard(robot)
        else:
            if episode.outcome is Outcome.RUNNING:
                return
            success = episode.outcome is Outcome.SUCCESS
            plans = self._assessed.pop(episode, None)
            trace = Trace(plans, episode.takeover.step, success) if plans else None
            self._results[place] = Result(success, dict(robot.scores), trace=trace)
            self._idle.append(robot)
        del self._running[place]
