"""Turns Ctrl-C and SIGTERM into a request to stop, so that a run can save first."""

import signal
import threading
from typing import Any, Self


class Interrupted(KeyboardInterrupt):
    """Raised once an interrupted run has been saved."""

    def __init__(self, summary: dict[str, Any]) -> None:
        super().__init__(f"interrupted; {summary['run']} can be resumed")
        self.summary = summary


class Interrupts:
    """A second Ctrl-C raises `KeyboardInterrupt` at once."""

    def __init__(self) -> None:
        self._received = False
        main = threading.current_thread() is threading.main_thread()  # only it may set handlers
        numbers = (signal.SIGINT, signal.SIGTERM) if main else ()
        self._previous = {number: signal.getsignal(number) for number in numbers}

    def received(self) -> bool:
        return self._received

    def reclaim(self) -> None:
        """Sets the handlers, also after a library has set its own."""
        for number in self._previous:
            signal.signal(number, self._handle)

    def __enter__(self) -> Self:
        self.reclaim()
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def _handle(self, number: int, frame: object) -> None:
        if self._received and number == signal.SIGINT:
            raise KeyboardInterrupt
        self._received = True
