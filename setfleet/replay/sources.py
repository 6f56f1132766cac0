"""What a run learns from beside its trusted corrections: recorded data, poor teachers and free play."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from setfleet.core.arrays import Array, Rows
from setfleet.core.batches import window_dtype
from setfleet.core.records import Mode, Segment
from setfleet.core.spec import TaskSpec
from setfleet.replay.mixture import LivePool, NoiseWindows, Pool, StoredPool, chances, draw_times
from setfleet.replay.stored import StoredWindows
from setfleet.replay.table import MemoryTable, Table, as_bytes
from setfleet.replay.windows import Windows
from setfleet.settings import DataSource, PolicySettings, SetSettings

_PLAY_CAPACITY = 10_000  # observations


class Mix(NamedTuple):
    taken: list[Array]  # packed windows for the last places of a batch; the rest are for trusted corrections
    times: Array | None = None  # for every place
    poor: Array | None = None


class Sources:
    def __init__(
        self,
        trusted: Table,
        spec: TaskSpec,
        policy: PolicySettings,
        sets: SetSettings,
        data: Sequence[DataSource],
        annotations: Mapping[int, NoiseWindows],
    ) -> None:
        """`annotations` have a value for each step, and are keyed by their source's place in `data`."""
        self._data, self._annotations = data, annotations
        self._steps = steps = policy.diffusion_steps
        self._trusted = LivePool(trusted, NoiseWindows(np.array(0), np.array(0)), steps)
        self._files = {n: StoredWindows(spec, policy, sets) for n, source in enumerate(data) if source.path}
        dtype = window_dtype(spec, *policy.window_shape)
        self._teachers = {
            source.teacher: LivePool(MemoryTable(dtype, sets.capacity), NoiseWindows.of(source, steps), steps)
            for source in data
            if source.teacher is not None
        }
        self._play = MemoryTable(spec.observation_dtype, _PLAY_CAPACITY) if spec.images else None

    @property
    def stored_windows(self) -> int:
        return sum(file.count for file in self._files.values())

    def windows_of(self, source: int) -> int:
        return self._files[source].count

    def add_stored(self, source: int, segment: Segment) -> bool:
        """False for a repeat."""
        if is_new := self._files[source].add(segment):
            self.keep_play(segment)
        return is_new

    def keep_play(self, segment: Segment) -> None:
        if self._play is not None and (playing := segment.steps["mode"] == Mode.PLAY.value).any():
            self._play.insert(segment.steps["observation"][playing])

    def divert(self, windows: Windows) -> Windows:
        """Keeps the windows of teachers that are sources of their own, and returns the others."""
        for name in self._teachers.keys() & windows.teachers:
            theirs = np.array([teacher == name for teacher in windows.teachers])
            self._teachers[name].table.insert(windows.rows[theirs])
            windows = windows.where(~theirs)
        return windows

    def cover_every_time(self) -> bool:
        """From here on, no stored data may be added."""
        return bool(self._chances().sum(axis=1).all())

    def draw(self, size: int, seed: int) -> Mix:
        if not self._data:
            return Mix([])
        random = np.random.default_rng([seed, 1])  # not the stream of the trusted table
        trusted, *others = draw_times(self._chances(), size, random)
        pairs = zip(self._pools, others, random.integers(2**63, size=len(others)).tolist(), strict=True)
        taken = [pool.take(times, own_seed) for pool, times, own_seed in pairs if len(times)]
        poor = np.repeat(
            [False, *(source.is_restricted for source in self._data)], [len(trusted), *map(len, others)]
        )
        return Mix(taken, np.concatenate([trusted, *others]), poor)

    def play(self, size: int, seed: int) -> Rows | None:
        return self._play.sample(size, seed) if self._play else None

    def _chances(self) -> Array:
        return chances([self._trusted, *self._pools], [1.0, *(source.weight for source in self._data)])

    @cached_property
    def _pools(self) -> list[Pool]:
        return [
            self._stored_pool(n) if source.teacher is None else self._teachers[source.teacher]
            for n, source in enumerate(self._data)
        ]

    def _stored_pool(self, source: int) -> StoredPool:
        file = self._files[source]
        edges = NoiseWindows.of(self._data[source], self._steps, self._annotations.get(source))
        own = NoiseWindows(*(np.broadcast_to(edge, file.total_steps)[file.steps] for edge in edges))
        return StoredPool(as_bytes(file.rows), own, self._steps)
