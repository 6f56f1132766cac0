"""Makes a recording mean what a task's spec says, or refuses it."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from setfleet.core.arrays import Array
from setfleet.core.errors import InputError, describe
from setfleet.core.spec import TaskSpec
from setfleet.datasets.bounds import require_known_control
from setfleet.datasets.recording import Frames, RecordedEpisode, Recording
from setfleet.datasets.resampling import resample

# (observations by key, actions), each with a row per step -> the same for the task.
EpisodeMapping = Callable[[dict[str, Any], Array], tuple[Mapping[str, Any], Array]]
NEEDS_MAPPING = "a mapping (module:function) must convert it"
_OUTSIDE, _MOST_OUTSIDE = 1.2, 0.2  # a normalised action; a share of an episode's steps
_FAR_OUTSIDE = 20  # a normalised observation
_SAME_RATE = 1e-2


def fitted(recording: Recording, spec: TaskSpec, is_mapped: bool = False, is_own: bool = False) -> Recording:
    """A mapping vouches for what the actions mean. The task's own recording may stray from its bounds."""
    if not is_mapped:
        _require_same_meaning(recording, spec)
    stride = recording.rate_hz / spec.rate_hz if recording.rate_hz and spec.rate_hz else 1.0
    resamples = not math.isclose(stride, 1, rel_tol=_SAME_RATE)
    absolute = "absolute" in (spec.control, recording.control)
    if resamples and not (absolute or is_mapped):
        raise InputError(
            f"it is at {recording.rate_hz:g} Hz, not {spec.rate_hz:g}, and offsets would need scaling; "
            f'unless you state that its control is "absolute", {NEEDS_MAPPING}'
        )

    def read() -> Iterator[RecordedEpisode]:
        for episode in recording.read():
            selected = _selected(episode, spec)
            if not is_own:
                _require_near_bounds(selected.sent, selected.vectors, spec)
            yield resample(selected, stride, absolute) if resamples else selected

    return replace(recording.converted(spec, read), rate_hz=spec.rate_hz)


def mapped(recording: Recording, mapping: EpisodeMapping) -> Recording:
    def read() -> Iterator[RecordedEpisode]:
        return (_mapped(episode, mapping) for episode in recording.read())

    if not (first := next(read(), None)):
        raise InputError("it holds no steps")
    sizes = {key: values.size // len(first) for key, values in first.vectors.items()}
    return replace(recording, read=read, vectors=sizes, action_size=first.sent.shape[1], spec=None)


def _require_same_meaning(recording: Recording, spec: TaskSpec) -> None:
    require_known_control(recording)
    own = recording.spec or spec
    for what, theirs, ours in (
        ("width", recording.action_size, spec.action.size),
        ("control", recording.control, spec.control),
        ("frame", own.frame, spec.frame),
        ("units", own.action.units, spec.action.units),
    ):
        if theirs != ours and not {theirs, ours} & {None, "", "unspecified"}:
            raise InputError(
                f"its actions have {what} {theirs!r}, but those of {spec.name} {ours!r}; {NEEDS_MAPPING}"
            )


def _mapped(episode: RecordedEpisode, mapping: EpisodeMapping) -> RecordedEpisode:
    def apply(actions: Array) -> tuple[Mapping[str, Any], Array]:
        """The mapping never meets a NaN: the action sent stands in for one that is absent."""
        absent = np.isnan(actions[:, :1])
        copies = {key: np.array(values) for key, values in episode.vectors.items()}
        filled = np.where(absent, episode.sent, actions)
        try:
            observations, result = mapping({**copies, **episode.images}, filled)
            result = np.asarray(result, np.float32).reshape(len(episode), -1)
        except Exception as error:
            raise InputError(f"its mapping(observations, actions) fails: {describe(error)}") from error
        if not np.isfinite(result).all():
            raise InputError("its mapping gives actions that are not finite")
        return observations, np.where(absent, np.nan, result)

    observations, sent = apply(episode.sent)
    return replace(
        episode,
        vectors={key: np.asarray(values) for key, values in observations.items() if not callable(values)},
        images={key: frames for key, frames in observations.items() if callable(frames)},
        sent=sent,
        taught=apply(episode.taught)[1],
        proposed=apply(episode.proposed)[1],
    )


def _selected(episode: RecordedEpisode, spec: TaskSpec) -> RecordedEpisode:
    """With just the task's observations, each in the task's shape."""
    missing = (spec.observations.keys() - episode.vectors) | (spec.images.keys() - episode.images)
    if missing:
        present = ", ".join([*episode.vectors, *episode.images]) or "none"
        raise InputError(
            f"{spec.name} observes {', '.join(sorted(missing))}, but it has {present}; {NEEDS_MAPPING}"
        )
    shapes = {key: (episode.vectors[key], box.size) for key, box in spec.observations.items()}
    for key, (values, size) in (shapes | {"action": (episode.sent, spec.action.size)}).items():
        if values.size != len(episode) * size:
            raise InputError(f"{key} has shape {values.shape}, not ({len(episode)}, {size}); {NEEDS_MAPPING}")
    vectors = {key: episode.vectors[key].reshape(len(episode), -1) for key in spec.observations}
    for key, values in vectors.items():
        if not np.isfinite(values).all():
            raise InputError(f"its observation {key} holds NaN or infinity")
    images = {key: partial(_resized, episode.images[key], size) for key, size in spec.images.items()}
    return replace(episode, vectors=vectors, images=images)


def _require_near_bounds(sent: Array, vectors: Mapping[str, Array], spec: TaskSpec) -> None:
    outside = (np.abs(spec.action.normalise(sent)) > _OUTSIDE).any(axis=1)
    if outside.mean() > _MOST_OUTSIDE:
        raise InputError(
            f"its actions lie outside the bounds of {spec.name}, so their units must differ; {NEEDS_MAPPING}"
        )
    for key, box in spec.observations.items():
        typical = np.median(np.abs(box.normalise(vectors[key])), axis=0)
        varies = np.less(box.low, box.high)
        if (typical[varies] > _FAR_OUTSIDE).any():
            raise InputError(f"its {key} lies far outside the bounds of {spec.name}; {NEEDS_MAPPING}")


def _resized(frames: Frames, size: tuple[int, int]) -> Iterator[Array]:
    for frame in frames():
        if frame.shape[:2] == size:
            yield frame
        else:
            yield np.asarray(Image.fromarray(frame).resize(size[::-1], reducing_gap=2))
