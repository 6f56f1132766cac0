"""The table on a Reverb server, which this process starts and no other can reach."""

import os
import tempfile
from collections import deque
from typing import Any

import numpy as np

from setfleet.core.arrays import Array, Rows
from setfleet.replay.private_port import admit_again, admit_no_more, confine_to_loopback, free_port
from setfleet.replay.table import as_bytes, as_records

os.environ.setdefault("KERAS_HOME", os.devnull)  # else importing TensorFlow writes to the home folder
os.environ.update(no_grpc_proxy="127.0.0.1")  # else gRPC dials even its own process through $http_proxy

import reverb
import tensorflow as tf

_TABLE = "windows"
_TIMEOUT_MS = 30_000
_WINDOWS_PER_FLUSH = 1000
_BLOCK_BYTES = 2**18  # windows are drawn in blocks of about this size, which is ten times as fast as singly


class ReverbTable:
    """Server and client share a process, so neither outlives the other.

    That matters because most of Reverb's calls wait for ever on a dead server.
    """

    def __init__(self, dtype: np.dtype[Any], capacity: int) -> None:
        self._dtype = dtype
        self._capacity = capacity
        self._size = 0
        table = reverb.Table(
            _TABLE,
            sampler=reverb.selectors.Uniform(),
            remover=reverb.selectors.Fifo(),
            max_size=capacity,
            rate_limiter=reverb.rate_limiters.MinSize(1),  # the learner paces itself
        )
        self.port = free_port()  # Reverb's own search listens on every interface
        # Reverb insists on a checkpoint folder. The log replaces its checkpoints, so none is written.
        with tempfile.TemporaryDirectory() as unused:
            self._server = reverb.Server(
                [table], self.port, checkpointer=reverb.checkpointers.DefaultCheckpointer(unused)
            )
        confine_to_loopback(self.port)
        self._address = f"127.0.0.1:{self.port}"
        client = reverb.Client(self._address)
        client.server_info(timeout=_TIMEOUT_MS // 1000)  # connects
        admit_no_more(self.port)
        self._writer = client.trajectory_writer(num_keep_alive_refs=1)
        self._unsent: deque[Array] = deque(maxlen=capacity)
        self._blocks: Any = None
        self._drawn: Array = np.empty((0, dtype.itemsize), np.uint8)

    def insert(self, windows: Rows) -> None:
        """They go to the server at the next `sample`, so a rebuild sends none that it would then evict."""
        self._unsent.extend(as_bytes(windows))  # arrays, because Reverb drops the trailing zeros of `bytes`
        self._size = min(self._capacity, self._size + len(windows))

    def sample(self, count: int, seed: int) -> Rows:
        """Up to three blocks are drawn ahead, so the newest windows take a moment to appear."""
        if self._unsent:
            self._send()
        self._blocks = self._blocks or self._stream_blocks()
        while len(self._drawn) < count:
            self._drawn = np.concatenate([self._drawn, next(self._blocks).numpy()])
        taken, self._drawn = self._drawn[:count], self._drawn[count:]
        return as_records(taken, self._dtype)

    def __len__(self) -> int:
        return self._size

    def close(self) -> None:
        self._blocks = None
        self._writer.close()
        self._server.stop()

    def _send(self) -> None:
        for count in range(1, len(self._unsent) + 1):
            self._writer.append(self._unsent.popleft())
            self._writer.create_item(_TABLE, priority=1.0, trajectory=self._writer.history[-1])
            if count % _WINDOWS_PER_FLUSH == 0 or not self._unsent:
                self._writer.end_episode(timeout_ms=_TIMEOUT_MS)  # flushes, and forgets the writer's history

    def _stream_blocks(self) -> Any:
        block = min(512, max(16, _BLOCK_BYTES // self._dtype.itemsize))
        samples = reverb.TrajectoryDataset(
            self._address,
            _TABLE,
            dtypes=tf.uint8,
            shapes=tf.TensorShape([self._dtype.itemsize]),
            max_in_flight_samples_per_worker=block,
            num_workers_per_iterator=1,
            rate_limiter_timeout_ms=_TIMEOUT_MS,
        )
        options = tf.data.Options()
        options.autotune.enabled = False  # it would grow the buffers, and with them the samples' age
        options.threading.private_threadpool_size = 1
        blocks = samples.batch(block).map(lambda sample: sample.data).with_options(options)
        admit_again(self.port)  # for a moment, since a dataset makes a connection of its own
        try:
            return iter(blocks)
        finally:
            admit_no_more(self.port)
