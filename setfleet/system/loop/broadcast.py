"""Publishes weights. The newest bundle replaces the one before, so a slow reader never builds a queue."""

import bisect
import time
from collections import deque
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from setfleet.core.files import read_json, write_json
from setfleet.deploy.monitoring.vitals import EFFECT_BUCKETS
from setfleet.policy.bundle import Bundle
from setfleet.system.processes.layout import Layout

_VERSIONS_PER_WRITE = 100
_VERSIONS_REMEMBERED = 50_000
_LATENCY_SAMPLES = 10_000


def _have_same_weights(first: Bundle, second: Bundle) -> bool:
    return (first.updates, first.checksum) == (second.updates, second.checksum)


class Broadcast:
    """Versions are reserved on disk before use, so none is given twice, whatever dies."""

    def __init__(self, layout: Layout, counter: Path, at_least: int) -> None:
        self.bundle: Bundle | None = None
        self.shared: Any = None  # the layout's stand-in for `bundle`
        self.pinned: Any = None  # the same for the version that robots were rolled back to, if they were
        self.published_at = time.monotonic()
        self._published: list[tuple[int, float]] = []
        self._retired = 0
        self._layout = layout
        self._counter = counter
        self._version = self._reserved = max(at_least, read_json(counter, default=0))

    def stamp(self, bundle: Bundle) -> Bundle:
        """Gives weights their version: that of the published ones if they are the same, else a new one."""
        published = self.bundle
        if published and published.version > self._retired and _have_same_weights(published, bundle):
            return published
        if self._version == self._reserved:
            write_json(self._counter, self._reserved + _VERSIONS_PER_WRITE)
            self._reserved += _VERSIONS_PER_WRITE
        self._version += 1
        return replace(bundle, version=self._version)

    def retire(self) -> int:
        """Returns the newest version so far. Whatever is stamped next gets a later one."""
        self._retired = self._version
        return self._version

    def publish(self, stamped: Bundle) -> None:
        self.bundle, self.shared = stamped, self._layout.share(stamped)
        self.published_at = time.monotonic()
        self._published.append((stamped.version, self.published_at))
        del self._published[:-_VERSIONS_REMEMBERED]

    def time_of(self, version: int) -> float | None:
        """When it was published. For one older than is remembered, the earliest time that is."""
        place = bisect.bisect(self._published, (version,))
        return self._published[place][1] if version and place < len(self._published) else None


class EffectMeter:
    """Correction to effect: from the step that completes a window to that robot's first plan from weights
    that were trained on it. Both times are on the robot's clock.
    """

    def __init__(self) -> None:
        self.counts = [0] * len(EFFECT_BUCKETS)
        self.total_seconds = 0.0
        self._waiting: dict[int, deque[tuple[int, float]]] = {}  # by robot: (version, completed at)
        self._since: dict[int, float] = {}  # by robot: its first plan; older windows predate this start
        self._seconds: deque[float] = deque(maxlen=_LATENCY_SAMPLES)

    def trained(self, version: int, first_uses: list[tuple[int, float]]) -> None:
        for robot, completed_at in first_uses:
            if completed_at >= self._since.get(robot, np.inf):
                self._waiting[robot].append((version, completed_at))

    def planned(self, version: int, first_plans: dict[int, float]) -> None:
        for robot, planned_at in first_plans.items():
            self._since.setdefault(robot, planned_at)
            waiting = self._waiting.setdefault(robot, deque(maxlen=_LATENCY_SAMPLES))
            while waiting and waiting[0][0] <= version:
                self._seconds.append(seconds := planned_at - waiting.popleft()[1])
                self.counts[bisect.bisect_left(EFFECT_BUCKETS, seconds)] += 1
                self.total_seconds += seconds

    def forget(self, robot: int) -> None:
        """For one that makes no plans for now, so that its wait says nothing about the learner."""
        self._waiting.pop(robot, None)
        self._since.pop(robot, None)

    def p95(self) -> float | None:
        return round(float(np.percentile(self._seconds, 95)), 3) if self._seconds else None
