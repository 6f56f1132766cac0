"""Checksummed frames. A reader that meets damage finds the next frame by its marker."""

import struct
import zlib
from collections.abc import Iterator
from mmap import mmap
from typing import NamedTuple

MARKER = b"\xf5SF\x1e"
_HEAD = struct.Struct("<4sII")  # marker, payload length, CRC-32 of the payload
MAX_PAYLOAD = 2**28


class Frame(NamedTuple):
    start: int
    end: int
    payload: bytes


def frame(payload: bytes) -> bytes:
    if not 0 < len(payload) <= MAX_PAYLOAD:
        raise ValueError(f"a frame holds 1 to {MAX_PAYLOAD} bytes, not {len(payload)}")
    return _HEAD.pack(MARKER, len(payload), zlib.crc32(payload)) + payload


def intact_frames(data: bytes | mmap, offset: int = 0) -> Iterator[Frame]:
    while 0 <= (start := data.find(MARKER, offset)) <= len(data) - _HEAD.size:
        _, length, crc = _HEAD.unpack_from(data, start)
        end = start + _HEAD.size + length
        plausible = 0 < length <= MAX_PAYLOAD and end <= len(data)
        if plausible and zlib.crc32(payload := data[start + _HEAD.size : end]) == crc:
            yield Frame(start, end, payload)
            offset = end
        else:
            offset = start + 1


def is_torn(tail: bytes) -> bool:
    """Whether these bytes are the start of one frame, as an interrupted write leaves them."""
    if len(tail) < _HEAD.size:
        return MARKER.startswith(tail[: len(MARKER)])
    marker, length, crc = _HEAD.unpack_from(tail)
    whole = zlib.crc32(tail[_HEAD.size :]) == crc  # then only its length is wrong
    return bool(marker == MARKER and _HEAD.size + length > len(tail) and not whole)
