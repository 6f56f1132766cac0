"""The episode log as a recording, and a recording as an episode log."""

import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from setfleet.core.arrays import Array
from setfleet.core.codec import decode_segment, empty_log, encode_segment
from setfleet.core.errors import FormatError, InputError
from setfleet.core.frames import frame, intact_frames
from setfleet.core.records import Mode, Outcome, Segment, step_dtype
from setfleet.core.retraction import Retraction
from setfleet.core.spec import TaskSpec
from setfleet.datasets.bounds import narrowed
from setfleet.datasets.episodes import demonstrated_steps, flagged_episode
from setfleet.datasets.observations import Choice
from setfleet.datasets.recording import RecordedEpisode, Recording
from setfleet.deploy.decisions import Decisions
from setfleet.replay.log import LogReader
from setfleet.system.storage.run_folder import RunFolder

# Both are taught steps to the learner. The teacher's name is what tells them apart in a log.
DEMONSTRATOR, CORRECTOR = "recorded demonstration", "recorded teacher"
_SEGMENT_BYTES = 2**22


@dataclass
class _Located:
    """One episode's place in the file, which is all that is held of it while other robots write."""

    number: int
    spans: list[tuple[int, int]] = field(default_factory=list)  # bytes; each ends with one of its segments
    outcome: Outcome = Outcome.ABORTED


def read_log_recording(path: Path, choice: Choice) -> Recording:
    """From a folder or its log. Episodes come in the order in which they ended, and unfinished ones last."""
    folder = RunFolder(path if path.is_dir() else path.parent)
    file = folder.log if path.is_dir() else path
    log = LogReader(file)
    if not (stored := log.spec):
        raise FormatError(f"{file} ends inside its header, and holds no steps")
    if choice.actions:
        raise InputError(f"{path} is a log, which has no other actions for --actions to choose")
    spec = narrowed(stored, choice.observation_names([*stored.observations, *stored.images]))
    rules = list(Decisions(folder.decisions).standing.retractions.values()) if file == folder.log else []
    count = sum(1 for _ in _locate(log))
    length = log.length  # a live run's log goes on growing, and every pass is to see the same steps

    def episodes() -> Iterator[RecordedEpisode]:
        for located in _locate(LogReader(file), length):
            yield _load(file, stored, spec, located, rules)

    return Recording(
        path=path,
        format="setfleet",
        episode_count=count,
        read=episodes,
        vectors={key: box.size for key, box in spec.observations.items()},
        images=spec.images,
        action_size=spec.action.size,
        spec=spec,
        problems=tuple(log.problems),
    )


def write_log_file(recording: Recording, spec: TaskSpec, path: Path) -> None:
    """As the episodes of robot 0."""
    with path.open("wb") as file:
        file.write(empty_log(spec))
        for number, episode in enumerate(recording.read()):
            file.writelines(frame(encode_segment(segment)) for segment in _cut(episode, number, spec))
        file.flush()
        os.fsync(file.fileno())


def _locate(log: LogReader, length: float = float("inf")) -> Iterator[_Located]:
    running: dict[int, _Located] = {}  # by robot
    start = 0
    for segment in log:
        if log.length > length:
            break
        if segment.robot in running and running[segment.robot].number != segment.episode:
            yield running.pop(segment.robot)
        if len(segment.steps):
            running.setdefault(segment.robot, _Located(segment.episode)).spans.append((start, log.length))
        if segment.outcome is not Outcome.RUNNING and segment.robot in running:
            running[segment.robot].outcome = segment.outcome
            yield running.pop(segment.robot)
        start = log.length
    yield from running.values()


def _segments(file: Path, stored: TaskSpec, located: _Located) -> Iterator[Segment]:
    dtype = step_dtype(stored)
    with file.open("rb") as log:
        for start, stop in located.spans:
            *_, last = intact_frames(os.pread(log.fileno(), stop - start, start))
            yield decode_segment(last.payload, dtype)


def _load(
    file: Path, stored: TaskSpec, spec: TaskSpec, located: _Located, rules: list[Retraction]
) -> RecordedEpisode:
    def frames(key: str) -> Iterator[Array]:
        for segment in _segments(file, stored, located):
            yield from segment.steps["observation"][key]

    def columns(segment: Segment) -> list[Array]:
        """Copies, since a view would keep the segment's pictures in memory."""
        steps = segment.steps
        hidden = np.any([rule.hides(segment) for rule in rules], axis=0)
        modes = np.where(hidden, Mode.HOLD.value, steps["mode"])
        takeovers = (modes == Mode.TAKEOVER.value) & (segment.teacher != DEMONSTRATOR)
        actions = [steps[name].copy() for name in ("sent", "taught", "proposed")]
        return [modes, takeovers, *actions, *(steps["observation"][key].copy() for key in spec.observations)]

    pieces = zip(*map(columns, _segments(file, stored, located)), strict=True)
    modes, takeovers, sent, taught, proposed, *vectors = (np.concatenate(piece) for piece in pieces)
    return flagged_episode(
        dict(zip(spec.observations, vectors, strict=True)),
        {key: partial(frames, key) for key in spec.images},
        sent,
        located.outcome,
        takeovers=takeovers,
        modes=modes,
        taught=taught,
        proposed=proposed,
    )


def _cut(episode: RecordedEpisode, number: int, spec: TaskSpec) -> Iterator[Segment]:
    """Into segments of bounded size, each with one teacher."""
    dtype = step_dtype(spec)
    demonstrated = demonstrated_steps(episode)
    by_size = range(0, len(episode), max(1, _SEGMENT_BYTES // dtype.itemsize))
    by_teacher = (np.flatnonzero(np.diff(demonstrated)) + 1).tolist()
    cameras = {key: episode.images[key]() for key in spec.images}
    for start, stop in itertools.pairwise(sorted({*by_size, *by_teacher, len(episode)})):
        steps = np.zeros(stop - start, dtype)
        for key in spec.observations:
            steps["observation"][key] = episode.vectors[key][start:stop]
        for key, camera in cameras.items():
            for picture in steps["observation"][key]:
                picture[:] = next(camera)
        for name in ("sent", "taught", "proposed"):
            steps[name] = getattr(episode, name)[start:stop]
        steps["mode"] = episode.modes[start:stop]
        steps["tolerance"] = np.inf  # no format says how closely a teacher watched
        steps["time"] = np.arange(start, stop) / (spec.rate_hz or 1)
        outcome = episode.outcome if stop == len(episode) else Outcome.RUNNING
        yield Segment(0, number, start, steps, outcome, DEMONSTRATOR if demonstrated[start] else CORRECTOR)
