"""Keeps a robot's segments until they are known to be on disk."""

from collections import deque

from setfleet.core.records import Cursor, Segment


class Outbox:
    """Every delivery starts at the oldest unacknowledged segment.

    So a delivery that is lost, late or repeated can never leave a gap for the receiver.
    """

    def __init__(self) -> None:
        self._segments: deque[Segment] = deque()

    def put(self, segment: Segment) -> None:
        self._segments.append(segment)

    def acknowledge(self, logged_until: Cursor) -> None:
        while self._segments and self._segments[0].end <= logged_until:
            self._segments.popleft()

    def pending(self) -> list[Segment]:
        return list(self._segments)
