"""The console's queue. People choose for themselves, so this only says where they are needed most."""

import time
from typing import Any

from setfleet.core.allocation import Allocator, Need, priority
from setfleet.deploy.gateway.station import Station
from setfleet.settings import HelpSettings


class HelpQueue:
    """Given the number of operators, it also proposes a robot for each free one."""

    def __init__(self, operators: int | None, settings: HelpSettings, rate_hz: float) -> None:
        rules = settings.allocation, settings.min_lease, settings.switch_steps, settings.audits
        self._allocator = Allocator(operators or 0, *rules, seed=0)
        self._rate_hz, self._ticks = rate_hz, int(time.monotonic() * rate_hz)

    def follow(self, stations: dict[int, Station]) -> None:
        """Several times a second."""
        before, self._ticks = self._ticks, int(time.monotonic() * self._rate_hz)
        driving = {n: s for n, s in stations.items() if s.is_reachable and s.status and s.status.armed}
        for number, station in driving.items():
            need = Need(station.risk or 0.0, station.need() is not None, is_taught=station.lease is not None)
            self._allocator.note(number, need, self._ticks - before)
            if station.lease:
                self._allocator.claim(number)
        self._allocator.assign(driving)

    def entries(self, stations: dict[int, Station]) -> list[dict[str, Any]]:
        """First robots that stand still, by cause and wait; then the proposed; then others that ask."""
        proposed, ranked = self._allocator.chosen, []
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
