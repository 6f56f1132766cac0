"""The spec of a recording, whose bounds other people's formats do not store."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from setfleet.core.arrays import Array
from setfleet.core.errors import InputError
from setfleet.core.spec import RECORDED, Box, TaskSpec
from setfleet.datasets.recording import RecordedEpisode, Recording

_MARGIN = 0.1  # of an observation's range, on each side
_CONSTANT = 1e-6  # a dimension that moves less than this, relative to its size, is not scaled up


class _Extent:
    def __init__(self, size: int) -> None:
        self.low, self.high = np.full(size, np.inf), np.full(size, -np.inf)

    def add(self, rows: Array) -> None:
        """NaN is passed over. Values are rounded as a log will round them, so that they stay inside."""
        rows = rows.astype(np.float32)
        self.low = np.fmin(self.low, np.fmin.reduce(rows))
        self.high = np.fmax(self.high, np.fmax.reduce(rows))

    def with_margin(self) -> Box:
        span = self.high - self.low
        size = np.maximum(1.0, np.abs(self.high))
        margin = np.where(span < _CONSTANT * size, size, _MARGIN * span)
        return Box.of(self.low - margin, self.high + margin)


def require_known_control(recording: Recording) -> None:
    if recording.control is None and recording.control_is_ambiguous:
        raise InputError(
            f"{recording.path} does not show whether its actions are absolute poses or deltas, since "
            "converters change them and leave the metadata; say which with --control absolute|velocity "
            "or, to train a TASK, with control in its [[data]] table"
        )


def fitted_spec(recording: Recording) -> TaskSpec:
    """Takes one pass over the vectors. Actions get no margin: a policy is not to go where no data went."""
    require_known_control(recording)
    action = _Extent(recording.action_size)
    observations = {key: _Extent(size) for key, size in recording.vectors.items()}
    for episode in recording.read():
        action.add(np.concatenate([episode.sent, episode.taught, episode.proposed]))
        for key, extent in observations.items():
            extent.add(episode.vectors[key])
    return TaskSpec(
        name=RECORDED,
        observations={key: extent.with_margin() for key, extent in observations.items()},
        action=Box.of(action.low, action.high),
        control=recording.control or "unspecified",
        rate_hz=recording.rate_hz,
        images=dict(recording.images),
    )


def narrowed(spec: TaskSpec, keys: list[str]) -> TaskSpec:
    """With only these observations, in this order."""
    return replace(
        spec,
        observations={key: spec.observations[key] for key in keys if key in spec.observations},
        images={key: spec.images[key] for key in keys if key in spec.images},
        anchors={key: start for key, start in spec.anchors.items() if key in keys},
        heading=spec.heading if spec.heading in keys else None,
    )


def normalised(recording: Recording, spec: TaskSpec) -> tuple[Recording, TaskSpec]:
    """Both with vectors and actions in the coordinates that a policy sees, where the bounds are -1 and 1."""

    def unit(box: Box) -> Box:
        return Box.of(-np.ones(box.size), np.ones(box.size), "normalised")

    def read() -> Iterator[RecordedEpisode]:
        for episode in recording.read():
            yield replace(
                episode,
                vectors={key: box.normalise(episode.vectors[key]) for key, box in spec.observations.items()},
                sent=spec.action.normalise(episode.sent),
                taught=spec.action.normalise(episode.taught),
                proposed=spec.action.normalise(episode.proposed),
            )

    # Anchors and headings need their observations in physical units.
    observations = {key: unit(box) for key, box in spec.observations.items()}
    scaled = replace(spec, observations=observations, action=unit(spec.action), anchors={}, heading=None)
    return replace(recording, read=read, spec=scaled), scaled
