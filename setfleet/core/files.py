"""Small files, written so that a crash cannot tear them and read with errors that name the cause."""

import json
import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from setfleet.core.errors import FormatError, InputError, SetfleetError

PathLike = str | os.PathLike[str]
MAX_TOML_BYTES = 2**20


@contextmanager
def writing(path: Path, failure: type[SetfleetError] = InputError) -> Iterator[None]:
    """Turns the system's refusal into an error that names `path` and the cause."""
    try:
        yield
    except OSError as error:
        raise failure(f"cannot write to {path}: {error.strerror or error}") from error


def write_atomically(path: Path, content: bytes, durable: bool = True, private: bool = False) -> None:
    """Readers see the old content or the new, whenever the writer dies."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        if private:
            partial.unlink(missing_ok=True)
            partial.touch(0o600)  # from the start, since an open file outlasts a later change of mode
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
        sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    """Makes the names in it outlast a power cut."""
    folder = os.open(path, os.O_RDONLY)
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


def read_toml(path: PathLike) -> dict[str, Any]:
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(MAX_TOML_BYTES + 1)
        if len(content) > MAX_TOML_BYTES:
            raise InputError(f"{path} is over {MAX_TOML_BYTES} bytes, too large for a config file")
        return tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        lines = content.split(b"\n")
        place = re.search(r"at line (\d+)", str(error))  # quoted, so that an invisible character shows
        line = f": {lines[int(place[1]) - 1][:100].decode(errors='replace')!r}" if place else ""
        raise InputError(f"{path} is not valid TOML: {error}{line}") from error


def thin_out(paths: list[Path], most: int, most_bytes: int = 2**31) -> None:
    """Deletes files, given oldest first, so that the gaps between the rest grow with their age.

    The oldest and the newest always stay.
    """
    stats = [path.stat() for path in paths]
    files = [(path, stat.st_mtime) for path, stat in zip(paths, stats, strict=True)]
    while len(files) > max(2, min(most, most_bytes // max([1, *(stat.st_size for stat in stats)]))):
        times = [time for _, time in files]
        gaps = {
            n: (times[n + 1] - times[n - 1]) / (abs(times[-1] - times[n]) + 1)
            for n in range(1, len(times) - 1)
        }
        files.pop(min(gaps, key=gaps.__getitem__))[0].unlink(missing_ok=True)
