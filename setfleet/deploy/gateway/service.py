"""The gateway as one component: a server on its own event loop, which a run calls on now and then."""

import asyncio
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from setfleet.core.records import START, Cursor
from setfleet.deploy.decisions import Decisions
from setfleet.deploy.gateway.access import listen
from setfleet.deploy.gateway.channels import Channels, Pinned
from setfleet.deploy.gateway.floor import Floor
from setfleet.deploy.gateway.help_queue import HelpQueue
from setfleet.deploy.gateway.hub import Hub
from setfleet.deploy.gateway.news import News, Opening, Report
from setfleet.deploy.gateway.planning import Planning
from setfleet.deploy.gateway.server import Doorkeeper
from setfleet.deploy.versions import Versions
from setfleet.policy.bundle import Bundle

T = TypeVar("T")
_TIDY_SECONDS, _ACKNOWLEDGE_SECONDS = 0.1, 0.5
_MAX_PICTURE_RATE = 15
_SILENT_RUN_SECONDS = 5.0


class Gateway:
    def __init__(self, opening: Opening, source: dict[int, Cursor] | Bundle) -> None:
        """`source` is how far a run's log has come; or one bundle to serve, with nothing recorded."""
        self.notes: deque[str] = deque(maxlen=100)
        self._opening, notify = opening, self.notes.append
        self._next_acknowledgements = 0.0
        sys.setswitchinterval(0.0005)  # at 5 ms, planning would hold up each read and write of the loop
        decisions = Decisions(opening.decisions)
        versions = Versions(opening.versions, decisions)
        weights: Channels | Pinned
        if isinstance(source, Bundle):
            weights = Pinned(source, opening.compute)
        else:
            max_drift = opening.settings.max_drift
            weights = Channels(opening.spec, opening.compute, max_drift, decisions, versions, notify)
        queue = HelpQueue(opening.operators, opening.helping, opening.spec.rate_hz or 10.0)
        self.hub = Hub(
            run=opening.keys.run,
            spec=opening.spec,
            policy=opening.policy,
            shadow_steps=opening.shadow_steps,
            floor=Floor(decisions, notify, queue),
            weights=weights,
            planning=Planning(weights),
            decisions=decisions,
            versions=versions,
            logged=None if isinstance(source, Bundle) else source,
        )
        listener = listen(opening.settings, opening.port)
        self.port: int = listener.getsockname()[1]
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._server = self._wait(Doorkeeper(self.hub, opening.keys, opening.settings).open(listener))
        self._tidying = asyncio.run_coroutine_threadsafe(self._keep_tidy(), self._loop)

    def exchange(self, news: News, bundle: Bundle | None = None) -> Report:
        weights = self.hub.weights
        assert isinstance(weights, Channels)
        weights.probes = weights.probes if news.probes is None else news.probes
        if bundle:
            weights.offer(bundle)
        return self.on_loop(lambda: self._exchange(news))

    def on_loop(self, act: Callable[[], T]) -> T:
        async def run() -> T:
            return act()

        return self._wait(run())

    def close(self) -> None:
        async def shut() -> None:
            self._server.close(reason="ended")
            await self._server.wait_closed()

        self._tidying.cancel()
        self._wait(shut())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self.hub.floor.disk.shutdown()
        self.hub.planning.close()
        self.hub.weights.close()
        if isinstance(self.hub.weights, Channels):
            with suppress(OSError):
                self.hub.weights.keep_accepted()

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _keep_tidy(self) -> None:
        while True:
            self.hub.floor.tidy(min(_MAX_PICTURE_RATE, self.hub.spec.rate_hz or _MAX_PICTURE_RATE))
            await asyncio.sleep(_TIDY_SECONDS)

    def _exchange(self, news: News) -> Report:
        hub, floor = self.hub, self.hub.floor
        hub.logged = news.logged
        hub.progress = news.progress
        now = time.monotonic()
        if self._opening.settings.on_outage == "hold":
            hub.hold_after = time.monotonic() + _SILENT_RUN_SECONDS if news.is_learning else 0.0
        hub.history = news.history or hub.history
        floor.corrections.trained(*news.trained)
        for number, station in floor.stations.items():
            station.outbox.acknowledge(cursor := news.logged.get(number, START))
            if cursor != station.acknowledged and now >= self._next_acknowledgements:
                station.acknowledged = cursor
                station.send({"type": "logged", "cursor": cursor})
        if now >= self._next_acknowledgements:
            self._next_acknowledgements = now + _ACKNOWLEDGE_SECONDS
        segments = [
            s for station in floor.stations.values() for s in station.outbox.pending() if news.wants_steps
        ]
        first_plans, floor.first_plans = floor.first_plans, []
        robots = {station.name: station.summarise() for station in floor.stations.values()}
        summary = {"robots": robots, "stopped_by": floor.fleet_stopped_by, "weights": hub.weights.describe()}
        return Report(
            self.port, segments, first_plans, [self.notes.popleft() for _ in range(len(self.notes))], summary
        )
