"""The gateway's conversation with one console, or with an operator's input device."""

import asyncio
import json
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from typing import Any, TypeVar

from websockets.asyncio.server import ServerConnection
from websockets.exceptions import ConnectionClosed

from setfleet.core.errors import FormatError, InputError, describe
from setfleet.core.retraction import Retraction
from setfleet.deploy.gateway.channels import Channels
from setfleet.deploy.gateway.corrections import SCRIPTED
from setfleet.deploy.gateway.hub import Hub, at_most
from setfleet.deploy.gateway.messages import (
    ConsoleMessage,
    Join,
    Restore,
    Steer,
    ToFleet,
    ToRobot,
    Watch,
    from_console,
)
from setfleet.deploy.gateway.station import Lease, Station

T = TypeVar("T")
MAX_RATE, MAX_BYTES = 200, 4096
_SHOW_SECONDS = 0.04
_CORRECTIONS_SHOWN, _MOST_PENDING = 12, 4
_STEPS_SECONDS = 0.4  # for the end of a takeover to arrive


async def _joined(connection: ServerConnection) -> str:
    message = from_console(await asyncio.wait_for(connection.recv(), 10))
    if not isinstance(message, Join) or message.name == SCRIPTED:
        raise FormatError(f"begin by joining, under another name than {SCRIPTED!r}")
    return message.name


async def talk_to_device(hub: Hub, connection: ServerConnection) -> None:
    """Its input goes to whichever robot the operator of that name has claimed."""
    name = await _joined(connection)
    async for text in at_most(MAX_RATE, connection):
        if not isinstance(message := from_console(text), Steer):
            raise FormatError("a device sends only input")
        claimed = [s for s in hub.floor.stations.values() if s.lease and s.lease.operator == name]
        if len(claimed) == 1:
            hub.floor.steer(claimed[0], message, from_device=True)


async def talk_to_console(hub: Hub, connection: ServerConnection, may_operate: bool) -> None:
    await _Console(hub, connection, await _joined(connection), may_operate).run()


class _Console:
    def __init__(self, hub: Hub, connection: ServerConnection, name: str, may_operate: bool) -> None:
        self._hub, self._floor, self._connection = hub, hub.floor, connection
        self._name, self._may_operate = name, may_operate
        self._claim: tuple[Station, Lease] | None = None
        self._deciding = asyncio.Lock()
        self._notices: list[str] = []
        self._shown: dict[object, object] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        self._floor.watched[self] = None
        showing = asyncio.create_task(self._keep_showing())
        try:
            async for text in at_most(MAX_RATE, self._connection):
                message = from_console(text)
                if not (self._may_operate or isinstance(message, Watch)):
                    raise FormatError("a viewer may only watch")
                try:
                    self._hear(message)
                except InputError as error:
                    self._notices.append(str(error))
        finally:
            showing.cancel()
            del self._floor.watched[self]
            self._let_go(cleanly=False)

    @property
    def _claimed(self) -> Station | None:
        return self._claim[0] if self._claim and self._claim[0].lease is self._claim[1] else None

    def _let_go(self, cleanly: bool) -> None:
        if station := self._claimed:
            self._floor.release(station, cleanly)

    def _hear(self, message: ConsoleMessage) -> None:
        floor, name = self._floor, self._name
        match message:
            case Steer():
                if station := self._claimed:
                    floor.steer(station, message, from_device=False)
            case Watch():
                floor.watched[self] = message.robot
            case ToFleet(type="stop_fleet"):
                floor.stop(name)
            case ToRobot(type="stop"):
                floor.stop(name, floor.station(message.robot))
            case ToFleet(type="lift_stop"):
                floor.lift_stop(name)
            case ToRobot(type="claim"):
                if (station := floor.station(message.robot)) is not self._claimed:
                    lease = floor.claim(name, station)
                    self._let_go(cleanly=True)
                    self._claim = station, lease
            case ToFleet(type="release" | "abandon"):
                self._let_go(cleanly=message.type == "release")
            case ToRobot(type="forget"):
                if not (station := floor.station(message.robot)).sender:
                    floor.leave(station, by=name)
            case ToRobot():
                station = floor.station(message.robot)
                if message.type == "resume" and station.lease and station is self._claimed:
                    station.lease.device_drives = False
                floor.order(name, station, message.type, self._claim[1] if self._claim else None)
            case ToFleet() | Restore():  # these wait for the disk, which input must not
                if len(self._tasks) >= _MOST_PENDING:
                    raise InputError("too many orders at once; that one was not carried out")
                self._tasks.add(task := asyncio.create_task(self._decide(message)))
                task.add_done_callback(self._tasks.discard)

    async def _decide(self, message: ToFleet | Restore) -> None:
        async with self._deciding:
            await self._carry_out(message)

    async def _carry_out(self, message: ToFleet | Restore) -> None:
        hub, name = self._hub, self._name
        try:
            if not isinstance(weights := hub.weights, Channels):
                raise InputError("this gateway serves one version, and records nothing")
            if isinstance(message, Restore):
                if message.retraction not in hub.decisions.standing.retractions:
                    raise InputError("that is not retracted")
                await self._on_disk(
                    lambda: hub.decisions.record("restore", name, retraction=message.retraction)
                )
            elif message.type == "discard":
                await self._discard()
            elif message.type == "unpin":
                await self._on_disk(lambda: hub.versions.unpin(name))
            elif message.type == "rollback":
                await self._on_disk(
                    lambda: hub.versions.rollback(name, None, "latest", weights.accepted_version)
                )
            else:
                await self._on_disk(weights.keep_accepted)
                await self._on_disk(lambda: hub.versions.promote(name))
        except (InputError, OSError) as error:
            self._notices.append(describe(error))

    async def _discard(self) -> None:
        await asyncio.sleep(_STEPS_SECONDS)
        if any(
            s.status and s.sender and s.status.driver == self._name for s in self._floor.stations.values()
        ):
            raise InputError("let go first, then discard")
        if not (last := self._floor.corrections.last_of(self._name)):
            raise InputError("you have no correction to discard")
        rule = asdict(Retraction(self._name, [last.robot], last.episode, [last.first, last.stop]))
        entry = await self._on_disk(lambda: self._hub.decisions.record("retract", self._name, rule=rule))
        last.retraction, last.is_discarded = entry["id"], True

    async def _on_disk(self, act: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._floor.disk.submit(act))

    async def _keep_showing(self) -> None:
        """Always the newest state, so a slow console falls behind by nothing but its own link."""
        with suppress(ConnectionClosed):
            while True:
                stations = list(self._floor.stations.values())
                robots = [
                    s.describe()
                    for s in stations
                    if self._is_new(s.number, (s.status, s.lease, s.is_reachable, s.risk))
                ]
                board = self._board()
                notices = self._notices
                self._notices = []
                changes: dict[str, Any] = {
                    "robots": robots,
                    "board": self._is_new("board", board) and board,
                    "notices": notices,
                }
                changes["history"] = self._is_new("history", self._hub.history) and self._hub.history
                if any(changes.values()):
                    await self._connection.send(json.dumps({"type": "state", **changes}))
                for station in stations:
                    for camera, jpeg in list(station.pictures.items()):
                        if self._is_new((station.number, camera), jpeg):
                            await self._connection.send(struct.pack("<IB", station.number, camera) + jpeg)
                await asyncio.sleep(_SHOW_SECONDS)

    def _is_new(self, key: object, value: object) -> bool:
        before = self._shown.get(key)
        self._shown[key] = value
        return before != value

    def _board(self) -> dict[str, Any]:
        hub, floor = self._hub, self._floor
        return {
            "task": hub.spec.name,
            "rate": hub.spec.rate_hz,
            "robots": list(floor.stations),
            "claimed": self._claimed.number if self._claimed else None,
            "queue": floor.help_queue(),
            "stopped_by": floor.fleet_stopped_by,
            "unconfirmed": [number for number in floor.unconfirmed if number in floor.stations],
            "corrections": floor.corrections.describe(_CORRECTIONS_SHOWN),
            "weights": hub.weights.describe(),
            "progress": hub.progress,
        }
