"""Keeps the latest episodes, on which the learner calibrates its alarm."""

from collections import deque
from collections.abc import Hashable

import numpy as np

from setfleet.core.batches import EndedEpisode
from setfleet.core.records import Mode, Outcome, Segment
from setfleet.settings import PolicySettings

_FAILURES = 5
_MOST_STEPS, _MOST_BYTES = 1000, 2**24  # of an episode's start


class EndedEpisodes:
    def __init__(self, policy: PolicySettings, successes: int) -> None:
        self._policy = policy
        self._running: dict[Hashable, list[Segment]] = {}
        self._ended: dict[bool, deque[tuple[list[Segment], int]]] = {
            True: deque(maxlen=successes),
            False: deque(maxlen=min(successes, _FAILURES)),
        }

    def add(self, segment: Segment, source: int | None = None) -> None:
        """An episode of a recorded `source` counts as a success if it is a demonstration with no verdict."""
        key = source, segment.robot
        if not segment.first_step:
            self._running[key] = []
        if key in self._running and segment.first_step < min(
            _MOST_STEPS, _MOST_BYTES / segment.steps.itemsize
        ):
            self._running[key].append(segment)
        if segment.outcome is not Outcome.RUNNING and (parts := self._running.pop(key, None)):
            shown = source is not None and all((p.steps["mode"] == Mode.TAKEOVER.value).all() for p in parts)
            if segment.outcome is not Outcome.ABORTED and len(parts[0].steps):
                length = segment.first_step + len(segment.steps)
                self._ended[segment.outcome is Outcome.SUCCESS or shown].append((parts, length))

    def forget(self, robot: int) -> None:
        """Its episode in progress."""
        self._running.pop((None, robot), None)

    def latest(self) -> list[EndedEpisode]:
        return [
            self._at_plans(*episode, success) for success, kept in self._ended.items() for episode in kept
        ]

    def _at_plans(self, parts: list[Segment], length: int, success: bool) -> EndedEpisode:
        seen = np.frombuffer(b"".join(part.steps.tobytes() for part in parts), parts[0].steps.dtype)[
            "observation"
        ]
        steps = np.arange(0, len(seen), self._policy.execute_steps)
        histories = seen[(steps[:, None] + np.arange(1 - self._policy.history, 1)).clip(0)]
        return EndedEpisode(steps.tolist(), histories, length, success)
