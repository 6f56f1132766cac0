"""The files of one run, and the lock that gives them a single writer."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any, Self

import filelock

from setfleet.core.errors import FormatError, InputError
from setfleet.core.files import PathLike, read_json, write_json

Summary = dict[str, Any]
_LOCK_WAIT_SECONDS = 0.5  # `is_running` holds the lock for an instant


class RunFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.toml"
        self.packages = self.path / "packages.json"
        self.log = self.path / "episodes.log"
        self.data = self.path / "data"
        self.checkpoints = self.path / "checkpoints"
        self.policy = self.path / "policy.safetensors"
        self.mentor = self.path / "teacher.safetensors"
        self.version_counter = self.path / "version-counter.json"
        self.results = self.path / "results.csv"
        self.progress = self.path / "progress.csv"
        self.report = self.path / "report.html"
        self.tensorboard = self.path / "tensorboard"
        self.events = self.path / "events.txt"
        self.summary = self.path / "summary.json"
        self.decisions = self.path / "decisions.jsonl"
        self.weights = self.path / "weights"
        self.keys = self.path / ".keys.json"
        self.spool = self.path / "spool"  # of the fake arms that the run starts itself
        self.stop_request = self.path / ".stop"
        self.robots_request = self.path / ".robots"
        self._lock = self.path / ".lock"

    @classmethod
    def existing(cls, path: PathLike) -> Self:
        folder = cls(path)
        if not folder.config.is_file():
            raise InputError(f"{folder.path} is not a run folder: it has no {folder.config.name}")
        return folder

    def source_log(self, source: int) -> Path:
        return self.data / f"{source}.log"

    def source_annotation(self, source: int) -> Path:
        return self.data / f"{source}.safetensors"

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
