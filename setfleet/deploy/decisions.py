"""Who did what to a run. The record is also the truth: stops, channels and retractions are read from it."""

import fcntl
import json
import os
import threading
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from setfleet.core.errors import FormatError
from setfleet.core.retraction import Retraction

Entry = dict[str, Any]


@dataclass
class Standing:
    """What the decisions so far come to."""

    robots: dict[int, str] = field(default_factory=dict)  # every real one that ever joined, by number
    expected: set[int] = field(default_factory=set)  # those that have not left
    fleet_stopped_by: str | None = None
    unconfirmed_stops: dict[int, str] = field(default_factory=dict)  # by robot: who stopped it
    pinned: int | None = None  # the version that `latest` is held at
    stable: list[int] = field(default_factory=list)  # the promoted versions that stand, newest last
    withdrawn: list[range] = field(default_factory=list)  # versions that had learned what a rewind undid
    gate_is_shut: bool = False  # whether it rejected the last version that it saw
    retractions: dict[int, Retraction] = field(default_factory=dict)  # by id
    rewinds: dict[int, int] = field(default_factory=dict)  # by id: the log's steps before the retracted ones

    @property
    def holds_back_weights(self) -> bool:
        """Whether the learner's newest version is not the one that robots are given."""
        return bool(self.pinned or self.gate_is_shut)

    def is_withdrawn(self, version: int) -> bool:
        return any(version in versions for versions in self.withdrawn)

    def apply(self, entry: Entry) -> None:
        """Other kinds of entry, such as claims and labels, are only a record."""
        match entry["what"]:
            case "join":
                self.robots[entry["robot"]] = entry["name"]
                self.expected.add(entry["robot"])
            case "leave":
                self.expected.discard(entry["robot"])
            case "stop":
                self.unconfirmed_stops |= dict.fromkeys(entry["robots"], entry["by"])
                self.fleet_stopped_by = entry["by"] if entry["fleet"] else self.fleet_stopped_by
            case "confirm stop":
                self.unconfirmed_stops.pop(entry["robot"], None)
            case "lift stop":
                self.fleet_stopped_by = None
            case "withdraw":
                self.withdrawn.append(range(entry["first"], entry["last"] + 1))
            case "promote" if self.stable[-1:] != [entry["version"]]:
                self.stable.append(entry["version"])
            case "rollback" if entry["channel"] == "stable":
                self.stable = [
                    *(version for version in self.stable if version < entry["version"]),
                    entry["version"],
                ]
            case "rollback" | "unpin":
                self.pinned = entry.get("version")
            case "reject" | "accept":
                self.gate_is_shut = entry["what"] == "reject"
            case "retract":
                self.retractions[entry["id"]] = Retraction(**entry["rule"])
                if entry.get("rewind_to") is not None:
                    self.rewinds[entry["id"]] = entry["rewind_to"]
            case "restore":
                self.retractions.pop(entry["retraction"], None)


class Decisions:
    """A file of JSON lines, to which the run, its gateway and commands all append."""

    def __init__(self, path: Path) -> None:
        self.entries: list[Entry] = []
        self.standing = Standing()
        self._path = path
        self._offset = 0
        self._lock = threading.RLock()
        self.refresh()

    def refresh(self) -> None:
        """A last line without its end is still being written, or never will be."""
        with self._lock:
            if not self._path.exists() or self._path.stat().st_size <= self._offset:
                return
            with self._path.open("rb") as file:
                file.seek(self._offset)
                for line in (line for line in file if line.endswith(b"\n")):
                    try:
                        self.standing.apply(entry := json.loads(line))
                    except (ValueError, KeyError, TypeError) as error:
                        where = f"line {len(self.entries) + 1} of {self._path}"
                        raise FormatError(f"{where} is damaged; mend it or delete it") from error
                    self.entries.append(entry)
                    self._offset += len(line)

    def record(self, what: str, by: str, **details: Any) -> Entry:
        """On disk when it returns."""
        with self._lock, self._path.open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            self.refresh()
            file.truncate(self._offset)
            when = datetime.now().astimezone().isoformat(timespec="seconds")
            entry = {
                "id": self.entries[-1]["id"] + 1 if self.entries else 1,
                "time": when,
                "by": by,
                "what": what,
                **details,
            }
            file.write(json.dumps(entry).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
            self.refresh()
        return entry
