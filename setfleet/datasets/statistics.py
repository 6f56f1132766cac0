"""The statistics by which LeRobot's trainers normalise a feature, gathered in bounded memory."""

from typing import Any

import numpy as np

from setfleet.core.arrays import Array

_PERCENTILES = (1, 10, 50, 90, 99)
_SAMPLE_ROWS = 2**14


class Statistics:
    """Exact, but for the percentiles, which come from a uniform sample of the rows."""

    def __init__(self, size: int, random: np.random.Generator) -> None:
        self._random, self._count = random, 0
        self._low, self._high = np.full(size, np.inf), np.full(size, -np.inf)
        self._mean, self._scatter = np.zeros(size), np.zeros(size)  # the sum of squares about the mean
        self._sample = np.empty((_SAMPLE_ROWS, size), np.float32)

    def add(self, rows: Array) -> None:
        rows = rows.astype(np.float64)
        before = self._count
        self._count += len(rows)
        self._low, self._high = np.minimum(self._low, rows.min(0)), np.maximum(self._high, rows.max(0))
        shift = rows.mean(0) - self._mean
        share = len(rows) / self._count
        self._mean += shift * share
        self._scatter += rows.var(0) * len(rows) + shift**2 * before * share
        numbers = np.arange(before, self._count)  # reservoir sampling: row n takes one of n + 1 slots
        slots = np.where(numbers < _SAMPLE_ROWS, numbers, self._random.integers(numbers + 1))
        kept = slots < _SAMPLE_ROWS
        self._sample[slots[kept]] = rows[kept]

    def summary(self, shape: tuple[int, ...] = (-1,)) -> dict[str, Any]:
        std = np.sqrt(self._scatter / self._count)
        figures = {"min": self._low, "max": self._high, "mean": self._mean, "std": std}
        for percent in _PERCENTILES:
            figures[f"q{percent:02d}"] = np.percentile(self._sample[: self._count], percent, axis=0)
        return {name: values.reshape(shape).tolist() for name, values in figures.items()}
