"""Gives the gateway weights and acknowledgements, and writes the steps of its robots to the log."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from setfleet.core.arrays import Rows
from setfleet.core.errors import InputError
from setfleet.core.files import read_json
from setfleet.deploy.gateway.access import Keys, base_url, listen
from setfleet.deploy.gateway.news import News, Opening, Report
from setfleet.system.components import build_gateway
from setfleet.system.loop.context import RunContext
from setfleet.system.loop.fake_arms import FakeArms
from setfleet.system.loop.feeding import REPLAY
from setfleet.system.loop.fleet import Fleet
from setfleet.system.loop.learning import LEARNER, Learning
from setfleet.system.loop.operators import mean_risk
from setfleet.system.processes.layout import GATEWAY
from setfleet.system.storage.journal import logger
from setfleet.system.storage.run_folder import Summary

_EXCHANGE_SECONDS, _PROBE_SECONDS = 0.05, 5.0
_PROBES = 16  # windows on which the gate compares versions
_CLOSING_SECONDS = 3.0
_PROGRESS = ("episodes", "teacher_steps", "updates", "success", "evaluated_episodes")


def _earlier_port(run: RunContext) -> int:
    """That of the run's last start, so that links and robots find it again. 0 if it is unknown or taken."""
    with suppress(InputError):
        if gateway := read_json(run.folder.summary, default={}).get("gateway"):
            listen(run.config.gateway, port := urlsplit(gateway["url"]).port or 0).close()
            return port
    return 0


class RealFleet:
    def __init__(self, run: RunContext, learning: Learning, fleet: Fleet) -> None:
        config, folder = run.config, run.folder
        self.summary: dict[str, Any] | None = None  # once the gateway is up
        self._run, self._learning, self._fleet = run, learning, fleet
        named = config.gateway.model_dump(include={"certificate", "key"}, exclude_none=True)
        tls = {key: str(Path(name).expanduser().absolute()) for key, name in named.items()}  # for any node
        self._opening = Opening(
            spec=run.spec,
            policy=config.policy,
            settings=config.gateway.model_copy(update=tls),
            port=config.port or _earlier_port(run),
            keys=Keys.of(folder.keys),
            decisions=folder.decisions.absolute(),
            versions=folder.weights.absolute(),
            compute=config.planner_compute._replace(compile=False),
            shadow_steps=config.teacher.shadow_steps,
            operators=config.operators,
            helping=config.help,
        )
        self._fakes: FakeArms | None = None
        self._progress: dict[str, Any] = {}
        self._history: list[dict[str, Any]] | None = None  # unless it has been sent
        self._next_exchange = self.reported_at = 0.0
        self._offered, self._next_probes = 0, 0.0  # the last version sent; when to draw new probes
        self._probes: Rows | None = None  # unless they have been sent
        run.supervisor.add(GATEWAY, self._recipe)

    @property
    def connected(self) -> int:
        return sum(robot["reachable"] for robot in self.summary["robots"].values()) if self.summary else 0

    @property
    def mean_risk(self) -> float | None:
        return mean_risk(robot["risk"] for robot in self.summary["robots"].values()) if self.summary else None

    def show(self, summary: Summary, history: list[dict[str, Any]]) -> None:
        self._progress = {key: summary[key] for key in _PROGRESS}
        self._history = history

    def dispatch(self, wants_steps: bool) -> None:
        run = self._run
        supervisor = self._run.supervisor
        now = time.monotonic()
        if not self._learning.replay.can_sample:  # as after a retraction, when the gate waits for new probes
            self._next_probes, self._probes = 0.0, None
        elif now >= self._next_probes and supervisor.can_queue(REPLAY):
            self._next_probes = now + _PROBE_SECONDS
            supervisor.submit(REPLAY, "examples", _PROBES, self._learning.position.updates, then=self._probed)
        if now < self._next_exchange or not supervisor.is_idle(GATEWAY):
            return
        self._next_exchange, bundle = now + _EXCHANGE_SECONDS, run.broadcast.bundle
        news = News(
            logged=dict(run.log.ledger.cursors),
            wants_steps=wants_steps and bundle is not None and self._fleet.flush(),
            is_learning=supervisor.is_up(LEARNER) and supervisor.is_up(REPLAY) and not run.journal.failing,
            trained=self._learning.trained,
            probes=self._probes,
            progress=self._progress,
            history=self._history,
        )
        weights = run.broadcast.shared if bundle and bundle.version != self._offered else None
        self._history = None
        self._probes = None
        self._offered = bundle.version if bundle else 0
        supervisor.submit(GATEWAY, "exchange", news, weights, then=self._reported)

    def wind_down(self, collect: Callable[[], None]) -> None:
        """Lets the run's own fake arms deliver their last steps, and the gateway keep its last weights."""
        supervisor = self._run.supervisor
        deadline = time.monotonic() + _CLOSING_SECONDS
        if self._fakes:
            self._fakes.ask_to_end()
            while self._fakes.running and time.monotonic() < deadline:
                collect()
        self._next_exchange = float("inf")
        if supervisor.is_up(GATEWAY):
            supervisor.submit(GATEWAY, "close", then=lambda _: None)
            while not supervisor.is_idle(GATEWAY) and time.monotonic() < deadline + 1:
                collect()

    def close(self) -> None:
        if self._fakes:
            self._fakes.close()

    def _recipe(self) -> tuple[Any, ...]:
        self._offered, self._next_probes = 0, 0.0
        return build_gateway, self._opening, dict(self._run.log.ledger.cursors)

    def _probed(self, windows: Rows) -> None:
        self._probes = windows

    def _reported(self, report: Report) -> None:
        run = self._run
        url = base_url(self._opening.settings, report.port)
        if not self.summary:
            self._opening = replace(self._opening, port=report.port)  # so that robots find it after a restart
            self._announce(url)
        self.summary = {"url": url, **report.summary}
        self.reported_at = time.monotonic()
        self._fleet.record(report.segments)
        for robot, version, planned_at in report.first_plans:
            run.effects.planned(version, {robot: planned_at})
        for station in report.summary["robots"].values():
            if not (station.get("armed") and station["activity"] in ("policy", "shadow")):
                run.effects.forget(station["number"])
        for note in [*report.notes, *(self._fakes.deaths() if self._fakes else [])]:
            run.journal.warn(note)

    def _announce(self, url: str) -> None:
        run, keys = self._run, self._opening.keys
        run.journal.record(f"gateway at {url}")
        logger.info(f"console: {url}/#token={keys.token('operator')}")  # in no file of the run
        if count := run.config.robots - run.config.simulated_robots:
            self._fakes = FakeArms(run.config, count, url, keys.token("robot"), run.folder)
        else:
            logger.info(f"for robots and viewers: setfleet tokens {run.folder.path}")
