"""Segments as bytes: a msgpack array whose last element is the packed step records."""

from typing import Any

import msgpack
import numpy as np

from setfleet.core.errors import FormatError
from setfleet.core.records import Outcome, Segment

_COUNTER_LIMIT = 2**31  # robot, episode and step numbers fit 32-bit columns


def encode_segment(segment: Segment) -> bytes:
    head = [segment.robot, segment.episode, segment.first_step, int(segment.outcome), segment.teacher]
    return bytes(msgpack.packb([*head, segment.steps.tobytes()]))


def decode_segment(payload: bytes, dtype: np.dtype[Any]) -> Segment:
    """The steps are a read-only view. The dtype comes from the spec, never from the payload."""
    try:
        match msgpack.unpackb(payload):
            case [int(robot), int(episode), int(first_step), int(outcome), str(teacher), bytes(steps)] if all(
                0 <= number < _COUNTER_LIMIT for number in (robot, episode, first_step)
            ):
                rows = np.frombuffer(steps, dtype)
                return Segment(robot, episode, first_step, rows, Outcome(outcome), teacher)
    except ValueError as error:  # msgpack's own errors derive from it
        raise FormatError(f"not a segment: {error}") from error
    raise FormatError("not a segment: wrong fields")
