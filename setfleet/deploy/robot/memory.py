"""What a robot remembers between starts: its number, its episode count and whether it is stopped."""

import fcntl
import hashlib
import json
import os
import secrets
from pathlib import Path

from setfleet.core.errors import InputError
from setfleet.core.files import PathLike, read_json, write_atomically
from setfleet.core.records import FIRST_REAL_ROBOT


class Memory:
    """One folder for each name, which one process holds at a time."""

    def __init__(self, root: PathLike | None, name: str) -> None:
        default = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "setfleet")
        digest = hashlib.sha256(name.encode()).hexdigest()[:16]  # a name never becomes a path
        self.folder = Path(root or default).expanduser() / digest
        self._name, self._file, self._latch = name, self.folder / "robot.json", self.folder / "stopped"
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._lock = (self.folder / "lock").open("w")
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            stored = read_json(self._file, default={})
            self.number: int = stored.get(
                "number", FIRST_REAL_ROBOT + secrets.randbelow(2**31 - FIRST_REAL_ROBOT)
            )
            self.next_episode: int = stored.get("next_episode", 0)
            self.note_episode(self.next_episode - 1)
        except BlockingIOError:
            self._lock.close()
            raise InputError(
                f"a robot named {name!r} already runs here; give this one another --name"
            ) from None
        except OSError as error:
            raise InputError(
                f"cannot use {self.folder}: {error.strerror}; choose a folder with --spool"
            ) from error

    def note_episode(self, episode: int) -> None:
        """Before any step of it is stored, so that no later start uses its number again."""
        stored = {"name": self._name, "number": self.number, "next_episode": episode + 1}
        write_atomically(self._file, json.dumps(stored).encode())
        self.next_episode = episode + 1

    @property
    def latched(self) -> str | None:
        """Why the robot is stopped, if it is."""
        return (self._latch.read_text("utf-8") or "stopped") if self._latch.exists() else None

    def busy_neighbours(self) -> list[str]:
        """The names of this computer's other robots that are running or stopped."""
        names = []
        for file in sorted(set(self.folder.parent.glob(f"*/{self._file.name}")) - {self._file}):
            with file.with_name("lock").open("a") as lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    is_busy = file.with_name(self._latch.name).exists()
                except BlockingIOError:
                    is_busy = True
            names += [read_json(file, default={}).get("name", "")] * is_busy
        return names

    def latch(self, reason: str) -> None:
        self._latch.touch()  # an empty file fits on a full disk
        write_atomically(self._latch, reason.encode())

    def unlatch(self) -> None:
        self._latch.unlink(missing_ok=True)

    def close(self) -> None:
        self._lock.close()
