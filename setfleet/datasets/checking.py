"""What every reader's result is held to, so that damage gives a message and never wrong numbers."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from setfleet.core.arrays import Array
from setfleet.core.errors import FormatError, InputError, describe
from setfleet.core.records import Mode
from setfleet.datasets.episodes import taught_steps
from setfleet.datasets.recording import Frames, RecordedEpisode, Recording

_LARGEST = np.finfo(np.float32).max  # logs hold float32


@contextmanager
def reading(source: object) -> Iterator[None]:
    """Names `source` in any failure. On a damaged file the libraries raise errors of every class."""
    try:
        yield
    except FormatError as error:
        raise FormatError(f"{source}: {error}") from error
    except InputError:
        raise
    except Exception as error:
        raise FormatError(f"{source} cannot be read: {describe(error)}") from error


def checked(recording: Recording) -> Recording:
    """The same episodes, each checked as it is read."""
    if not recording.episode_count:
        raise FormatError(f"{recording.path} holds no episodes")

    def read() -> Iterator[RecordedEpisode]:
        episodes = recording.read()
        for number in range(recording.episode_count):
            source = f"{recording.path}, episode {number}"
            with reading(source):
                episode = next(episodes)
                _check(episode, recording)
            images = {
                key: partial(_checked_frames, episode.images[key], size, len(episode), f"{source}, {key}")
                for key, size in recording.images.items()
            }
            yield replace(episode, images=images)

    return replace(recording, read=read)


def require_steps(name: str, found: int, steps: int) -> None:
    if found != steps:
        raise FormatError(f"{name} has {found} steps, but the actions have {steps}")


def _check(episode: RecordedEpisode, recording: Recording) -> None:
    steps = len(episode)
    width = recording.action_size
    _require_numbers("the action", episode.sent, (steps, width))
    _require_numbers("a+", episode.taught, (steps, width), known=taught_steps(episode))
    _require_numbers("a-", episode.proposed, (steps, width), known=~np.isnan(episode.proposed).all(axis=1))
    for key, size in recording.vectors.items():
        _require_numbers(key, episode.vectors[key], (steps, size))
    if episode.states is not None:
        _require_numbers("states", episode.states, (steps, episode.states.shape[1]))
    if unknown := set(np.unique(episode.modes).tolist()) - set(Mode):
        raise FormatError(f"{min(unknown)} is not a known mode")


def _require_numbers(name: str, values: Array, shape: tuple[int, int], known: Array | bool = True) -> None:
    require_steps(name, len(values), shape[0])
    if values.shape != shape:
        raise FormatError(f"{name} is {values.shape[1]} wide, where {shape[1]} is expected")
    bad = known & ~(np.abs(values) <= _LARGEST).all(axis=1)
    if bad.any():
        raise FormatError(f"{name} is NaN or infinite at step {bad.argmax()}")


def _checked_frames(frames: Frames, size: tuple[int, int], steps: int, source: str) -> Iterator[Array]:
    with reading(source):
        count = 0
        for picture in frames():
            if picture.shape != (*size, 3):
                raise FormatError(f"picture {count} has shape {picture.shape}, not {(*size, 3)}")
            yield picture
            count += 1
        require_steps("the camera", count, steps)
