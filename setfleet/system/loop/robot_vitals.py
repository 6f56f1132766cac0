"""How each robot stands, simulated or real, for the metrics."""

import time
from collections import Counter
from typing import Any

import numpy as np

from setfleet.actors.messages import Standing
from setfleet.core.records import Mode, Segment
from setfleet.deploy.monitoring.vitals import RobotVitals
from setfleet.system.loop.context import RunContext
from setfleet.system.loop.operators import Operators
from setfleet.system.processes.layout import GATEWAY

_NOTICEABLE = 0.01  # of an action's half range


def _asks_for_help(need: str | None) -> bool:
    """A robot that somebody has stopped is as they want it."""
    return need is not None and not need.startswith("stopped by")


class RobotWatch:
    def __init__(self, run: RunContext) -> None:
        self._run = run
        self._started = time.monotonic()
        self._latest: dict[int, tuple[int, int]] = {}  # by robot: the mode and version of its last step
        self._clips: Counter[int] = Counter()
        self._heard: dict[str, float] = {}  # by actor

    def note(self, actor: str, segments: list[Segment]) -> None:
        """Before they are logged."""
        self._heard[actor] = time.monotonic()
        least = _NOTICEABLE * self._run.spec.action.half_range
        for segment in segments:
            if len(steps := segment.steps) and self._run.log.ledger.is_new(segment):
                changed = (np.abs(steps["sent"] - steps["proposed"]) > least).any(axis=1)
                self._clips[segment.robot] += np.count_nonzero(
                    changed & (steps["mode"] == Mode.AUTONOMOUS.value)
                )
                self._latest[segment.robot] = int(steps["mode"][-1]), int(steps["weight_version"][-1])

    def simulated(self, assigned: dict[str, list[int]], operators: Operators) -> list[RobotVitals]:
        supervisor = self._run.supervisor
        for actor in assigned:
            if supervisor.is_up(actor) and supervisor.is_idle(actor):
                self._heard[actor] = time.monotonic()  # it waits for the learner, which is no silence
        return [self._simulated(n, actor, operators) for actor, robots in assigned.items() for n in robots]

    def _simulated(self, robot: int, actor: str, operators: Operators) -> RobotVitals:
        run, ledger = self._run, self._run.log.ledger
        mode, version = self._latest.get(robot, (Mode.HOLD, 0))
        return RobotVitals(
            name=str(robot),
            kind="simulated",
            up=run.supervisor.is_up(actor),
            steps=ledger.steps_of[robot],
            teacher_steps=ledger.teacher_steps_of[robot],
            ticks=ledger.steps_of[robot],
            clips=self._clips[robot],
            heard_at=self._heard.get(actor, self._started),
            mode=Mode(mode).name.lower(),
            weights_published_at=run.broadcast.time_of(version),
            needs_help_since=operators.asking_since.get(robot),
            risk=operators.standings.get(robot, Standing()).risk,
        )

    def real(self, name: str, robot: dict[str, Any], reported_at: float) -> RobotVitals:
        """`robot` is its entry in the gateway's summary."""
        run, ledger = self._run, self._run.log.ledger
        waiting_since = reported_at - robot["waiting_seconds"]
        return RobotVitals(
            name=name,
            kind="real",
            up=robot["reachable"] and run.supervisor.is_up(GATEWAY),
            steps=ledger.steps_of[robot["number"]],
            teacher_steps=ledger.teacher_steps_of[robot["number"]],
            ticks=robot.get("loops", 0),
            clips=robot.get("clips", 0),
            heard_at=reported_at - robot["silent_seconds"],
            mode=robot.get("mode", "hold"),
            weights_published_at=run.broadcast.time_of(robot.get("version", 0)),
            needs_help_since=waiting_since if _asks_for_help(robot["needs"]) else None,
            risk=robot["risk"],
        )
