"""The errors that a user is meant to read. Each message is one line that names the cause."""

import difflib
from collections.abc import Iterable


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
    """One line for any exception."""
    text = " ".join(str(error).split())
    return text if isinstance(error, SetfleetError) else f"{type(error).__name__}: {text}"
