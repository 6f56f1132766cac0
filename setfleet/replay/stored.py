"""Makes windows of recorded data, by the same rules as for the run's own steps."""

from collections import defaultdict
from functools import cached_property

import numpy as np

from setfleet.core.arrays import Array, Rows
from setfleet.core.batches import window_dtype
from setfleet.core.records import Segment
from setfleet.core.spec import TaskSpec
from setfleet.replay.ledger import Ledger
from setfleet.replay.radii import RadiusRules
from setfleet.replay.table import as_bytes, as_records
from setfleet.replay.windows import Arrival, WindowBuilder
from setfleet.settings import PolicySettings, SetSettings


class StoredWindows:
    """`add` a whole log, in which episodes follow each other, before reading any of the rest."""

    def __init__(self, spec: TaskSpec, policy: PolicySettings, sets: SetSettings) -> None:
        self.count = 0
        self._dtype = window_dtype(spec, *policy.window_shape)
        self._ledger = Ledger()
        self._rules = RadiusRules(spec.action, sets)
        self._builders: dict[int, WindowBuilder] = defaultdict(
            lambda: WindowBuilder(spec, policy, sets, sets.demonstration_radius)
        )
        self._episode_starts: list[int] = []  # among all steps
        self._packed = bytearray()  # grows in place, where joining arrays would take twice the memory
        self._steps: list[Array] = [np.empty(0, int)]

    def add(self, segment: Segment) -> bool:
        """False for a repeat."""
        before = self._ledger.totals.steps
        if not self._ledger.admit(segment):
            return False
        if not segment.first_step:
            self._episode_starts.append(before)
        for windows in self._builders[segment.robot].add([Arrival(0, segment, self._rules.follow(segment))]):
            self.count += len(windows.rows)
            self._packed += as_bytes(windows.rows).data
            self._steps.append(
                self._episode_starts[-1] + np.array([cursor.step for cursor in windows.cursors])
            )
        return True

    @property
    def total_steps(self) -> int:
        return self._ledger.totals.steps

    @cached_property
    def rows(self) -> Rows:
        packed = np.frombuffer(self._packed, np.uint8).reshape(self.count, self._dtype.itemsize)
        return as_records(packed, self._dtype)

    @cached_property
    def steps(self) -> Array:
        """Of each window's newest observation, counted through all episodes."""
        return np.concatenate(self._steps)

    @property
    def episodes(self) -> Array:
        return np.searchsorted(self._episode_starts, self.steps, "right") - 1

    @property
    def steps_left(self) -> Array:
        """In each window's episode, its own step included."""
        return np.asarray(np.append(self._episode_starts[1:], self.total_steps)[self.episodes] - self.steps)
