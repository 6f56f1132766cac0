"""Gathers one episode's steps into segments."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from setfleet.core.arrays import Array, Rows
from setfleet.core.records import Cursor, Mode, Outcome, Segment

_SEGMENT_SECONDS = 0.2


class Recorder:
    """A segment has one teacher, so a takeover is posted the moment that it ends.

    A pause is recorded only for `pause_steps` ticks, which complete the windows before it.
    """

    def __init__(
        self,
        robot: int,
        episode: int,
        dtype: np.dtype[Any],
        period: float,
        pause_steps: int,
        post: Callable[[Segment], None],
    ) -> None:
        self.episode = episode
        self._robot, self._dtype, self._post, self._pause_steps = robot, dtype, post, pause_steps
        self._segment_steps = max(1, min(round(_SEGMENT_SECONDS / period), 2**22 // dtype.itemsize))
        self._cursor = Cursor(episode, 0)
        self._steps: list[bytes] = []
        self._teacher = ""
        self._paused_for = pause_steps

    def add(
        self,
        observation: Rows,
        mode: Mode,
        proposed: Array | None,
        sent: Array,
        version: int,
        teacher: str = "",
        tolerance: float = math.inf,
    ) -> None:
        self._paused_for = self._paused_for + 1 if mode is Mode.HOLD else 0
        if teacher != self._teacher or self._paused_for > self._pause_steps:
            self.flush()
            self._teacher = teacher
        if self._paused_for <= self._pause_steps:
            taught = sent if mode is Mode.TAKEOVER else math.nan
            wanted = math.nan if proposed is None else proposed
            record = (observation, wanted, taught, sent, mode, tolerance, version, time.time())
            self._steps.append(np.array([record], self._dtype).tobytes())
            if len(self._steps) >= self._segment_steps:
                self.flush()

    def flush(self, outcome: Outcome = Outcome.RUNNING) -> None:
        """An episode in which nothing moved leaves no trace."""
        if self._steps or (outcome is not Outcome.RUNNING and self._cursor.step):
            steps = np.frombuffer(b"".join(self._steps), self._dtype)
            segment = Segment(self._robot, *self._cursor, steps, outcome, self._teacher)
            self._cursor, self._steps = segment.end, []
            self._post(segment)
