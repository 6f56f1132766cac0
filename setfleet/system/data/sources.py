"""Brings a run's recorded data into its folder, as logs of its own task. Resuming needs only those."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np

from setfleet.core import plugins
from setfleet.core.errors import InputError
from setfleet.core.files import write_atomically
from setfleet.core.records import Mode
from setfleet.core.spec import TaskSpec
from setfleet.datasets.fitting import fitted, mapped
from setfleet.datasets.recording import RecordedEpisode, Recording
from setfleet.datasets.restaging import restaged
from setfleet.policy import tensor_file
from setfleet.replay.log import LogReader
from setfleet.replay.mixture import NoiseWindows
from setfleet.settings import DataSource, PolicySettings
from setfleet.system.configuration.config import RunConfig
from setfleet.system.data.files import open_recording, write_log
from setfleet.system.storage.run_folder import RunFolder
from setfleet.tasks.catalogue import BUILT_IN, task_spec
from setfleet.tasks.options import TaskOptions

READING_KEYS = ("control", "rate_hz", "keys", "actions")


def open_source(source: DataSource) -> Recording:
    assert source.path
    whole = open_recording(source.path, **source.model_dump(include=set(READING_KEYS)))
    if (count := source.episodes or whole.episode_count) > whole.episode_count:
        raise InputError(f"{source.path} has {whole.episode_count} episodes, not {count}")

    def read() -> Iterator[RecordedEpisode]:
        for episode in islice(whole.read(), count):
            yield replace(episode, modes=np.full_like(episode.modes, Mode.PLAY)) if source.play else episode

    return replace(whole, read=read, episode_count=count)


def fit_to_task(
    recording: Recording, task: str, options: TaskOptions, mapping: str | None, spec: TaskSpec | None = None
) -> Recording:
    """`spec` is the task's, if it is already known."""

    def named(error: InputError) -> InputError:
        return (
            error
            if str(recording.path) in str(error)
            else InputError(f"cannot use {recording.path}: {error}")
        )

    def read() -> Iterator[RecordedEpisode]:
        try:
            yield from result.read()
        except InputError as error:
            raise named(error) from error

    spec = spec or task_spec(task, options)
    convert = plugins.load("mapping", mapping) if mapping else None
    try:
        result = mapped(recording, convert) if convert else recording
        if task in BUILT_IN and not (convert and spec.observations.keys() <= result.vectors.keys()):
            result = restaged(result, BUILT_IN[task], options) or result
        is_own = result is recording and recording.spec == spec
        result = fitted(result, spec, is_mapped=bool(convert), is_own=is_own)
    except InputError as error:
        raise named(error) from error
    return replace(result, read=read)


@dataclass(frozen=True)
class Annotation:
    """Noise windows for each step of a source, with what they were found for."""

    windows: NoiseWindows
    schedule: list[float]  # diffusion steps and offset scale, which decide how much noise a time means
    fingerprint: int

    @classmethod
    def of(cls, windows: NoiseWindows, policy: PolicySettings, log: Path) -> Self:
        first = next(iter(LogReader(log))).steps["sent"][:1]
        return cls(windows, [policy.diffusion_steps, policy.offset_scale], zlib.crc32(first.tobytes()))

    def encode(self) -> bytes:
        description = {"schedule": self.schedule, "fingerprint": self.fingerprint}
        return tensor_file.encode("annotation", description, self.windows._asdict())

    @classmethod
    def read(cls, path: Path) -> Self:
        stored, arrays = tensor_file.read(path.expanduser(), "annotation")
        return cls(NoiseWindows(**arrays), stored["schedule"], stored["fingerprint"])


def stage_sources(folder: RunFolder, config: RunConfig, spec: TaskSpec) -> None:
    for number, source in enumerate(config.data):
        log = folder.source_log(number)
        notes = folder.source_annotation(number)
        if source.path and not log.exists():
            task = "" if config.spec else config.task  # a real robot may share a built-in task's name
            write_log(fit_to_task(open_source(source), task, config.task_options, source.mapping, spec), log)
        if source.annotation and not notes.exists():
            write_atomically(notes, _checked_annotation(source, config.policy, log).encode())


def read_annotations(folder: RunFolder, config: RunConfig) -> dict[int, NoiseWindows]:
    annotated = (number for number, source in enumerate(config.data) if source.annotation)
    return {number: Annotation.read(folder.source_annotation(number)).windows for number in annotated}


def _checked_annotation(source: DataSource, policy: PolicySettings, log: Path) -> Annotation:
    """Cut to the episodes in use."""
    given = Annotation.read(Path(str(source.annotation)))
    steps = sum(len(s.steps) for s in LogReader(log))
    needed = Annotation.of(NoiseWindows(*(edge[:steps] for edge in given.windows)), policy, log)
    covered = len(given.windows.t_min)
    if (
        given.fingerprint != needed.fingerprint
        or covered < steps
        or (covered > steps and not source.episodes)
    ):
        raise InputError(f"{source.annotation} annotates other data than {source.path}, or for another task")
    if given.schedule != needed.schedule:
        raise InputError(
            f"{source.annotation} is for another policy.diffusion_steps or offset_scale; annotate again"
        )
    return needed
