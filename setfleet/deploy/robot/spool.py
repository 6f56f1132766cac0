"""Keeps a robot's steps on its own disk until the run's log has them."""

import os
import threading
from collections import deque
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from setfleet.core.codec import decode_segment, empty_log, encode_segment
from setfleet.core.files import sync_folder, write_atomically
from setfleet.core.frames import frame, intact_frames
from setfleet.core.records import Cursor, Mode, Outcome, Segment, step_dtype
from setfleet.core.spec import TaskSpec
from setfleet.deploy.robot.memory import Memory

_FILE_BYTES = 2**24
_RETRY_SECONDS = 0.5


class _Entry(NamedTuple):
    episode: int
    end: Cursor
    path: Path
    offset: int  # of the payload
    size: int


class Spool:
    """A thread does the writing, so a slow disk delays no tick. Only what is on disk is ever sent.

    Each run has a folder of its own, so steps can reach no other run than the one that they were taken in.
    """

    def __init__(self, memory: Memory, run: str, spec: TaskSpec, max_bytes: int) -> None:
        self.run, self.folder = run, memory.folder / run
        self.keeps_untaught = True  # episodes; not under a gateway that records nothing
        self.on_written: Callable[[], None] = lambda: None
        self._memory, self._max_bytes = memory, max_bytes
        self._entries: deque[_Entry] = deque()
        self._bytes = 0
        self._waiting: deque[Segment] = deque()
        self._changed = threading.Condition()
        self._error: str | None = None
        self._closed = self._taught = False
        self._file: Path | None = None
        self._length = 0  # of that file
        self.folder.mkdir(exist_ok=True)
        if not (header := self.folder / "header").exists():  # with it, the frames are a log
            write_atomically(header, empty_log(spec))
        dtype = step_dtype(spec)
        for path in sorted(self.folder.glob("*.frames")):
            for _, end, payload in intact_frames(path.read_bytes()):
                self._index(decode_segment(payload, dtype), path, end, len(payload))
        self._thread = threading.Thread(target=self._write_all, daemon=True)
        self._thread.start()

    @property
    def problem(self) -> str | None:
        """Why no more steps should be taken."""
        return self._error or ("the spool is full" if self._bytes >= self._max_bytes else None)

    @property
    def is_empty(self) -> bool:
        return not self._waiting and not self._entries

    def put(self, segment: Segment) -> None:
        with self._changed:
            self._waiting.append(segment)
            self._changed.notify()

    def read(self, after: Cursor, max_bytes: int, most: int | None = None) -> tuple[list[bytes], Cursor]:
        """The next encoded segments, and where they end."""
        payloads: list[bytes] = []
        with self._changed:
            for entry in islice((entry for entry in self._entries if entry.end > after), most):
                if payloads and (max_bytes := max_bytes - entry.size) < 0:
                    break
                with entry.path.open("rb") as file:
                    payloads.append(os.pread(file.fileno(), entry.size, entry.offset))
                after = entry.end
        return payloads, after

    def acknowledge(self, logged: Cursor) -> None:
        with self._changed:
            while self._entries and self._entries[0].end <= logged:
                self._forget(self._entries.popleft(), self._entries[0] if self._entries else None)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()

    def _forget(self, entry: _Entry, neighbour: _Entry | None) -> None:
        self._bytes -= entry.size
        if entry.path != self._file and not (neighbour and neighbour.path == entry.path):
            entry.path.unlink(missing_ok=True)

    def _index(self, segment: Segment, path: Path, end: int, size: int) -> None:
        self._entries.append(_Entry(segment.episode, segment.end, path, end - size, size))
        self._bytes += size

    def _write_all(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._closed)
                if not self._waiting or (self._closed and self._error):
                    return self._leave_file()
            try:
                self._write(self._waiting[0])
            except OSError as error:
                self._error = f"the spool cannot be written: {error.strerror}"
                with self._changed:
                    self._changed.wait(_RETRY_SECONDS)
                continue
            self._error = None
            self._waiting.popleft()
            self.on_written()

    def _write(self, segment: Segment) -> None:
        if segment.episode >= self._memory.next_episode:
            self._memory.note_episode(segment.episode)
            self._taught = False
        if not self._file:
            path = self.folder / f"{segment.episode:010d}-{segment.first_step:010d}.frames"
            path.touch()
            sync_folder(self.folder)
            self._file, self._length = path, 0
        payload = encode_segment(segment)
        with self._file.open("r+b") as file:
            file.seek(self._length)  # over whatever a failed write has left
            end = self._length + file.write(frame(payload))
            file.flush()
            os.fsync(file.fileno())
        self._taught |= bool(np.isin(segment.steps["mode"], (Mode.TAKEOVER, Mode.PLAY)).any())
        with self._changed:
            self._length = end
            ended = segment.outcome is not Outcome.RUNNING
            self._index(segment, self._file, end, len(payload))
            if ended or end >= _FILE_BYTES:
                self._leave_file()
            unwanted = ended and not (self.keeps_untaught or self._taught)
            while unwanted and self._entries and self._entries[-1].episode == segment.episode:
                self._forget(self._entries.pop(), self._entries[-1] if self._entries else None)

    def _leave_file(self) -> None:
        if self._file and not (self._entries and self._entries[-1].path == self._file):
            self._file.unlink(missing_ok=True)
        self._file = None
