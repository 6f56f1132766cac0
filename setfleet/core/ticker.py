"""Keeps a loop at a fixed rate."""

import time


class Ticker:
    def __init__(self, rate_hz: float) -> None:
        self.period = 1 / rate_hz
        self._due = 0.0

    def wait(self) -> None:
        """Sleeps until the next tick. Missed ticks are not made up for, which would make a robot rush."""
        now = time.monotonic()
        time.sleep(max(0.0, self._due - now))
        self._due = (self._due if now - self._due < self.period / 2 else now) + self.period
