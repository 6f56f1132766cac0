"""The files of one study: which runs it has, and what became of each."""

import hashlib
import json
import re
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from setfleet.core.errors import FormatError, InputError, NewerFormatError, RunError
from setfleet.core.files import PathLike, read_json, write_json, writing
from setfleet.system.storage.run_folder import RunFolder

_VERSION = 1
_LONGEST_NAME = 100


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True)


class Place(_Stored):
    """A line at one point of its grid."""

    line: str
    point: dict[str, Any]

    @property
    def label(self) -> str:
        return " ".join([self.line, *(f"{key}={as_text(value)}" for key, value in self.point.items())])

    def run_name(self, seed: int) -> str:
        """A path that is safe anywhere. If that takes changing the user's text, a hash keeps it unique."""
        words = [[self.line], *([key, as_text(self.point[key])] for key in sorted(self.point))]
        safe = [[re.sub(r"[^a-z0-9_.-]+|^[.-]|\.$|^$", "_", w.lower()) for w in pair] for pair in words]
        name = ",".join(map("=".join, safe))
        if safe != words or len(name) > _LONGEST_NAME:
            name = f"{name[:_LONGEST_NAME]}+{hashlib.sha256(json.dumps(words).encode()).hexdigest()[:8]}"
        return f"{name}/seed-{seed}"


class Entry(_Stored):
    place: Place
    seed: int
    task: str
    after: str | None  # the name of the run that it starts from

    @property
    def name(self) -> str:
        return self.place.run_name(self.seed)

    @property
    def label(self) -> str:
        return f"{self.place.label} seed {self.seed}"


class Protocol(_Stored):
    """How runs are evaluated."""

    eval_episodes: int
    eval_seed: int
    points: int
    point_episodes: int


class Recipe(_Stored):
    """All that a result follows from, apart from code and the contents of files."""

    settings: dict[str, Any]  # resolved
    protocol: Protocol
    after: "Recipe | None"


class Point(_Stored):
    """One evaluated snapshot."""

    effort: dict[str, float]  # that the run had spent, by the summary's keys
    success: float
    scores: dict[str, float]
    episodes: int  # of evaluation


class Outcome(_Stored):
    state: Literal["running", "finished", "failed", "unfinished"]
    cause: str = ""  # the limit that ended it, or what went wrong
    points: list[Point] = []
    warnings: list[str] = []
    seconds: float = 0.0  # with evaluation


class Record(_Stored):
    recipe: Recipe
    outcome: Outcome


class Manifest(_Stored):
    version: int = _VERSION
    name: str
    protocol: Protocol
    runs: list[Entry]


_Model = TypeVar("_Model", bound=_Stored)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


class StudyFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser()
        self.manifest = self.path / "study.json"
        self.table = self.path / "comparison.csv"
        self.page = self.path / "comparison.html"
        self._lock = RunFolder(self.path)  # a study is locked as a run is

    def run(self, name: str) -> RunFolder:
        return RunFolder(self.path / "runs" / name)

    def locked(self) -> AbstractContextManager[None]:
        return self._lock.locked()

    def is_running(self) -> bool:
        return self._lock.is_running()

    def require_usable(self, resume: bool) -> None:
        if not self.manifest.exists():
            if self.path.is_file() or any(not entry.name.startswith(".") for entry in self.path.glob("*")):
                raise InputError(f"{self.path} is not an empty folder; choose another --out")
        elif not resume:
            raise InputError(f"{self.path} already holds a study; add --resume, or choose another --out")

    def read_manifest(self) -> Manifest:
        if not self.manifest.is_file():
            raise InputError(f"{self.path} is not the folder of a study: it has no {self.manifest.name}")
        manifest = _read(Manifest, self.manifest)
        if manifest.version > _VERSION:
            raise NewerFormatError(self.manifest, manifest.version)
        return manifest

    def write_manifest(self, manifest: Manifest) -> None:
        _write(self.manifest, manifest)

    def read_record(self, name: str) -> Record | None:
        path = self.record_path(name)
        return _read(Record, path) if path.exists() else None

    def write_record(self, name: str, record: Record) -> None:
        _write(self.record_path(name), record)

    def record_path(self, name: str) -> Path:
        return self.run(f"{name}.json").path


def _read(model: type[_Model], path: Path) -> _Model:
    try:
        return model.model_validate(read_json(path, default=None))
    except ValidationError as error:
        first = error.errors()[0]
        raise FormatError(f"{path} is damaged: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def _write(path: Path, content: BaseModel) -> None:
    with writing(path, RunError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_json(path, content.model_dump(mode="json"))
