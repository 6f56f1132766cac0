"""Loads what a user names as `module:attribute`, from the working folder or the Python path."""

import pkgutil
import sys
from pathlib import Path
from typing import Any

from setfleet.core.errors import InputError, describe


def is_reference(name: str) -> bool:
    module, colon, attribute = name.partition(":")
    return bool(colon) and all(part.isidentifier() for part in f"{module}.{attribute}".split("."))


def load(kind: str, name: str) -> Any:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:
        missing = isinstance(error, ModuleNotFoundError) and name.startswith(str(error.name))
        hint = "; run this in the folder that holds it, and leave out .py" if missing else ""
        raise InputError(f"cannot load {kind} {name!r}: {describe(error)}{hint}") from error
