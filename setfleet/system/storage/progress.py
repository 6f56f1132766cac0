"""The course of a run: a row in `progress.csv` every few seconds, and the same for TensorBoard if asked."""

import csv
from contextlib import suppress
from itertools import takewhile
from typing import Any

from setfleet.system.storage.run_folder import RunFolder, Summary

COLUMNS = (
    "seconds",
    "env_steps",
    "teacher_steps",
    "episodes",
    "updates",
    "takeover_share",
    "loss",
    "set_radius",
    "inside_share",
    "success",
    "risk",
)
_CHARTED = ("seconds", "success", "takeover_share", "inside_share")
_SECONDS, _MOST_POINTS = 1.0, 120


class Progress:
    def __init__(self, folder: RunFolder, tensorboard: bool, seconds: float) -> None:
        """`seconds` is how long the run had taken at the checkpoint that it starts from."""
        self.history: list[dict[str, Any]] = []  # since the start, ever more sparsely, for live charts
        self._path, self._rows, self._stride, self._due = folder.progress, 0, 1, 0.0
        self._events = None
        self._columns = list(COLUMNS)
        if tensorboard:
            from setfleet.deploy.monitoring.events import EventFile

            self._events = EventFile(folder.tensorboard)
        with suppress(OSError, ValueError), self._path.open("r+b") as file:
            header, *rows = file.readlines()  # without one that a crash has cut short, or has undone
            kept = takewhile(lambda row: row.endswith(b"\n") and float(row.split(b",")[0]) <= seconds, rows)
            file.truncate(len(header) + sum(map(len, kept)) if header.endswith(b"\n") else 0)
            if header.endswith(b"\n"):  # as the run began
                self._columns = header.decode("utf-8-sig").strip().split(",")

    def note(self, summary: Summary, last: bool = False) -> None:
        if summary["seconds"] < self._due and not last:
            return
        self._due = summary["seconds"] + max(_SECONDS, min(30.0, summary["seconds"] / 500))
        # Only a record; the log is the truth.
        with suppress(OSError), self._path.open("a", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            if not file.tell():
                writer.writerow(COLUMNS)
            writer.writerow([summary.get(column) for column in self._columns])
            if self._events:
                self._events.write(
                    summary["env_steps"], {c: summary[c] for c in COLUMNS if summary[c] is not None}
                )
        if self._rows % self._stride == 0:
            self.history = [*self.history, {key: summary[key] and round(summary[key], 3) for key in _CHARTED}]
        if len(self.history) > _MOST_POINTS:
            self.history, self._stride = self.history[::2], 2 * self._stride
        self._rows += 1

    def close(self) -> None:
        with suppress(OSError):
            if self._events:
                self._events.close()
