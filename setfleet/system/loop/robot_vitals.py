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

_NOTICEABLE = 0.01  # of an action's half range


def _asks_for_help(need: str | None) -> bool:
    """A robot that somebody has stopped is as they want it."""
    return need is not None and not need.startswith("stopped by")


class RobotWatch:
    def __init__(self, run: RunContext) -> None:
        self._run, self._started = run, time.monotonic()
        self._latest: dict[int, tuple[int, int]] = {}  # by robot: the mode and version of its last step
        self._clips: Counter[int] = Counter()
        self._heard: dict[str, float] = {}  # by actor

    def note(self, actor: str, segments: list[Segment]) -> None:
        """Before they are logged."""
        self._heard[actor], least = time.monotonic(), _NOTICEABLE * self._run.spec.action.half_range
        for segment in segments:
            if len(steps := segment.steps) and self._run.log.ledger.is_new(segment):
                changed = (np.abs(steps["sent"] - steps["proposed"]) > least).any(axis=1)
                self._clips[segment.robot] += np.count_nonzero(
                    changed & (steps["mode"] == Mode.AUTONOMOUS.value)
                )
                self._latest[segment.robot] = int(steps["mode"][-1]), int(steps["weight_version"][-1])

    def simulated(self, assigned: dict[str, list[int]], operators: Operators) -> list[RobotVitals]:
        run, ledger, found = self._run, self._run.log.ledger, []
        for actor, robots in assigned.items():
            if (up := run.supervisor.is_up(actor)) and run.supervisor.is_idle(actor):
                self._heard[actor] = time.monotonic()  # it waits for the learner, which is no silence
            for robot in robots:
                mode, version = self._latest.get(robot, (Mode.HOLD, 0))
                counts = (
                    ledger.steps_of[robot],
                    ledger.teacher_steps_of[robot],
                    ledger.steps_of[robot],
                    self._clips[robot],
                )
                heard, published = self._heard.get(actor, self._started), run.broadcast.time_of(version)
                found.append(
                    RobotVitals(
                        str(robot),
                        "simulated",
                        up,
                        *counts,
                        heard,
                        Mode(mode).name.lower(),
                        published,
                        operators.asking_since.get(robot),
                        operators.standings.get(robot, Standing()).risk,
                    )
                )
        return found

    def real(
        self, robots: dict[str, dict[str, Any]], reported_at: float, gateway_is_up: bool
    ) -> list[RobotVitals]:
        ledger = self._run.log.ledger
        return [
            RobotVitals(
                name,
                "real",
                robot["reachable"] and gateway_is_up,
                ledger.steps_of[robot["number"]],
                ledger.teacher_steps_of[robot["number"]],
                robot.get("loops", 0),
                robot.get("clips", 0),
                reported_at - robot["silent_seconds"],
                robot.get("mode", "hold"),
                self._run.broadcast.time_of(robot.get("version", 0)),
                reported_at - robot["waiting_seconds"] if _asks_for_help(robot["needs"]) else None,
                robot["risk"],
            )
            for name, robot in robots.items()
        ]
