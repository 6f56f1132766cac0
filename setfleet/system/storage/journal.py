"""Tells the user what happens to a run, now and in its folder, and lets the run outlast a full disk."""

import csv
import io
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from setfleet.core.files import write_atomically
from setfleet.system.storage.run_folder import RunFolder

logger = logging.getLogger("setfleet")


class Journal:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self.failing: set[str] = set()
        self._last_details = ""

    def note(self, message: str) -> None:
        logger.info(message)
        self.record(message)

    def warn(self, message: str, details: str = "") -> None:
        logger.warning(message)
        self.record(message, details)

    def record(self, message: str, details: str = "") -> None:
        """`details`, such as a traceback, are left out if they are those of the entry before."""
        details, self._last_details = "" if details == self._last_details else details, details
        with suppress(OSError), self._folder.events.open("a", encoding="utf-8") as file:
            file.write(f"{datetime.now().astimezone().isoformat(timespec='seconds')} {message}\n{details}")

    def attempt(self, what: str, write: Callable[[], object]) -> bool:
        """Runs `write`. Reports when it starts to fail and when it works again, not every try."""
        try:
            write()
        except OSError as error:
            if what not in self.failing:
                self.failing.add(what)
                self.warn(f"cannot write {what}: {error.strerror}; trying again until it works")
            return False
        if what in self.failing:
            self.failing.remove(what)
            self.warn(f"{what} can be written again")
        return True

    def add_result(self, row: Mapping[str, Any]) -> None:
        path = self._folder.results
        text = io.StringIO()
        earlier = path.read_bytes() if path.exists() else b""
        header = earlier.splitlines()[0].decode("utf-8-sig", "replace") if earlier else ""
        columns = header.split(",") if header else list(row)  # as the run began
        writer = csv.DictWriter(text, columns, extrasaction="ignore", lineterminator="\n")
        if not earlier:
            writer.writeheader()
        writer.writerow(row)
        write_atomically(path, earlier + text.getvalue().encode())
