"""The episode log: every step of a run, once, in an append-only file. All else can be rebuilt from it."""

import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgpack

from setfleet.core.codec import LOG_VERSION, decode_segment, empty_log, encode_segment, is_header
from setfleet.core.errors import FormatError, NewerFormatError
from setfleet.core.frames import frame, intact_frames, is_torn
from setfleet.core.records import Segment, step_dtype
from setfleet.core.spec import TaskSpec
from setfleet.replay.ledger import Ledger


@contextmanager
def _mapped(path: Path) -> Iterator[bytes | mmap.mmap]:
    try:
        file = path.open("rb")
    except OSError as error:
        raise FormatError(f"cannot read the log {path}: {error.strerror}") from error
    with file:
        if not os.fstat(file.fileno()).st_size:
            yield b""  # an empty file cannot be mapped
            return
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield data


def read_payloads(path: Path, offset: int, max_bytes: int) -> tuple[list[bytes], int | None]:
    """Encoded segments from `offset` on, and the offset to continue from, unless the file has ended."""
    payloads = []
    with _mapped(path) as data:
        for _, end, payload in intact_frames(data, offset):
            if not is_header(payload):
                payloads.append(payload)
            if end - offset >= max_bytes:
                return payloads, end
    return payloads, None


class LogReader:
    """Reads any log, however cut or damaged, and never changes it.

    Iterate for the segments that count. Afterwards `ledger` holds the totals and `problems` says
    what was left out.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.ledger = Ledger()
        self.problems: list[str] = []
        self.length = 0  # of the file, without a last frame that was only partly written
        self.spec: TaskSpec | None = None  # None if no header is left
        with _mapped(path) as data:
            first = next(intact_frames(data), None)
            if not first and not is_torn(data[:]):
                raise FormatError(f"{path} is not a log, or no part of it is intact")
        if first and is_header(first.payload):
            header = msgpack.unpackb(first.payload)
            if header["format_version"] > LOG_VERSION:
                raise NewerFormatError(path, header["format_version"])
            self.spec = TaskSpec.from_dict(header["spec"])
        elif first:
            raise FormatError(f"both copies of the header of {path} are damaged")

    def __iter__(self) -> Iterator[Segment]:
        self.ledger = Ledger()
        self.problems = []
        self.length = 0
        dtype = step_dtype(self.spec) if self.spec else None
        with _mapped(self.path) as data:
            for start, end, payload in intact_frames(data):
                self._note_damage_until(start)
                self.length = end
                if dtype and not is_header(payload):
                    segment = decode_segment(payload, dtype)
                    if self.ledger.admit(segment):
                        yield segment
            tail = data[self.length :]
        if tail and is_torn(tail):
            self.problems.append(f"log: the last {len(tail)} bytes are an unfinished write and are left out")
        else:
            self._note_damage_until(self.length + len(tail))
        if not self.spec:
            self.problems.append("log: it ends inside its header, and holds no steps")
        for (robot, episode), steps in self.ledger.set_aside.items():
            self.problems.append(f"log: set aside {steps} later steps of robot {robot}, episode {episode}")

    def _note_damage_until(self, offset: int) -> None:
        if offset > self.length:
            self.problems.append(f"log: bytes {self.length} to {offset} are damaged and are set aside")
        self.length = offset


class EpisodeLog:
    """The one writer of an existing log. What `append` has returned from is on disk."""

    def __init__(self, path: Path, spec: TaskSpec) -> None:
        reader = LogReader(path)
        if reader.spec:
            spec.require_same(reader.spec, str(path))
        for _ in reader:
            pass
        self.ledger = reader.ledger
        self.problems = reader.problems
        self.length = reader.length
        self._path = path
        self._file = path.open("r+b", buffering=0)
        self._file.truncate(self.length)
        self._write(empty_log(spec)[self.length :])  # completes a cut header; syncs what a killed writer left

    def append(self, segments: list[Segment]) -> None:
        """Skips segments that it already has. After an `OSError` nothing has changed, so try again."""
        new = list({(s.robot, s.start): s for s in segments if self.ledger.is_new(s)}.values())
        if new:
            self._write(b"".join(frame(encode_segment(segment)) for segment in new))
        for segment in new:
            self.ledger.admit(segment)

    def read(self, offset: int, max_bytes: int) -> tuple[list[bytes], int]:
        payloads, end = read_payloads(self._path, offset, max_bytes)
        return payloads, end or self.length

    def close(self) -> None:
        self._file.close()

    def _write(self, data: bytes) -> None:
        try:
            written = 0
            while written < len(data):
                written += os.pwrite(self._file.fileno(), data[written:], self.length + written)
            os.fsync(self._file.fileno())
        except OSError:
            self._file.truncate(self.length)
            raise
        self.length += len(data)
