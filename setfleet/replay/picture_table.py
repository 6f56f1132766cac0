"""Keeps the pictures of windows beside a table, which would spend most of its time copying them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from setfleet.core.arrays import Rows
from setfleet.replay.table import Table, as_bytes, as_records


class PictureTable:
    """The inner table holds each window's set and state, with a serial number that finds its pictures."""

    def __init__(
        self,
        make: Callable[[np.dtype[Any], int], Table],
        dtype: np.dtype[Any],
        capacity: int,
        picture_bytes: int,
    ) -> None:
        self._dtype, self._split = dtype, dtype.itemsize - picture_bytes
        self._entry = np.dtype([("serial", "<i8"), ("rest", "u1", (self._split,))])
        self._table = make(self._entry, capacity)
        self._pictures = np.empty((capacity, picture_bytes), np.uint8)  # a ring
        self._inserted = 0

    def insert(self, windows: Rows) -> None:
        packed = as_bytes(windows)
        entries: Rows = np.empty(len(windows), self._entry)
        entries["serial"] = self._inserted + np.arange(len(windows))
        entries["rest"] = packed[:, : self._split]
        newest = slice(-len(self._pictures), None)
        self._pictures[entries["serial"][newest] % len(self._pictures)] = packed[newest, self._split :]
        self._inserted += len(windows)
        self._table.insert(entries)

    def sample(self, count: int, seed: int) -> Rows:
        packed = np.empty((count, self._dtype.itemsize), np.uint8)
        filled = 0
        while filled < count:
            entries = self._table.sample(count - filled, seed)
            # One that the table drew ahead may have been evicted since, and its pictures overwritten.
            entries = entries[entries["serial"] >= self._inserted - len(self._pictures)]
            packed[filled : filled + len(entries), : self._split] = entries["rest"]
            for serial in entries["serial"].tolist():
                packed[filled, self._split :] = self._pictures[serial % len(self._pictures)]
                filled += 1
        return as_records(packed, self._dtype)

    def __len__(self) -> int:
        return len(self._table)

    def close(self) -> None:
        self._table.close()
