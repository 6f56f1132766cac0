"""The robots, who has each, and the stops. All of it belongs to the gateway's event loop."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from typing import Any

from setfleet.core.errors import InputError, describe
from setfleet.deploy.decisions import Decisions
from setfleet.deploy.gateway.corrections import Corrections
from setfleet.deploy.gateway.help_queue import HelpQueue
from setfleet.deploy.gateway.messages import Status, Steer
from setfleet.deploy.gateway.station import Lease, Station

_LEASE_SECONDS = 2.5  # of silence, after which others may claim; the robot itself holds much sooner
_TILE_RATE, _ALL_TILES_RATE = 2.0, 12.0  # pictures per second


class Floor:
    def __init__(self, decisions: Decisions, notify: Callable[[str], None], queue: HelpQueue) -> None:
        self._queue = queue
        standing = decisions.standing
        self.stations = {number: Station(number, standing.robots[number]) for number in standing.expected}
        self.fleet_stopped_by = standing.fleet_stopped_by
        self.unconfirmed = dict(standing.unconfirmed_stops)
        self.corrections = Corrections()
        self.watched: dict[object, int | None] = {}  # by console: the robot that it shows large
        self.first_plans: list[tuple[int, int, float]] = []  # robot, version and the robot's time
        self.disk = ThreadPoolExecutor(1)  # in order, and off the loop
        self._decisions, self._notify = decisions, notify
        self._lease_ids = count(time.time_ns() // 1000)  # never one from before a restart

    def record(self, what: str, by: str, **details: Any) -> None:
        def write() -> None:
            try:
                self._decisions.record(what, by, **details)
            except Exception as error:
                self._notify(f"cannot record that {by} did {what!r}: {describe(error)}")

        self.disk.submit(write)

    def station(self, number: int) -> Station:
        if number not in self.stations:
            raise InputError("that robot has left")
        return self.stations[number]

    def join(self, number: int, name: str) -> Station:
        if self._decisions.standing.robots.get(number, name) != name:
            raise InputError("another robot has this one's number; delete its robot.json to draw a new one")
        for other in [
            other for other in self.stations.values() if other.name == name and other.number != number
        ]:
            if other.sender:
                raise InputError(f"a robot named {name!r} is already connected; give this one another --name")
            if by := self.unconfirmed.get(other.number):  # the same arm, with its memory lost
                self.unconfirmed[number] = by
            self.leave(other, by=name)
        if number not in self.stations:
            self.stations[number] = Station(number, name)
            self.record("join", name, robot=number, name=name)
        return self.stations[number]

    def leave(self, station: Station, by: str) -> None:
        self.release(station, cleanly=False)
        if self.stations.get(station.number) is station:
            del self.stations[station.number]
            self.record("leave", by, robot=station.number)

    def hear(self, station: Station, status: Status) -> None:
        self.first_plans += [(station.number, version, at) for version, at in status.adopted]
        del self.first_plans[:-10_000]
        station.status = status
        station.heard_at = time.monotonic()
        if status.mode != "autonomous" and status.holding != "planning":
            station.forget_plans()
        if status.holding in (None, "resetting"):
            station.moved_at = station.heard_at
        if status.stopped and not status.armed and station.number in self.unconfirmed:
            del self.unconfirmed[station.number]
            self.record("confirm stop", station.name, robot=station.number)

    def stop(self, by: str, station: Station | None = None) -> None:
        """Of one robot, or the fleet. One that cannot be reached gets it when it is back."""
        stations = [station] if station else list(self.stations.values())
        for one in stations:
            one.send({"type": "stop", "by": by})
            self.unconfirmed[one.number] = by
        self.fleet_stopped_by = self.fleet_stopped_by if station else by
        self.record("stop", by, fleet=station is None, robots=[one.number for one in stations])

    def lift_stop(self, by: str) -> None:
        """Each robot stays stopped until it is armed."""
        self.fleet_stopped_by = None
        self.record("lift stop", by)

    def order(self, by: str, station: Station, what: str, lease: Lease | None) -> None:
        if station.lease and station.lease is not lease:
            raise InputError(f"{station.lease.operator} has {station.name}")
        if not station.is_reachable:
            raise InputError(f"{station.name} cannot be reached")
        if what == "arm" and (self.fleet_stopped_by or station.number in self.unconfirmed):
            raise InputError(
                "lift the fleet stop first" if self.fleet_stopped_by else "its stop is not confirmed yet"
            )
        episode = station.status.episode if station.status else None
        station.send({"type": "order", "order": what, "episode": episode})
        self.record(what, by, robot=station.number, episode=episode)

    def claim(self, operator: str, station: Station) -> Lease:
        if station.lease:
            raise InputError(f"{station.lease.operator} has {station.name}")
        if not station.is_reachable:
            raise InputError(f"{station.name} cannot be reached")
        station.lease = Lease(next(self._lease_ids), operator)
        station.send({"type": "lease", "lease": station.lease.id, "operator": operator})
        self.record("claim", operator, robot=station.number)
        return station.lease

    def release(self, station: Station, cleanly: bool) -> None:
        """Only after a clean release does the policy drive on."""
        if lease := station.lease:
            station.lease = None
            station.moved_at = time.monotonic()
            station.send({"type": "release", "lease": lease.id, "cleanly": cleanly})
            self.record("release" if cleanly else "lose", lease.operator, robot=station.number)

    def steer(self, station: Station, given: Steer, from_device: bool) -> None:
        """While a device drives, the console's heartbeat must not cover for it if it falls silent."""
        if not (lease := station.lease):
            return
        lease.heard_at = lease.heard_at if from_device else time.monotonic()
        lease.presses += lease.grips.setdefault(from_device, given.grips) != given.grips
        lease.grips[from_device] = given.grips
        counts = given.engaged or lease.device_drives if from_device else not lease.device_drives
        if counts:
            lease.device_drives = from_device and given.engaged
            lease.sequence = lease.sequence + 1
            fields = given.model_dump(exclude={"type"}) | {"grips": lease.presses}
            station.send({"type": "input", "lease": lease.id, "sequence": lease.sequence, "input": fields})

    def tidy(self, full_rate: float) -> None:
        """Several times a second."""
        versions = []
        tile_rate = min(_TILE_RATE, _ALL_TILES_RATE / max(1, len(self.stations)))
        for station in self.stations.values():
            if station.lease and time.monotonic() - station.lease.heard_at > _LEASE_SECONDS:
                self.release(station, cleanly=False)
            rate = (
                full_rate if station.number in self.watched.values() else tile_rate if self.watched else 0.0
            )
            if rate != station.picture_rate:
                station.picture_rate = rate
                station.send({"type": "watch", "rate": rate})
            if (status := station.status) and station.is_reachable and status.proposed:
                versions.append(status.version)
        self.corrections.spread(versions)
        self.corrections.follow(dict(self._decisions.standing.retractions))
        self._queue.follow(self.stations)

    def help_queue(self) -> list[dict[str, Any]]:
        return self._queue.entries(self.stations)
