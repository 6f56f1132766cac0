"""Ambient Diffusion Policy (arXiv 2606.12365): which source may teach at which diffusion time.

Noise hides a poor source's faults from `t_min` up. Below `t_max` a denoiser looks only at neighbouring
steps, so a wrong goal does no harm. The time is drawn first and the source second; the other way round
would starve the times that few sources cover.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, Self

import numpy as np

from setfleet.core.arrays import Array
from setfleet.replay.table import Table, as_bytes
from setfleet.settings import DataSource


class NoiseWindows(NamedTuple):
    """A sample is admissible at diffusion time t if t >= t_min or t < t_max. One value, or one per sample."""

    t_min: Array
    t_max: Array

    @classmethod
    def of(cls, source: DataSource, steps: int, annotated: Self | None = None) -> Self:
        """What the source states wins over its annotation. A `t_max` alone closes the high window."""
        t_min, t_max = annotated or (0 if source.t_max is None else steps, 0)
        t_min = t_min if source.t_min is None else source.t_min
        t_max = t_max if source.t_max is None else source.t_max
        return cls(*np.broadcast_arrays(t_min, np.minimum(t_max, t_min)))  # so that the two never overlap

    def counts(self, steps: int) -> tuple[Array, Array]:
        """At each time, how many samples are in their high window, and how many in their low one."""
        high, low = (np.searchsorted(np.sort(np.ravel(edge)), np.arange(steps), "right") for edge in self)
        return high, np.size(self.t_max) - low


class Pool(Protocol):
    def shares(self) -> Array:
        """(diffusion steps,): the share of its windows that is admissible at each time."""

    def take(self, times: Array, seed: int) -> Array:
        """One packed window for each time, uniformly from those that are admissible at it."""


class LivePool:
    """Corrections from this run, all with the same noise windows."""

    def __init__(self, table: Table, windows: NoiseWindows, steps: int) -> None:
        self.table = table
        self._admissible = np.add(*windows.counts(steps))

    def shares(self) -> Array:
        return np.asarray(self._admissible * bool(len(self.table)))

    def take(self, times: Array, seed: int) -> Array:
        return as_bytes(self.table.sample(len(times), seed))


class StoredPool:
    """Windows that never change, each with noise windows of its own."""

    def __init__(self, packed: Array, windows: NoiseWindows, steps: int) -> None:
        self._packed = packed
        self._high, self._low = windows.counts(steps)
        # In these orders, those that are admissible at any time come first.
        self._by_t_min, self._by_t_max = (
            np.argsort(key, kind="stable") for key in (windows.t_min, -windows.t_max)
        )

    def shares(self) -> Array:
        return np.asarray((self._high + self._low) / max(1, len(self._packed)))

    def take(self, times: Array, seed: int) -> Array:
        high = self._high[times]
        ranks = np.random.default_rng(seed).integers(high + self._low[times])
        return np.asarray(
            self._packed[np.where(ranks < high, self._by_t_min[ranks], self._by_t_max[ranks - high])]
        )


def chances(pools: Sequence[Pool], weights: Sequence[float]) -> Array:
    """(diffusion steps, pools), before they are divided by each row's sum."""
    return np.column_stack([weight * pool.shares() for pool, weight in zip(pools, weights, strict=True)])


def draw_times(chances: Array, count: int, random: np.random.Generator) -> list[Array]:
    """`count` uniform times, shared out among the pools."""
    times = random.integers(len(chances), size=count)
    running = chances.cumsum(axis=1)[times]
    chosen = (random.random((count, 1)) * running[:, -1:] >= running).sum(axis=1)
    return [times[chosen == pool] for pool in range(chances.shape[1])]
