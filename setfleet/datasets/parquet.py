"""Rows of Parquet files as NumPy arrays, without holding a whole file in memory."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from setfleet.core.arrays import Array
from setfleet.core.errors import FormatError
from setfleet.datasets.observations import NUMERIC_KINDS

_BUFFER_BYTES, _BATCH_ROWS, _BATCH_PICTURES = 2**20, 1024, 16


def open_file(path: Path) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(path, buffer_size=_BUFFER_BYTES, pre_buffer=False)
    except FileNotFoundError:
        raise FormatError(f"{path} is missing") from None
    except pa.ArrowInvalid as error:
        raise FormatError(f"{path} is empty, cut short or not Parquet") from error


def read_pieces(path: Path, columns: list[str], lengths: Iterable[int]) -> Iterator[dict[str, Array]]:
    """Consecutive pieces of the file, with each column as (rows, values)."""
    with open_file(path) as file:
        if absent := set(columns) - set(file.schema_arrow.names):
            raise FormatError(f"{path} has no column {min(absent)}")
        batches = file.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False)
        pending: list[pa.RecordBatch] = []
        for length in lengths:
            while sum(map(len, pending)) < length:
                pending.append(next(batches))
            table = pa.Table.from_batches(pending)
            yield {name: _as_rows(table[name][:length].combine_chunks(), name) for name in columns}
            pending = table.slice(length).to_batches()


def read_cells(path: Path, column: str, start: int, stop: int) -> Iterator[Any]:
    """One at a time, for a column whose cells are large."""
    with open_file(path) as file:
        ends = np.cumsum([file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)])
        first = int(np.searchsorted(ends, start, side="right"))
        row = int(ends[first - 1]) if first else 0
        for batch in file.iter_batches(_BATCH_PICTURES, range(first, len(ends)), [column], use_threads=False):
            yield from batch[column][max(0, start - row) : stop - row].to_pylist()
            row += len(batch)
            if row >= stop:
                return


def as_column(values: Array) -> pa.Array:
    """(T, 1) or (T,) as scalars and (T, n) as lists of fixed size, which is how LeRobot has them."""
    flat = pa.array(values.ravel())
    return flat if len(flat) == len(values) else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])


def _as_rows(cells: pa.Array, name: str) -> Array:
    rows = len(cells)
    cells = cells.storage if isinstance(cells, pa.ExtensionArray) else cells
    while not cells.null_count and hasattr(cells, "value_lengths"):  # a list of any kind
        if len(cells.value_lengths().unique()) > 1:
            raise FormatError(f"the rows of {name} differ in length")
        cells = cells.flatten()
    if cells.null_count:
        raise FormatError(f"{name} has empty cells")
    values: Array = cells.to_numpy(zero_copy_only=False)
    if values.dtype.kind not in NUMERIC_KINDS:
        raise FormatError(f"{name} holds no numbers")
    return values.reshape(rows, -1)
