"""The errors that a user is meant to read. Each message is one line that names the cause."""

import difflib
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path


class SetfleetError(Exception):
    """Base of every expected failure."""


class InputError(SetfleetError):
    """A setting, name or folder that the user gave cannot be used."""


class FormatError(InputError):
    """Stored or received data is damaged, or made for another task."""


class NewerFormatError(InputError):
    def __init__(self, source: object, version: int) -> None:
        super().__init__(f"{source} has format version {version}, which needs a newer setfleet")


class RunError(SetfleetError):
    """A run that had started cannot go on."""


def unknown_name(kind: str, name: str, valid: Iterable[str]) -> str:
    """Says that `name` is no known `kind`, with the nearest valid name if one is near."""
    choices = sorted(valid)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(choices)}"
    return f"unknown {kind} {name!r}; {hint}"


def describe(error: BaseException) -> str:
    """One line for any exception, with its place if that is in the user's own code."""
    text = " ".join(str(error).split())
    if isinstance(error, SetfleetError):
        return text
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_users(Path(frame.filename))]
    place = f" (in {own[-1].name}, {Path(own[-1].filename).name}:{own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {text}{place}"


def _is_users(file: Path) -> bool:
    libraries = [str(Path(__file__).parents[1]), *map(sysconfig.get_path, ("stdlib", "purelib", "platlib"))]
    return file.suffix == ".py" and not any(map(file.is_relative_to, libraries))
