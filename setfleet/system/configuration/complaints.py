"""Puts a validation error into one line that says what to write instead."""

from collections.abc import Iterator, Mapping
from typing import Any, get_args

from pydantic import BaseModel

from setfleet.core.errors import unknown_name
from setfleet.settings import DataSource


def _all_fields(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, field in model.model_fields.items():
        yield prefix + name, field.annotation
        if isinstance(field.default, BaseModel):
            yield from _all_fields(type(field.default), f"{name}.")


def explain(problem: Mapping[str, Any], model: type[BaseModel]) -> str:
    key = ".".join(map(str, problem["loc"]))
    fields = dict(_all_fields(model))
    match problem["type"]:
        case "extra_forbidden" if problem["loc"][0] == "data":
            return unknown_name("key in [[data]]", problem["loc"][-1], DataSource.model_fields)
        case "literal_error" if key not in fields:
            return f"{key} must be {problem['ctx']['expected']}, not {problem['input']!r}"
        case "model_type" if key not in fields:
            return f"a source of data is a path or a table, not {problem['input']!r}"
        case "extra_forbidden":
            misplaced = [name for name in fields if name.split(".")[-1] == problem["loc"][-1]]
            if misplaced:
                return f"unknown setting {key!r}; did you mean {misplaced[0]!r}?"
            section = key.rpartition(".")[0]
            return unknown_name("setting", key, (name for name in fields if name.startswith(section)))
        case "literal_error":
            choices = [c for option in get_args(fields[key]) for c in get_args(option) or [option]]
            return unknown_name(key, str(problem["input"]), (c for c in choices if isinstance(c, str)))
        case "missing" if key == "task":
            return "no task given; try: setfleet train can"
        case "string_type" if key in ("task", "method", "teacher.name"):
            return f"{key} is given by name, as module:attribute, so that other processes can load it"
        case "value_error":
            return f"{key}: {problem['ctx']['error']}" if key else str(problem["ctx"]["error"])
        case "model_type":
            example = next(name for name in fields if name.startswith(f"{key}."))
            return f"{key} is a section; set its keys, such as {example}"
    return f"{key} cannot be {problem['input']!r}: {problem['msg'][0].lower()}{problem['msg'][1:]}"
