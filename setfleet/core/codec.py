"""What a log's frames hold: a header, and segments as msgpack arrays that end with their packed steps."""

from typing import Any

import msgpack
import numpy as np

from setfleet.core.errors import FormatError
from setfleet.core.frames import frame
from setfleet.core.records import Outcome, Segment
from setfleet.core.spec import TaskSpec

LOG_VERSION = 1
_HEADER_COPIES = 2  # no step can be decoded without the spec, so one damaged byte must not lose it
_COUNTER_LIMIT = 2**31  # robot, episode and step numbers fit 32-bit columns


def empty_log(spec: TaskSpec) -> bytes:
    header = {"kind": "log", "format_version": LOG_VERSION, "spec": spec.to_dict()}
    return frame(msgpack.packb(header)) * _HEADER_COPIES


def is_header(payload: bytes) -> bool:
    return payload[0] & 0xF0 == 0x80  # a msgpack map; a segment is an array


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
