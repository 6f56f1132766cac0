"""Which simulated robots ask for help, and which of them the simulated operators attend."""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, fields, replace
from statistics import fmean
from typing import Any

from setfleet.actors.messages import ActorReport, Standing
from setfleet.core.allocation import Allocator, Need, Tally
from setfleet.core.errors import FormatError
from setfleet.core.files import read_json
from setfleet.system.loop.context import RunContext

_EFFORT_UNIT = 100  # operator steps


def mean_risk(risks: Iterable[float | None]) -> float | None:
    """Less than usual counts as usual."""
    known = [max(0.0, risk) for risk in risks if risk is not None]
    return round(fmean(known), 3) if known else None


class Operators:
    def __init__(self, run: RunContext) -> None:
        config, helping = run.config, run.config.help
        self.standings: dict[int, Standing] = {}
        self.asking_since: dict[int, float] = {}  # of robots that have nobody
        self._run = run
        self._allocator = None
        self._counted = replace(run.log.ledger.totals)
        if config.operators and config.simulated_robots:
            rules = helping.allocation, helping.min_lease, helping.switch_steps, helping.audits
            self._allocator = Allocator(
                config.operators, *rules, seed=config.seed + run.log.length, triage=True
            )
            earlier: dict[str, Any] = {"recent_failures": 1.0}  # until episodes say otherwise
            with suppress(FormatError):
                earlier |= read_json(run.folder.summary, default={}).get("operators") or {}
            self._allocator.tally = Tally(*(earlier.get(field.name, 0) for field in fields(Tally)))

    @property
    def steps(self) -> int:
        return self._allocator.tally.operator_steps if self._allocator else 0

    @property
    def mean_risk(self) -> float | None:
        return mean_risk(standing.risk for standing in self.standings.values())

    def attended(self, robots: int) -> set[int] | None:
        """None if every robot has a teacher of its own."""
        self.standings = {robot: standing for robot, standing in self.standings.items() if robot < robots}
        if not self._allocator:
            return None
        self._allocator.assign(range(robots))
        return self._allocator.attended

    def note(self, report: ActorReport) -> None:
        self.standings |= report.standings
        if not self._allocator:
            return
        before = self._counted
        self._counted = replace(self._run.log.ledger.totals)
        successes = self._counted.successes - before.successes
        self._allocator.note_episodes(successes, self._counted.episodes - before.episodes - successes)
        for robot, (risk, request, is_taught) in report.standings.items():
            asks = bool(request) or report.uncalibrated
            self._allocator.note(robot, Need(risk or 0.0, asks, is_taught), report.ticks)
            if asks and robot not in self._allocator.chosen:
                self.asking_since.setdefault(robot, time.monotonic())
            else:
                self.asking_since.pop(robot, None)

    def describe(self, robots: int) -> dict[str, Any] | None:
        if not self._allocator:
            return None
        config, tally = self._run.config, self._allocator.tally
        share = min(1.0, (config.operators or 0) / max(1, robots))
        gained = share * tally.successes / (1 + tally.operator_steps / _EFFORT_UNIT)
        return {
            "count": config.operators,
            "allocation": config.help.allocation,
            "return_on_effort": round(gained, 4),
            "idle_share": round(max(0.0, 1 - tally.operator_steps / max(1, share * tally.robot_steps)), 3),
            **asdict(tally),
        }
