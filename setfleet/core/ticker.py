"""Keeps a loop at a fixed rate."""

import time
from threading import Event


class Ticker:
    def __init__(self, rate_hz: float) -> None:
        self.period = 1 / rate_hz
        self._due = 0.0

    def wait(self, hurry: Event | None = None) -> None:
        """Sleeps until the next tick, which `hurry` can bring forward by up to half a period.

        Missed ticks are not made up for, which would make a robot rush.
        """
        hurry = hurry or Event()
        if hurried := hurry.wait(max(0.0, self._due - time.monotonic())):
            time.sleep(max(0.0, self._due - self.period / 2 - time.monotonic()))
            hurry.clear()
        now = time.monotonic()
        is_late = now - self._due > self.period / 2
        self._due = (now if hurried or is_late else self._due) + self.period
