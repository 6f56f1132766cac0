"""Loads what a user names as `module:attribute`, from the working folder or the Python path."""

import pkgutil
import sys
from pathlib import Path
from typing import Any

from setfleet.core.errors import InputError, describe


def is_reference(name: str) -> bool:
    module, colon, attribute = name.partition(":")
    return bool(colon) and all(part.isidentifier() for part in f"{module}.{attribute}".split("."))


def misspelt(kind: str, name: str) -> str | None:
    """Says how to write `name`, if it is a file where `module:attribute` is wanted."""
    file, _, attribute = name.partition(":")
    path = Path(file.removesuffix(".py") + ".py")
    if not (file.endswith(".py") or (file.isidentifier() and path.is_file())):
        return None
    where = "" if path.parent == Path() else f", and run this in {path.parent}"
    return f"for a {kind} of your own, write {path.stem}:{attribute or 'NAME'}{where}"


def load(kind: str, name: str) -> Any:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:
        if advice := misspelt(kind, name) if ".py:" in name else None:
            raise InputError(advice) from error
        missing = isinstance(error, ModuleNotFoundError) and name.startswith(str(error.name))
        hint = "; run this in the folder that holds that module" if missing else ""
        raise InputError(f"cannot load {kind} {name!r}: {describe(error)}{hint}") from error
