"""Reads the tables of a TOML file with clear errors. The robot's computer has no pydantic."""

import math
from collections.abc import Iterable
from typing import Any

from setfleet.core.errors import InputError, unknown_name
from setfleet.core.spec import Box


class Table:
    def __init__(self, values: object, where: str, keys: Iterable[str] | None = None) -> None:
        if not isinstance(values, dict):
            raise InputError(f"{where} must be a table")
        self.values: dict[str, Any] = values
        self.where = where
        for key in values.keys() - set(keys) if keys else ():
            raise InputError(f"{where}: {unknown_name('key', key, keys or ())}")

    def refuse(self, key: str, wanted: str) -> InputError:
        problem = f"cannot be {self.values[key]!r}" if key in self.values else "is missing"
        return InputError(f"{self.where}: {key} {problem}; it must be {wanted}")

    def text(self, key: str, default: str | None = None) -> str:
        if not isinstance(value := self.values.get(key, default), str):
            raise self.refuse(key, "text in quotes")
        return value

    def number(self, key: str, default: float | None = None, above: float = 0.0) -> float:
        value: Any = self.values.get(key, default)
        if not _is_number(value) or value <= above:
            wanted = f"a number above {above:g}" if above > -math.inf else "a number"
            raise self.refuse(key, f"{wanted}, without quotes" if isinstance(value, str) else wanted)
        return float(value)

    def box(self, low_key: str, high_key: str, units: str = "") -> Box:
        for key in (low_key, high_key):
            if (
                not isinstance(bound := self.values.get(key), list)
                or not bound
                or not all(map(_is_number, bound))
            ):
                raise self.refuse(key, "a list of numbers")
        low, high = self.values[low_key], self.values[high_key]
        if len(low) != len(high) or any(a > b for a, b in zip(low, high, strict=True)):
            raise self.refuse(high_key, f"as long as {low_key}, and nowhere below it")
        return Box.of(low, high, units)

    def table(self, key: str, keys: Iterable[str] | None = None) -> "Table":
        return Table(self.values.get(key, {}), f"{self.where} [{key}]", keys)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e18
