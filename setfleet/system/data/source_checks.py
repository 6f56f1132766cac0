"""What a run's sources of data say about its task, and what can be refused before any is read through."""

from dataclasses import replace

import numpy as np

from setfleet.core import plugins
from setfleet.core.errors import InputError, unknown_name
from setfleet.core.spec import RECORDED, Box, TaskSpec
from setfleet.datasets.bounds import fitted_spec, narrowed
from setfleet.replay.mixture import NoiseWindows
from setfleet.system.configuration.config import Layer, RunConfig, merged, resolve
from setfleet.system.data.sources import open_source
from setfleet.tasks.catalogue import BUILT_IN

_WIDEST = 3  # times the first source's range of actions; a source beyond it must be in other units


def with_task_of_data(given: Layer) -> Layer:
    """Data that was recorded in a built-in task says so. Any other is learned from without a simulator."""
    config = resolve({"task": "any", **given})
    spec = next((open_source(source).spec for source in config.data if source.path), None)
    if spec and spec.name in BUILT_IN:
        return merged(
            {"task": spec.name, "control": spec.control, "obs": "image" if spec.images else None}, given
        )
    # With no task to describe, `control` describes the files.
    data = [
        merged({"control": config.control} if source.path else {}, source.model_dump(exclude_unset=True))
        for source in config.data
    ]
    return merged(given, {"task": RECORDED, "data": data})


def recorded_spec(config: RunConfig) -> TaskSpec:
    """The first source's, with action bounds that are widened for the others."""
    files = [source for source in config.data if source.path and not source.mapping and not source.play]
    if not files:
        raise InputError(
            "without a TASK or --spec, one source must need no mapping, and so say what the task is"
        )
    first, *others = (recording.spec or fitted_spec(recording) for recording in map(open_source, files))
    if not (first.images and config.obs != "state") and not (first.observations and config.obs != "image"):
        raise InputError(f"{files[0].path} has no {config.obs or 'usable'} observations to learn from")
    boxes = [spec.action for spec in (first, *others) if spec.action.size == first.action.size]
    needed = np.min([box.low for box in boxes], axis=0), np.max([box.high for box in boxes], axis=0)
    low, high = np.clip(needed, *(first.action.denormalise(np.array(side)) for side in (-_WIDEST, _WIDEST)))
    spec = replace(first, action=Box.of(low, high, first.action.units))
    return narrowed(spec, list(spec.observations)) if config.obs == "state" else spec


def check_sources(config: RunConfig, spec: TaskSpec) -> None:
    named = {source.teacher for source in config.data} - {None}
    own = _name_in_log(config)
    if config.port is None and (unknown := named - {own}):  # operators may have any name
        raise InputError(unknown_name("teacher in [[data]]", str(unknown.pop()), [own]))
    if not spec.images and any(source.play for source in config.data):
        raise InputError("free play trains only encoders, so it needs a task with images")
    has_trusted_teacher = config.port is not None or (config.robots and not named)
    if not has_trusted_teacher and len(gap := _uncovered_times(config)):
        raise InputError(
            f"no source is admissible at diffusion times {gap[0]} to {gap[-1]}; "
            "add one with a weight and no noise windows"
        )


def _uncovered_times(config: RunConfig) -> list[int]:
    """An annotation might cover any time."""
    steps = config.policy.diffusion_steps
    admitted = np.zeros(steps)
    for source in config.data:
        if source.weight and not source.play and (source.path or config.robots):
            admitted += 1 if source.annotation else np.add(*NoiseWindows.of(source, steps).counts(steps))
    return [time for time in range(steps) if not admitted[time]]


def _name_in_log(config: RunConfig) -> str:
    name = config.teacher.name
    return name if name == "scripted" or plugins.is_reference(name) else "policy"
