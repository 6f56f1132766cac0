"""Holds the robot when its control loop does not come round, or a stop cannot wait for it."""

import logging
import math
import threading
import time
from collections.abc import Callable

PATIENCE_SECONDS = 0.15  # beyond the tick that was due


class Watchdog:
    def __init__(self, hold: Callable[[], None]) -> None:
        self._hold = hold
        self._deadline = math.inf
        self._closed = False
        self._changed = threading.Condition()
        threading.Thread(target=self._watch, daemon=True).start()

    def expect(self, seconds: float) -> None:
        """The robot may move for this long. It replaces the deadline before."""
        with self._changed:
            before = self._deadline
            self._deadline = time.monotonic() + seconds
            if self._deadline < before:  # else it wakes in time anyway
                self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed, self._deadline = True, math.inf
            self._changed.notify()

    def _watch(self) -> None:
        while not self._closed:
            with self._changed:
                if (left := self._deadline - time.monotonic()) > 0:
                    self._changed.wait(min(left, 60))
                    continue
                self._deadline = math.inf
            try:
                self._hold()
            except Exception:
                logging.getLogger("setfleet").exception("the driver failed to hold")
