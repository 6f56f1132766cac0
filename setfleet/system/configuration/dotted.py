"""Dotted keys, such as `sets.radius_ratio` or `data.1.t_min`, into nested tables and lists."""

from collections.abc import Iterator, Mapping
from typing import Any

from setfleet.core.errors import InputError


def leaves(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every value that is not a table, by its dotted key. A list is one value."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def assign(table: dict[str, Any], key: str, value: Any) -> None:
    """Makes the tables on the way, but no list and no entry of one."""
    parts = key.split(".")
    inner: Any = table
    for depth, part in enumerate(parts):
        above = ".".join(parts[:depth])
        index: str | int = part
        if isinstance(inner, list):
            if part not in map(str, range(len(inner))):
                raise InputError(f"cannot set {key}: {above} is a list of {len(inner)}, numbered from 0")
            index = int(part)
        elif not isinstance(inner, dict):
            raise InputError(f"cannot set {key}: {above} is {inner!r}, not a table")
        elif part.isdecimal():
            raise InputError(f"cannot set {key}: no list is given for {above}")
        if depth == len(parts) - 1:
            inner[index] = value
        else:
            inner = inner[index] if isinstance(index, int) else inner.setdefault(index, {})
