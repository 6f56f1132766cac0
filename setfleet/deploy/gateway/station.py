"""A real robot, as the gateway knows it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from setfleet.core.outbox import Outbox
from setfleet.core.records import START, Cursor
from setfleet.core.risk import Alarm, Assessment
from setfleet.deploy.gateway.messages import Hello, Status
from setfleet.deploy.wire import Message

SILENT_SECONDS = 1.5
_PATIENCE_SECONDS = 1.5  # a shorter hold needs nobody
_SUMMARISED = {
    "mode",
    "holding",
    "activity",
    "armed",
    "version",
    "loops",
    "ticks",
    "starved",
    "waited",
    "clips",
}


@dataclass(eq=False)
class Lease:
    id: int
    operator: str
    heard_at: float = field(default_factory=time.monotonic)
    sequence: int = 0
    device_drives: bool = False  # the operator's SpaceMouse, rather than their console
    grips: dict[bool, int] = field(default_factory=dict)  # the last count from each of the two
    presses: int = 0


@dataclass(eq=False)
class Station:
    number: int
    name: str
    hello: Hello | None = None
    status: Status | None = None
    sender: Callable[[Message], None] | None = None  # while it is connected
    heard_at: float = field(default_factory=time.monotonic)
    moved_at: float = field(default_factory=time.monotonic)  # or was last attended to
    lease: Lease | None = None
    outbox: Outbox = field(default_factory=Outbox)  # received, and not yet in the log
    received: Cursor = START
    acknowledged: Cursor = START
    pictures: dict[int, bytes] = field(default_factory=dict)  # JPEG, by camera
    picture_rate: float = 0.0
    alarm: Alarm = field(default_factory=Alarm)
    stretch: tuple[int, int] | None = None  # the episode and count of takeovers that the alarm follows
    asked_at: float | None = None  # for help

    def assess(self, stretch: tuple[int, int], plan: Assessment) -> None:
        if stretch != self.stretch:
            self.forget_plans()
        self.stretch = stretch
        self.alarm.update(plan)
        self.asked_at = (self.asked_at or time.monotonic()) if self.alarm.reason else None

    def forget_plans(self) -> None:
        self.alarm = Alarm()
        self.asked_at = None

    @property
    def risk(self) -> float | None:
        return None if self.alarm.risk is None or not self.is_reachable else round(self.alarm.risk, 2)

    @property
    def waiting_seconds(self) -> float:
        return time.monotonic() - min(self.moved_at, self.asked_at or self.moved_at)

    def send(self, message: Message) -> None:
        if self.sender:
            self.sender(message)

    @property
    def is_reachable(self) -> bool:
        return bool(self.sender and self.status) and time.monotonic() - self.heard_at < SILENT_SECONDS

    def need(self) -> tuple[int, str] | None:
        """How badly it needs a person, and why."""
        if not self.is_reachable or not self.status:
            return 2, "cannot be reached"
        if not self.status.armed:
            reason = self.status.holding or "not armed"
            return 3 if reason.startswith("fault") else 1, reason
        waits = (
            self.status.holding not in (None, "resetting")
            and time.monotonic() - self.moved_at > _PATIENCE_SECONDS
        )
        if waits or self.status.paused:
            return 2, self.status.holding or ""
        return (0, self.alarm.reason) if self.alarm.reason else None

    def summarise(self) -> dict[str, Any]:
        """For the run's summary."""
        return {
            "number": self.number,
            "reachable": self.is_reachable,
            "silent_seconds": round(time.monotonic() - self.heard_at, 2),
            "needs": None if self.lease or not (need := self.need()) else need[1],
            "waiting_seconds": round(self.waiting_seconds, 2),
            "risk": self.risk,
            "operator": self.lease.operator if self.lease else None,
            **(self.status.model_dump(include=_SUMMARISED) if self.status else {}),
        }

    def describe(self) -> dict[str, Any]:
        """For consoles."""
        outline = self.hello.model_dump(include={"channel", "hands", "projection"}) if self.hello else {}
        return {
            "number": self.number,
            "name": self.name,
            "reachable": self.is_reachable,
            "operator": self.lease.operator if self.lease else None,
            "status": self.status.model_dump() if self.status else None,
            "risk": self.risk,
            **outline,
        }
