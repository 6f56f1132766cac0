"""One episode of one robot: the only place where a robot is stepped, with a teacher or without."""

import math
import time
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from setfleet.core.arrays import Array, Rows
from setfleet.core.errors import RunError
from setfleet.core.protocols import Robot, Teacher
from setfleet.core.records import Mode, Outcome, Plan, step_dtype
from setfleet.core.risk import Alarm
from setfleet.core.takeover import Takeover
from setfleet.policy.planner import Planner
from setfleet.settings import TeacherSettings


class Episode:
    def __init__(
        self,
        robot: Robot,
        planner: Planner,
        seed: int,
        teacher: Teacher | None = None,
        teaching: TeacherSettings = TeacherSettings(),
    ) -> None:
        self.seed = seed
        self.takeover = Takeover(planner.settings.execute_steps, teaching.shadow_steps)
        self.history = planner.new_history()
        self.alarm = Alarm()
        self.attended = True  # else its teacher is with another robot
        self._robot = robot
        self._teacher = teacher
        self._replan_when_watched = teaching.replan_when_watched
        self._dtype = step_dtype(planner.spec)
        self._shape = (planner.spec.action.size,)
        robot.reset(seed)
        if teacher:
            teacher.reset(seed)
        self.history.push(robot.observation)

    @property
    def outcome(self) -> Outcome:
        return Outcome.ABORTED if self.takeover.mode is Mode.FAULT else self._robot.outcome

    def wants_plan(self) -> bool:
        return self.takeover.wants_plan(shadowed=self._replan_when_watched and self._tolerance < math.inf)

    def offer(self, plan: Plan) -> None:
        self.takeover.offer(plan)
        if plan.assessment:
            self.alarm.update(plan.assessment)

    @property
    def _tolerance(self) -> float:
        return self._teacher.tolerance if self._teacher and self.attended else math.inf

    def tick(self) -> Rows:
        """Moves the robot by one step and returns the record of that step. After an error it stays still."""
        try:
            return self._tick()
        except Exception:
            self.takeover.fault()
            raise

    def _tick(self) -> Rows:
        proposed = self.takeover.proposal()
        plan = self.takeover.plan
        teacher = self._teacher if self.attended else None
        correction = teacher.correct(self._robot.observation, proposed) if teacher else None
        mode = self.takeover.advance(teacher_engaged=correction is not None)
        taught: Array | float = math.nan
        if correction:
            self.alarm = Alarm()
            sent = self._robot.step(self._checked(correction.action, "teacher"))
            taught = sent if correction.label is None else self._checked(correction.label, "teacher")
        elif mode is Mode.AUTONOMOUS:
            sent = self._robot.step(self._checked(proposed, "policy"))
        else:
            sent = self._robot.hold()
        record = (
            self.history.rows[-1],
            math.nan if proposed is None else proposed,
            taught,
            sent,
            mode,
            self._tolerance,
            plan.weight_version if plan else 0,
            time.time(),
        )
        step = np.array([record], self._dtype)
        self.history.push(self._robot.observation)
        return step

    def _checked(self, action: Array | None, source: str) -> Array:
        values = np.asarray(action, np.float32)
        if values.shape != self._shape or not np.isfinite(values).all():
            raise RunError(f"the {source} gave {action}, not {self._shape[0]} finite numbers")
        return values


def plan_together(planner: Planner, episodes: Iterable[Episode]) -> list[Episode]:
    """Plans in one batch for the episodes that are due, and returns them."""
    due = [episode for episode in episodes if episode.wants_plan()]
    if not due:
        return []
    histories = [episode.history for episode in due]
    seeds = [episode.seed for episode in due]
    plans = planner.plan_batch(histories, seeds, [episode.takeover.step for episode in due])
    for episode, plan in zip(due, plans, strict=True):
        episode.offer(plan)
    return due


def discard(robot: Robot) -> None:
    """Frees what a robot that has raised still holds, as far as it lets us."""
    with suppress(Exception):
        getattr(robot, "close", lambda: None)()
