"""The files of one run, and the lock that gives them a single writer."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock

from setfleet.core.errors import FormatError, InputError

PathLike = str | os.PathLike[str]
Summary = dict[str, Any]
_LOCK_WAIT_SECONDS = 0.5  # `is_running` holds the lock for an instant


def write_atomically(path: Path, content: bytes, durable: bool = True) -> None:
    """Readers see the old content or the new, whenever the writer dies."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError:
        partial.unlink(missing_ok=True)
        raise
    if durable:
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def write_json(path: Path, content: Any, durable: bool = True) -> None:
    write_atomically(path, json.dumps(content, indent=2).encode() + b"\n", durable)


def read_json(path: Path, default: Any) -> Any:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        return default
    except ValueError as error:
        raise FormatError(f"{path} is damaged: {error}") from error


class RunFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.toml"
        self.packages = self.path / "packages.json"
        self.log = self.path / "episodes.log"
        self.checkpoints = self.path / "checkpoints"
        self.policy = self.path / "policy.safetensors"
        self.mentor = self.path / "teacher.safetensors"
        self.version_counter = self.path / "version-counter.json"
        self.results = self.path / "results.csv"
        self.events = self.path / "events.txt"
        self.summary = self.path / "summary.json"
        self.stop_request = self.path / ".stop"
        self.robots_request = self.path / ".robots"
        self._lock = self.path / ".lock"

    def require_run(self) -> None:
        if not self.config.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no {self.config.name}")

    def require_unused(self) -> None:
        if self.config.exists():
            raise InputError(f"{self.path} already holds a run; add --resume, or choose another --out")
        leftovers = (self._lock.name, f".{self.config.name}.partial")
        if self.path.is_file() or any(entry.name not in leftovers for entry in self.path.glob("*")):
            raise InputError(f"{self.path} is not an empty folder; choose another --out")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system releases the lock when its holder dies, so it is never stale."""
        lock = filelock.FileLock(self._lock)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=_LOCK_WAIT_SECONDS)
        except filelock.Timeout:
            raise InputError(f"{self.path} is in use by another setfleet process") from None
        except OSError as error:
            raise InputError(f"cannot write to {self.path}: {error.strerror}") from error
        try:
            yield
        finally:
            lock.release()

    def is_running(self) -> bool:
        try:
            with filelock.FileLock(self._lock, blocking=False):
                return False
        except filelock.Timeout:
            return True

    def record_packages(self) -> None:
        """Adds this environment's versions, unless they are those recorded last."""
        versions = dict(sorted((package.name, package.version) for package in metadata.distributions()))
        try:
            earlier = read_json(self.packages, default=[])
        except FormatError:  # only a record, which must not keep a run from resuming
            earlier = []
            self.packages.replace(self.packages.with_suffix(".damaged"))
        if versions not in earlier[-1:]:
            write_json(self.packages, [*earlier, versions])
