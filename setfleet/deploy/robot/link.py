"""The robot's connection to the gateway. It has its own thread, and reconnects for as long as it takes."""

import asyncio
import logging
import re
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed, WebSocketException

from setfleet.core.errors import FormatError, InputError, SetfleetError, describe
from setfleet.core.records import START, Cursor
from setfleet.deploy import wire
from setfleet.deploy.robot.address import Address, final_refusal
from setfleet.deploy.robot.spool import Spool
from setfleet.deploy.wire import Message

logger = logging.getLogger("setfleet")
_RETRY_SECONDS = 0.5
_MESSAGE_BYTES, _MESSAGE_SEGMENTS = 2**18, 64  # so that a backlog holds up no request and no other robot
_UNACKNOWLEDGED, _UNACKNOWLEDGED_BYTES = 24, 2**25  # messages of steps


class Link:
    def __init__(self, address: Address, hello: Message, deliver: Callable[[Message], None]) -> None:
        """`deliver` is called in the link's thread, so it must return at once."""
        self.failure: SetfleetError | None = None
        self.is_up = False
        self._address, self._hello, self._deliver = address, hello, deliver
        self._spool: Spool | None = None
        self._welcome: Message = {}
        self._logged = self._sent = START
        self._in_flight: deque[tuple[Cursor, int]] = deque()  # the end and size of each message of steps
        self._newest: dict[object, Message] = {}  # of each kind, not yet sent
        self._loop = asyncio.new_event_loop()
        self._due = asyncio.Event()
        self._task = self._loop.create_task(self._keep_connected())
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def use(self, spool: Spool) -> None:
        self._spool, spool.on_written = spool, self._wake
        self._wake()

    def send(self, message: Message) -> None:
        """Replaces an unsent message of its kind. Nothing is kept for a later connection."""
        if self.is_up:
            self._newest[message["type"], message.get("camera")] = message
            self._wake()

    def close(self) -> None:
        with suppress(RuntimeError):  # it has ended by itself
            self._loop.call_soon_threadsafe(self._task.cancel)
        self._thread.join(3)

    def _wake(self) -> None:
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._due.set)

    def _run(self) -> None:
        try:
            self._loop.run_until_complete(self._task)
        except asyncio.CancelledError:
            pass
        except Exception as error:
            self.failure = error if isinstance(error, SetfleetError) else InputError(describe(error))
        finally:
            self.is_up = False
            self._loop.close()

    async def _keep_connected(self) -> None:
        reported = False
        while True:
            try:
                async with self._address.open("/robot") as connection:
                    await self._converse(connection)
            except (OSError, WebSocketException) as error:
                if isinstance(error, ConnectionClosed) and error.rcvd and error.rcvd.code == wire.REFUSED:
                    raise InputError(f"the gateway refused: {error.rcvd.reason}") from error
                if refusal := final_refusal(error):
                    raise refusal from error
                if self.is_up or not reported:
                    logger.warning(f"no gateway at {self._address.url}; trying again ({describe(error)})")
                self.is_up, reported = False, True
            await asyncio.sleep(_RETRY_SECONDS)

    async def _converse(self, connection: ClientConnection) -> None:
        await connection.send(wire.encode(self._hello))
        welcome = self._welcome = self._checked(wire.decode(await connection.recv()))
        if not re.fullmatch(r"[0-9a-f]{16}", str(welcome.get("run"))):  # it names a folder
            raise FormatError("the gateway's welcome is not setfleet's")
        self._logged = self._sent = Cursor(*welcome["logged"])
        self._in_flight.clear()
        self._newest.clear()
        self.is_up = True
        logger.info(f"connected to {self._address.url}")
        self._deliver(welcome)
        self._due.set()
        tasks = [asyncio.create_task(side(connection)) for side in (self._listen, self._talk)]
        try:
            await asyncio.gather(*tasks)  # ends with the first error of either
        except asyncio.CancelledError:
            await connection.close(reason="goodbye")
            raise
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _listen(self, connection: ClientConnection) -> None:
        while True:
            message = self._checked(wire.decode(await connection.recv()))
            if message["type"] == "logged":
                self._logged = Cursor(*message["cursor"])
                self._due.set()
            else:
                self._deliver(message)

    def _checked(self, message: Message) -> Message:
        if message["type"] == "refusal":
            raise InputError(f"the gateway refused: {message['reason']}")
        return message | {"received_at": time.monotonic()}

    async def _talk(self, connection: ClientConnection) -> None:
        with suppress(ConnectionClosed):  # `_listen` reports that, after any refusal that came before it
            while True:
                await self._due.wait()
                self._due.clear()
                for kind in list(self._newest):
                    await connection.send(wire.encode(self._newest.pop(kind)))
                if segments := self._next_steps():
                    await connection.send(wire.encode({"type": "steps", "segments": segments}))
                    self._due.set()

    def _next_steps(self) -> list[bytes]:
        spool = self._spool
        if not spool or spool.run != self._welcome["run"] or not self._welcome["records"]:
            return []
        spool.acknowledge(self._logged)
        while self._in_flight and self._in_flight[0][0] <= self._logged:
            self._in_flight.popleft()
        sizes = [size for _, size in self._in_flight]
        if len(sizes) >= _UNACKNOWLEDGED or sum(sizes) >= _UNACKNOWLEDGED_BYTES:
            return []
        segments, self._sent = spool.read(self._sent, _MESSAGE_BYTES, _MESSAGE_SEGMENTS)
        if segments:
            self._in_flight.append((self._sent, sum(map(len, segments))))
        return segments
