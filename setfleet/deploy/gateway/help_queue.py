"""The console's queue. People choose for themselves, so this only says where they are needed most."""

import time
from typing import Any

from setfleet.core.allocation import Allocator, Need, priority
from setfleet.deploy.gateway.station import Station
from setfleet.settings import HelpSettings

_SPOT_CHECK_SECONDS = 30.0  # for which one is offered


class HelpQueue:
    """Given the number of operators, it also proposes a robot for each free one."""

    def __init__(self, operators: int | None, settings: HelpSettings, rate_hz: float) -> None:
        rules = settings.allocation, settings.min_lease, settings.switch_steps, settings.audits
        # No triage, since a person can reset a robot that is lost.
        self._allocator = Allocator(operators or 0, *rules, seed=0, triage=False)
        self._operators = operators or 0
        self._by_risk = settings.allocation == "risk"
        self._proposed: dict[int, float] = {}  # by robot: until when, even if it does not ask
        self._rate_hz = rate_hz
        self._ticks = int(time.monotonic() * rate_hz)

    def follow(self, stations: dict[int, Station]) -> None:
        """Several times a second."""
        before = self._ticks
        self._ticks = int(time.monotonic() * self._rate_hz)
        driving = {n: s for n, s in stations.items() if s.is_reachable and s.status and s.status.armed}
        held = {number for number, station in stations.items() if station.lease}
        asking = {number for number, station in driving.items() if station.need()}
        now = time.monotonic()
        self._allocator.place(driving, held)
        for number, station in driving.items():
            self._allocator.note(number, Need(station.risk or 0.0, number in asking), self._ticks - before)
        calm = driving.keys() - asking
        passed_over = calm if self._by_risk and asking - held - self._proposed.keys() else set()
        # A proposal stands until somebody takes it up, since a person needs time to act on it.
        standing = [
            (n, until)
            for n, until in self._proposed.items()
            if n in driving.keys() - held - passed_over and (n in asking or now < until)
        ]
        free = max(0, self._operators - len(held))
        self._proposed = dict(standing[:free])
        while len(self._proposed) < free:
            if (chosen := self._allocator.choose({*self._proposed, *passed_over})) is None:
                break
            self._proposed[chosen] = now + _SPOT_CHECK_SECONDS * (chosen not in asking)

    def entries(self, stations: dict[int, Station]) -> list[dict[str, Any]]:
        """First robots that stand still, by cause and wait; then the proposed; then others that ask."""
        proposed, ranked = self._proposed, []
        for number, station in stations.items():
            need = station.need() or ((0, "spot check") if number in proposed else None)
            if need and not station.lease:
                waited = station.waiting_seconds
                urgency = priority(0.0 if need[0] else station.risk or 0.0, waited * self._rate_hz)
                entry = {
                    "robot": number,
                    "reason": need[1],
                    "seconds": int(waited),
                    "proposed": number in proposed,
                }
                ranked.append(((need[0], number in proposed, urgency), entry))
        return [entry for _, entry in sorted(ranked, key=lambda pair: pair[0], reverse=True)]
