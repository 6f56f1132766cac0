"""Shares a few operators among many robots. Time is counted in each robot's own steps, with no clock."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

_WAIT_STEPS = 400  # of waiting weigh as much as a risk of 1
_HIGHEST_RISK = 3.0  # so that a hopeless robot does not shut the others out
_LOST_RISK = 1.75  # past this, a rescue is long, and shows the policy states that it should never reach

# A robot asks once it has gone wrong, but a weak policy learns from being corrected before that.
_AUDITS_PER_FAILURE, _RECENT_EPISODES = 3.0, 12


class Need(NamedTuple):
    risk: float = 0.0
    asks: bool = False
    is_taught: bool = False  # its operator must not be called away


@dataclass
class Tally:
    operator_steps: int = 0  # at a robot, or on the way to one
    robot_steps: int = 0
    waiting_steps: int = 0  # of robots that ask and have nobody
    requests: int = 0
    unanswered: int = 0  # requests that ended before anybody came
    audits: int = 0
    successes: int = 0  # episodes of all robots
    recent_failures: float = 0.0  # as a share of those


@dataclass
class _Robot:
    need: Need = field(default_factory=Need)
    waited: int = 0  # steps of asking since it was last attended, in this episode or earlier ones
    answered: bool = False
    leased: int | None = None  # steps since an operator set out for it


def priority(risk: float, waited_steps: float) -> float:
    return min(max(risk, 1.0), _HIGHEST_RISK) + waited_steps / _WAIT_STEPS


class Allocator:
    """`note` how each robot has fared, then `assign`.

    An operator needs `switch_steps` to reach a robot, and then stays for at least `min_lease`. By "risk" they
    go only to robots that ask, apart from a share of their time on `audits` of others. By "random" and
    "round-robin" they always go. With `triage`, a robot that is already lost waits for those that are not.
    """

    def __init__(
        self,
        operators: int,
        rule: str,
        min_lease: int,
        switch_steps: int,
        audits: float,
        seed: int,
        triage: bool,
    ) -> None:
        self.tally = Tally()
        self._operators, self._rule, self._audits, self._triage = operators, rule, audits, triage
        self._switch_steps, self._shortest = switch_steps, switch_steps + min_lease
        self._random = np.random.default_rng([seed, 3])
        self._robots: dict[int, _Robot] = {}
        self._audit_steps, self._last = 0.0, -1

    @property
    def attended(self) -> set[int]:
        return {number for number, robot in self._robots.items() if self._is_attended(robot)}

    @property
    def chosen(self) -> set[int]:
        """Those that have an operator, or have one on the way."""
        return {number for number, robot in self._robots.items() if robot.leased is not None}

    def note(self, number: int, need: Need, steps: int) -> None:
        robot = self._robots.setdefault(number, _Robot())
        tally = self.tally
        tally.robot_steps += steps
        audits = max(self._audits, min(1.0, _AUDITS_PER_FAILURE * tally.recent_failures))
        self._audit_steps += audits * steps * self._operators / len(self._robots)
        if self._is_attended(robot):
            robot.waited, robot.answered = 0, True
        elif robot.need.asks:
            tally.waiting_steps += steps
            robot.waited += steps
        if robot.leased is not None:
            robot.leased += steps
            tally.operator_steps += steps
        if need.asks and not robot.need.asks:
            tally.requests += 1
            robot.answered = robot.leased is not None
        if robot.need.asks and not need.asks and not robot.answered:
            tally.unanswered += 1
        robot.need = need

    def note_episodes(self, successes: int, failures: int) -> None:
        """The more fail, the more time goes to audits."""
        tally, ended = self.tally, successes + failures
        tally.successes += successes
        tally.recent_failures += (failures - ended * tally.recent_failures) / max(_RECENT_EPISODES, ended)

    def place(self, present: Collection[int], attended: Collection[int]) -> None:
        """In place of `assign`, for operators who choose for themselves."""
        for number, robot in self._keep_only(present).items():
            robot.leased = self._switch_steps if number in attended else None

    def assign(self, present: Collection[int]) -> None:
        robots = self._keep_only(present)
        movable = [n for n, r in robots.items() if (r.leased or 0) >= self._shortest and not r.need.is_taught]
        for number in movable:
            if self._rule != "risk" or not robots[number].need.asks:
                robots[number].leased = None
        if self._rule == "risk":
            self._yield_to_the_needier([number for number in movable if robots[number].leased is not None])
        while len(self.chosen) < self._operators and (following := self.choose()) is not None:
            robots[following].leased = 0

    def choose(self, taken: Collection[int] = ()) -> int | None:
        """Where a free operator should go next, if anywhere."""
        free = [n for n, robot in self._robots.items() if robot.leased is None and n not in taken]
        if not free:
            return None
        if self._rule == "round-robin":
            self._last = next((number for number in free if number > self._last), free[0])
            return self._last
        if self._rule == "risk":
            calm = [number for number in free if not self._robots[number].need.asks]
            if self._audit_steps < self._shortest or not calm:
                return next((number for number in self._waiting() if number in free), None)
            self._audit_steps = min(self._audit_steps - self._shortest, self._shortest)
            self.tally.audits += 1
            return int(self._random.choice(calm))
        return int(self._random.choice(free))

    def _is_attended(self, robot: _Robot) -> bool:
        return robot.leased is not None and robot.leased >= self._switch_steps

    def _keep_only(self, present: Collection[int]) -> dict[int, _Robot]:
        self._robots = {number: self._robots.get(number) or _Robot() for number in sorted(present)}
        return self._robots

    def _priority(self, number: int) -> float:
        robot = self._robots[number]
        if self._triage and robot.need.risk > _LOST_RISK:
            return robot.waited / _WAIT_STEPS
        return priority(robot.need.risk, robot.waited)

    def _waiting(self) -> list[int]:
        """The neediest first."""
        asking = [n for n, robot in self._robots.items() if robot.need.asks and robot.leased is None]
        return sorted(asking, key=self._priority, reverse=True)

    def _yield_to_the_needier(self, movable: list[int]) -> None:
        """Only if that gains more than the way there costs."""
        unserved = self._waiting()[max(0, self._operators - len(self.chosen)) :]
        for stays, waits in zip(sorted(movable, key=self._priority), unserved, strict=False):
            if self._priority(waits) > self._priority(stays) + self._switch_steps / _WAIT_STEPS:
                self._robots[stays].leased = None
