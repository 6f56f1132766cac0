"""Brings an episode to another rate."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from setfleet.core.arrays import Array
from setfleet.datasets.recording import Frames, RecordedEpisode


def resample(episode: RecordedEpisode, stride: float, absolute: bool) -> RecordedEpisode:
    """Each new step lasts `stride` old ones. Vectors are interpolated; modes and pictures are the latest.

    An absolute target is for the end of its step, and so is read there; any other action, in the middle.
    """
    last = len(episode) - 1
    starts = np.arange(max(1, int(len(episode) / stride + 1e-9))) * stride
    latest = (starts + 1e-9).astype(int)
    acting = (starts + (stride - 1) * (1.0 if absolute else 0.5)).clip(0, last)
    nearest = acting.round().astype(int)
    return replace(
        episode,
        vectors={key: _between(values, starts.clip(0, last)) for key, values in episode.vectors.items()},
        images={key: partial(_picked, frames, latest) for key, frames in episode.images.items()},
        sent=_between(episode.sent, acting),
        taught=_between(episode.taught, acting),
        proposed=_between(episode.proposed, acting),
        modes=episode.modes[nearest],
        demonstrated=np.broadcast_to(episode.demonstrated, len(episode))[nearest],
        states=None,
    )


def _between(values: Array, places: Array) -> Array:
    """The nearest row counts alone beside a NaN, as at the edge of a takeover, and across a jump of over half
    the range, as when an angle wraps or a quaternion changes sign.
    """
    values = values.astype(np.result_type(values, np.float32))  # unsigned differences would wrap
    below, above, nearest = (rounded(places).astype(int) for rounded in (np.floor, np.ceil, np.round))
    change = values[above] - values[below]
    span = np.fmax.reduce(values) - np.fmin.reduce(values)
    mixed = values[below] + (places - below)[:, None] * change
    return np.where(np.abs(change) <= span / 2, mixed, values[nearest])


def _picked(frames: Frames, rows: Array) -> Iterator[Array]:
    for frame, times in zip(frames(), np.bincount(rows).tolist(), strict=False):
        yield from [frame] * times
