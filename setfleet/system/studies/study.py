"""A study file, and the variants that it describes: each line at each point of its grid."""

import itertools
import math
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from setfleet.core.errors import InputError, unknown_name
from setfleet.core.files import PathLike, read_toml
from setfleet.system.configuration.config import RunConfig
from setfleet.system.configuration.dotted import assign, leaves
from setfleet.system.studies.folder import Place

MAX_RUNS = 2000
_ONLY_LINE = "base"  # of a study that names none
_Episodes = Annotated[int, Field(ge=1, le=10_000)]


class Study(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    seeds: Annotated[list[Annotated[int, Field(ge=0, lt=2**63)]], Field(min_length=1)] = [0, 1, 2]
    eval_episodes: _Episodes = 100
    eval_seed: Annotated[int, Field(ge=0, le=10**6)] = 0
    points: Annotated[int, Field(ge=1, le=1000)] = 1
    point_episodes: _Episodes | None = None
    keep_snapshots: bool = True
    settings: dict[str, Any] = {}
    grid: dict[str, Any] = {}
    lines: dict[str, dict[str, Any]] = {}


@dataclass(frozen=True)
class Variant:
    place: Place
    settings: dict[str, Any]  # as `setfleet.train` takes them
    after: Place | None  # whose policy it starts from


def read_study(path: PathLike) -> Study:
    try:
        study = Study.model_validate(read_toml(path))
    except ValidationError as error:
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise InputError(f"{path}: {_explain(first)}") from None
    if len(set(study.seeds)) < len(study.seeds):
        raise InputError(f"{path}: seeds lists a seed twice")
    return study


def variants(study: Study) -> list[Variant]:
    """In the file's order, except that a line follows the one that it comes after."""
    lines = study.lines or {_ONLY_LINE: {}}
    axes = {name: _axes(study, name, line) for name, line in lines.items()}
    runs = len(study.seeds) * sum(math.prod(map(len, own.values())) for own in axes.values())
    if runs > MAX_RUNS:
        raise InputError(f"the study has {runs:,} runs, and the most is {MAX_RUNS:,}; split it")
    found: list[Variant] = []
    for name in _parents_first(lines):
        parents = [variant.place for variant in found if variant.place.line == lines[name].get("after")]
        for values in itertools.product(*axes[name].values()):
            place = Place(line=name, point=dict(zip(axes[name], values, strict=True)))
            after = _parent(place, parents) if parents else None
            found.append(Variant(place, _settings(study, lines[name], place), after))
    return found


def _own_settings(line: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in line.items() if key not in ("after", "grid")}


def _axes(study: Study, name: str, line: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The study's grid, less the keys that the line fixes, with the line's own grid over it."""
    if not isinstance(own := line.get("grid", {}), dict):
        raise InputError(f"lines.{name}.grid must be a table of lists")
    fixed = dict(leaves(_own_settings(line)))
    axes = {key: values for key, values in leaves(study.grid) if key not in fixed} | dict(leaves(own))
    for key, values in axes.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"grid key {key!r} needs a list of one or more values, not {values!r}")
        if len(values) <= MAX_RUNS and any(value in values[:n] for n, value in enumerate(values)):
            raise InputError(f"grid key {key!r} lists a value twice")
        for clash in fixed.keys() & {leaf for value in values for leaf, _ in leaves({key: value})}:
            raise InputError(f"lines.{name} sets {clash}, and so would its grid key {key!r}; leave one out")
    return axes


def _settings(study: Study, line: Mapping[str, Any], place: Place) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for layer in (study.settings, _own_settings(line), place.point):
        # Whole lists first, so that `data.1.t_min` finds its table wherever it is written.
        for key, value in sorted(leaves(layer), key=lambda leaf: leaf[0].count(".")):
            try:
                _require_known(key.split(".")[0])
                assign(settings, key, deepcopy(value))
            except InputError as error:
                raise InputError(f"{place.label}: {error}") from None
    return settings


def _require_known(key: str) -> None:
    """Catches what belongs to the study itself. The run's configuration explains the rest."""
    if key == "seed":
        raise InputError("a study sets each run's seed; write seeds = [0, 1, 2] at the top of the file")
    if key in Study.model_fields:
        raise InputError(f"{key} is not a run's setting; it belongs at the top of the file, before any table")
    if key == "after":
        raise InputError("after belongs in a [lines.NAME] table")
    if key not in RunConfig.model_fields:
        message = unknown_name("setting", key, [*RunConfig.model_fields, "after", "grid"])
        if message.endswith(("'after'?", "'grid'?")):
            raise InputError(message)


def _parents_first(lines: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    graph = {name: [line["after"]] if "after" in line else [] for name, line in lines.items()}
    for name, parents in graph.items():
        if parents and not (isinstance(parents[0], str) and parents[0] in lines):
            raise InputError(f"lines.{name}.after: {unknown_name('line', str(parents[0]), lines)}")
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        raise InputError(f"lines come after each other in a circle: {', '.join(error.args[1])}") from None

    def lineage(name: str) -> list[str]:
        return [*itertools.chain(*map(lineage, graph[name])), name]

    yield from dict.fromkeys(itertools.chain(*map(lineage, lines)))


def _parent(place: Place, candidates: list[Place]) -> Place:
    """The one that agrees with `place` on every key that their grids share."""
    matches = [c for c in candidates if all(place.point.get(key, v) == v for key, v in c.point.items())]
    if len(matches) != 1:
        raise InputError(
            f"{place.label}: {len(matches)} grid points of {candidates[0].line} fit, and after needs one; "
            "give both lines the same grid"
        )
    return matches[0]


def _explain(problem: Mapping[str, Any]) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] != "extra_forbidden":
        return f"{key} cannot be {problem['input']!r}: {problem['msg'][0].lower()}{problem['msg'][1:]}"
    if key in RunConfig.model_fields and key != "seed":
        return f"{key} is a run's setting; put it under [settings]"
    return unknown_name("key", key, Study.model_fields)
