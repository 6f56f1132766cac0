"""Where windows wait to be sampled: the `Table` interface, and its in-memory form."""

from typing import Any, Protocol

import numpy as np

from setfleet.core.arrays import Array, Rows


class Table(Protocol):
    """Holds the newest windows up to its capacity. Older ones remain in the log."""

    def insert(self, windows: Rows) -> None: ...

    def sample(self, count: int, seed: int) -> Rows:
        """Uniformly, with replacement. The table must not be empty. Reverb cannot honour `seed`."""

    def __len__(self) -> int: ...

    def close(self) -> None: ...


def as_bytes(windows: Rows) -> Array:
    """(n,) records -> (n, record size) bytes, which NumPy copies far faster than records."""
    return np.ascontiguousarray(windows).view(np.uint8).reshape(len(windows), windows.dtype.itemsize)


def as_records(packed: Array, dtype: np.dtype[Any]) -> Rows:
    return packed.view(dtype)[:, 0]


class MemoryTable:
    def __init__(self, dtype: np.dtype[Any], capacity: int) -> None:
        self._dtype = dtype
        self._ring = np.empty((capacity, dtype.itemsize), np.uint8)  # takes memory only as it is filled
        self._inserted = 0

    def insert(self, windows: Rows) -> None:
        capacity = len(self._ring)
        slots = (self._inserted + np.arange(len(windows))) % capacity
        self._ring[slots[-capacity:]] = as_bytes(windows)[-capacity:]
        self._inserted += len(windows)

    def sample(self, count: int, seed: int) -> Rows:
        return as_records(
            self._ring[np.random.default_rng(seed).integers(len(self), size=count)], self._dtype
        )

    def __len__(self) -> int:
        return min(self._inserted, len(self._ring))

    def close(self) -> None:
        pass
