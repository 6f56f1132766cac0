"""Sends actors their robots and the newest weights, and writes what they report to the log."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from setfleet.actors.messages import ActorReport, Bookmark
from setfleet.core.records import START, Cursor, Segment
from setfleet.system.components import ActorWorker
from setfleet.system.configuration.config import RunConfig
from setfleet.system.loop.context import RunContext, may_compile
from setfleet.system.loop.operators import Operators
from setfleet.system.processes.layout import Layout

TICKS_PER_CALL = 4  # so steps reach the log, and weights the robots, at least once per executed chunk
_STEPS_PER_CALL = 128
_ROBOTS_PER_ACTOR = 4  # until every spare core has an actor
_SHARE_STEPS = 1000  # the takeover share is over about this many recent steps


def _actor_number(robot: int, config: RunConfig, layout: Layout) -> int:
    if config.actors and not layout.serial:
        return robot % config.actors
    if layout.serial or (layout.gpus and config.planner_compute.device != "cpu"):
        return 0  # one copy of the weights plans for all
    return robot // _ROBOTS_PER_ACTOR % max(1, layout.cores - 1)


def count_actors(robots: int, config: RunConfig, layout: Layout) -> int:
    return len({_actor_number(robot, config, layout) for robot in range(robots)})


class Fleet:
    def __init__(self, run: RunContext, bookmarks: dict[int, Bookmark]) -> None:
        self.robots = 0
        self.operators = Operators(run)
        self.on_report: Callable[[str, list[Segment]], None] = lambda actor, segments: None
        self._run = run
        self._bookmarks = bookmarks
        self.assigned: dict[str, list[int]] = {}
        self._unwritten: list[Segment] = []  # while the disk is full
        self._recent_totals: deque[tuple[int, int]] = deque()  # (steps, teacher steps)
        self.resize(run.config.simulated_robots)

    @property
    def actors(self) -> list[str]:
        return list(self.assigned)

    @property
    def takeover_share(self) -> float | None:
        if len(self._recent_totals) < 2:
            return None
        (steps_then, taught_then), (steps, taught) = self._recent_totals[0], self._recent_totals[-1]
        return (taught - taught_then) / max(1, steps - steps_then)

    def resize(self, robots: int) -> None:
        """Robots are added and removed at the high end. The others keep their actor and their episode."""
        run, self.robots = self._run, robots
        for assigned in self.assigned.values():
            assigned.clear()
        for robot in range(robots):
            name = f"actor-{_actor_number(robot, run.config, run.supervisor.layout)}"
            if name not in self.assigned:
                self.assigned[name] = []
                run.supervisor.add(name, self._actor_recipe, not may_compile(run, run.config.planner_compute))
            self.assigned[name].append(robot)
            run.supervisor.forget_pace(name)  # its next call may have robots to build

    def dispatch(self) -> bool:
        """Starts every idle actor on its next few ticks, and returns whether there was one."""
        run = self._run
        if not self.flush() or not run.broadcast.bundle:
            return False
        idle = [name for name, robots in self.assigned.items() if robots and run.supervisor.is_idle(name)]
        attended = self.operators.attended(self.robots) if idle else None
        for name in idle:
            logged = {robot: self._logged(robot) for robot in self.assigned[name]}
            ticks = self._ticks(len(logged))
            weights = run.broadcast.pinned or run.broadcast.shared
            run.supervisor.submit(
                name, "run", logged, weights, ticks, attended, then=partial(self._reported, name)
            )
        return bool(idle)

    def record(self, segments: list[Segment]) -> None:
        self._unwritten += segments
        self.flush()

    def flush(self) -> bool:
        """Whether every reported step is on disk."""
        run = self._run
        if self._unwritten and run.journal.attempt("the log", lambda: run.log.append(self._unwritten)):
            self._unwritten = []
            totals = run.log.ledger.totals
            self._recent_totals.append((totals.steps, totals.teacher_steps))
            while len(self._recent_totals) > 2 and totals.steps - self._recent_totals[1][0] >= _SHARE_STEPS:
                self._recent_totals.popleft()
        return not self._unwritten

    def _ticks(self, robots: int) -> int:
        """Few enough that the credit from one call keeps the learner busy during the next."""
        if self._run.supervisor.layout.serial:
            return TICKS_PER_CALL
        return 1 if self._run.config.realtime else max(1, min(TICKS_PER_CALL, _STEPS_PER_CALL // robots))

    def _actor_recipe(self) -> tuple[Any, ...]:
        return ActorWorker, self._run.config, self._run.spec, self._run.mentor, self._bookmarks

    def _logged(self, robot: int) -> Cursor:
        return self._run.log.ledger.cursors.get(robot, START)

    def _reported(self, actor: str, report: ActorReport) -> None:
        self.on_report(actor, report.segments)
        self.record(report.segments)
        self.operators.note(report)
        self._run.effects.planned(report.weight_version, report.first_plans)
        for problem in report.problems:
            self._run.journal.warn(problem.summary, problem.details)
