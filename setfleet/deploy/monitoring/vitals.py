"""A run at one moment, as its metrics show it."""

import hmac
import math
import time
from dataclasses import dataclass, field
from typing import Any

EFFECT_BUCKETS = (0.1, 0.2, 0.3, 0.4, 0.6, 0.8, 1.2, 1.6, 2.5, 5.0, 10.0, 30.0, 120.0, math.inf)  # seconds


@dataclass(frozen=True)
class RobotVitals:
    """Times are those of `time.monotonic`, so that ages keep growing if the run hangs."""

    name: str
    kind: str  # "simulated" or "real"
    up: bool
    steps: int
    teacher_steps: int
    ticks: int
    clips: int
    heard_at: float
    mode: str = "hold"
    weights_published_at: float | None = None
    needs_help_since: float | None = None
    risk: float | None = None


@dataclass(frozen=True)
class Vitals:
    summary: dict[str, Any]
    robots: list[RobotVitals]
    rate_hz: float | None
    effect_counts: list[int]  # in each of EFFECT_BUCKETS
    effect_seconds: float  # their sum
    decisions: dict[str, int] = field(default_factory=dict)  # by kind
    taken_at: float = field(default_factory=time.monotonic)


def scrape_token(secret: str) -> str:
    """It reads the metrics and opens nothing else, so Prometheus need not be given the secret."""
    return hmac.digest(secret.encode(), b"metrics", "sha256").hex()[:32]
