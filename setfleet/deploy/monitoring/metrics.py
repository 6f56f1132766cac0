"""A run's Prometheus endpoint. The only module that imports prometheus-client."""

import hmac
import socket
import socketserver
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, make_server

from prometheus_client import CollectorRegistry, Metric, make_wsgi_app
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.exposition import ThreadingWSGIServer
from prometheus_client.utils import floatToGoString

from setfleet.core.errors import InputError
from setfleet.core.tokens import secret, strong_secret
from setfleet.deploy.monitoring.vitals import EFFECT_BUCKETS, RobotVitals, Vitals, scrape_token
from setfleet.deploy.robot.address import is_loopback

_MODES = ("autonomous", "takeover", "hold", "play", "fault")
_DECISIONS = ("promote", "rollback", "retract", "stop")
Values = float | None | Mapping[Any, float | None]  # one, or one for each label or tuple of labels


def _family(name: str, meaning: str, values: Values, *labels: str) -> Metric:
    """A counter if its name ends in `_total`. What is not known yet is left out, not shown as zero."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"setfleet_{name}", meaning, labels=labels)
    for key, value in values.items() if isinstance(values, Mapping) else [((), values)]:
        if value is not None:
            family.add_metric([key] if isinstance(key, str) else key, value)
    return family


def _of_robots(robots: list[RobotVitals], now: float) -> Iterator[Metric]:
    """A robot that is down has no mode, weight age or loop: its last ones would look like health."""
    everyone = {(robot.name, robot.kind): robot for robot in robots}
    up = {key: robot for key, robot in everyone.items() if robot.up}
    families: list[tuple[str, str, Values]] = [
        ("up", "Whether the robot can be reached.", {k: r.up for k, r in everyone.items()}),
        (
            "heartbeat_age_seconds",
            "Since it was last heard.",
            {k: now - r.heard_at for k, r in everyone.items()},
        ),
        ("steps_total", "Its steps in the log.", {k: r.steps for k, r in everyone.items()}),
        (
            "teacher_steps_total",
            "Those that a teacher drove.",
            {k: r.teacher_steps for k, r in everyone.items()},
        ),
        ("ticks_total", "Turns of its control loop.", {k: r.ticks for k, r in up.items()}),
        ("limit_clips_total", "Actions that its limits changed.", {k: r.clips for k, r in up.items()}),
        (
            "weight_age_seconds",
            "Since the weights that it runs were published.",
            {k: r.weights_published_at and now - r.weights_published_at for k, r in up.items()},
        ),
        ("risk", "0 is usual in a success; from 1 it asks for help.", {k: r.risk for k, r in up.items()}),
        (
            "help_wait_seconds",
            "For how long it has needed a person, with none claiming it.",
            {k: now - (r.needs_help_since or now) for k, r in everyone.items()},
        ),
    ]
    for name, meaning, values in families:
        yield _family(f"robot_{name}", meaning, values, "robot", "kind")
    modes = {(*key, mode): robot.mode == mode for key, robot in up.items() for mode in _MODES}
    yield _family("robot_mode", "1 for the mode that the robot is in.", modes, "robot", "kind", "mode")
    unanswered = sum(robot.needs_help_since is not None for robot in robots)
    yield _family("unanswered_help_requests", "Robots that need a person and have none.", unanswered)


def _of_learning(vitals: Vitals) -> Iterator[Metric]:
    summary, rate = vitals.summary, vitals.rate_hz
    low, high = summary["interval"] or (None, None)
    successes = summary["successful_episodes"]
    outcomes = {
        "success": successes,
        "failure": summary["episodes"] - successes,
        "aborted": summary["aborted_episodes"],
    }
    yield _family("unassisted_success_ratio", "Of the latest evaluation.", summary["success"])
    yield _family("unassisted_success_low_ratio", "The lower end of its 95% interval.", low)
    yield _family("unassisted_success_high_ratio", "The upper end of its 95% interval.", high)
    yield _family("episodes_total", "In the log, with or without help.", outcomes, "outcome")
    yield _family("steps_total", "In the log.", summary["env_steps"])
    yield _family("teacher_steps_total", "Those that a teacher drove.", summary["teacher_steps"])
    yield _family(
        "teacher_seconds_total", "Those steps at the task's rate.", rate and summary["teacher_steps"] / rate
    )
    yield _family("loss", "Of the latest updates.", summary["loss"])
    yield _family("set_radius", "The mean radius in the latest batches, normalised.", summary["set_radius"])
    yield _family("inside_set_ratio", "How often the policy was already in its set.", summary["inside_share"])


def _of_pipeline(vitals: Vitals) -> Iterator[Metric]:
    summary = vitals.summary
    decisions = {kind: vitals.decisions.get(kind, 0) for kind in _DECISIONS}
    workers = summary["workers"]
    weights = (summary["gateway"] or {}).get("weights", {})
    # Gauges, because a retraction lowers these two.
    yield _family("windows", "Training examples made from the log.", summary["windows"])
    yield _family("dropped_windows", "Not in the table, by reason.", summary["dropped_windows"], "reason")
    yield _family(
        "updates_total", "Made since the start, those made again included.", summary["updates_since_start"]
    )
    yield _family("backlog_updates", "Earned and not yet made.", summary["backlog"])
    requested = summary["updates"] + summary["backlog"] + summary["forgiven_updates"]
    ratios = {"requested": requested, "achieved": summary["updates"]}
    steps = max(1, summary["env_steps"])
    yield _family(
        "updates_per_step", "Over the whole run.", {k: n / steps for k, n in ratios.items()}, "kind"
    )
    yield _family("learner_seconds_total", "The learner's time, by use.", summary["learner_seconds"], "use")
    yield _family(
        "component_up", "Whether it runs.", {name: w["up"] for name, w in workers.items()}, "component"
    )
    yield _family(
        "restarts_total", "After failures.", {name: w["restarts"] for name, w in workers.items()}, "component"
    )
    yield _family(
        "rejected_versions_total", "That the gate kept from real robots.", weights.get("rejected", 0)
    )
    yield _family("decisions_total", "That people made.", decisions, "what")
    yield _family("disk_free_bytes", "On the run folder's disk.", summary["disk_free_bytes"])
    yield _family("figures_age_seconds", "Of all these figures.", time.monotonic() - vitals.taken_at)
    yield _family("log_bytes", "The size of the episode log.", summary["log_bytes"])
    yield HistogramMetricFamily(
        "setfleet_correction_to_effect_seconds",
        "From the step that completes a window to its robot's first plan from weights trained on it.",
        list(zip(map(floatToGoString, EFFECT_BUCKETS), accumulate(vitals.effect_counts), strict=True)),
        vitals.effect_seconds,
    )


class _Unlogged(WSGIRequestHandler):
    timeout = 10

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Endpoint:
    """Set `vitals` whenever there are new ones. A scrape only reads them, so it cannot hold up the run."""

    def __init__(self, host: str, port: int) -> None:
        self.vitals: Vitals | None = None
        self._token = secret() if is_loopback(host) else strong_secret(f"to serve metrics on {host}")
        registry = CollectorRegistry()
        registry.register(self)
        self._app = make_wsgi_app(registry)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        # Binding would otherwise ask a name server for this machine's name.
        members = {"address_family": family, "server_bind": _bind_without_lookup}
        try:
            self._server: ThreadingWSGIServer = make_server(
                host, port, self._answer, type("Server", (ThreadingWSGIServer,), members), _Unlogged
            )
        except OSError as error:
            raise InputError(f"cannot serve metrics on {host}, port {port}: {error.strerror}") from error
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self._server.server_port}/metrics"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def collect(self) -> Iterator[Metric]:
        if vitals := self.vitals:
            yield from _of_robots(vitals.robots, time.monotonic())
            yield from _of_learning(vitals)
            yield from _of_pipeline(vitals)

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        given = environ.get("HTTP_AUTHORIZATION", "").encode("latin-1")
        known = (f"Bearer {token}".encode() for token in (self._token, scrape_token(self._token)))
        if self._token and not any(hmac.compare_digest(given, one) for one in known):
            start_response("401 Unauthorized", [("WWW-Authenticate", "Bearer")])
            return [b"wrong or missing token\n"]
        answer: Iterable[bytes] = self._app(environ, start_response)
        return answer


def _bind_without_lookup(server: Any) -> None:
    socketserver.TCPServer.server_bind(server)
    server.server_name, server.server_port = server.server_address[:2]
    server.setup_environ()
