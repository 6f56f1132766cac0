"""TensorBoard events, written at once. tensorboardX's own writer blocks for ever after one failed write."""

import time
from collections.abc import Mapping
from pathlib import Path

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter


class EventFile:
    def __init__(self, folder: Path) -> None:
        self._path = folder.absolute() / f"events.out.tfevents.{time.time_ns()}"
        self._records: RecordWriter | None = None

    def write(self, step: int, scalars: Mapping[str, float]) -> None:
        if not self._records:
            self._path.parent.mkdir(exist_ok=True)
            self._records = RecordWriter(str(self._path))
        values = [Summary.Value(tag=name, simple_value=value) for name, value in scalars.items()]
        self._records.write(
            Event(wall_time=time.time(), step=step, summary=Summary(value=values)).SerializeToString()
        )
        self._records.flush()

    def close(self) -> None:
        if self._records:
            self._records.close()
