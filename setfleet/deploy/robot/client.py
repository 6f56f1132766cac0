"""Runs a robot: its control loop, with the link, spool and watchdog around it."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, closing
from threading import Event

import numpy as np

from setfleet.core.errors import FormatError, RunError, describe
from setfleet.core.records import Cursor, Mode, Outcome
from setfleet.core.ticker import Ticker
from setfleet.deploy.robot.address import Address
from setfleet.deploy.robot.controller import Controller, Setup, Terms
from setfleet.deploy.robot.link import Link
from setfleet.deploy.robot.memory import Memory
from setfleet.deploy.robot.spacemouse import SpaceMouse
from setfleet.deploy.robot.spool import Spool
from setfleet.deploy.robot.steering import ENGAGED_SECONDS, Seat
from setfleet.deploy.robot.watchdog import PATIENCE_SECONDS, Watchdog
from setfleet.deploy.wire import PROTOCOL, Message

logger = logging.getLogger("setfleet")
_FLUSH_SECONDS, _HEARTBEAT_SECONDS = 3.0, 0.4
_MAX_PICTURE, _MAX_CAMERAS = 640, 16  # pixels each way


class Client:
    def __init__(
        self, setup: Setup, memory: Memory, spool_bytes: int, device: tuple[str, SpaceMouse] | None = None
    ) -> None:
        """`device` is beside the robot, with the name of whoever uses it."""
        self.controller = Controller(setup, memory, lambda message: self._link.send(message))
        self.controller.stop_is_on_its_way = lambda: any(m["type"] == "stop" for m in self._inbox.copy())
        self._setup, self._memory, self._spool_bytes, self._device = setup, memory, spool_bytes, device
        self._inbox: deque[Message] = deque()
        self._urgent = Event()
        self._spool: Spool | None = None
        self._terms: Terms | None = None
        self._standing: Message = {}
        self._next_status = 0.0
        self._picture_seconds, self._next_picture = math.inf, 0.0

    def run(self, name: str, address: Address, channel: str, should_end: Callable[[], bool]) -> None:
        """The driver must be connected. It is left holding."""
        setup, controller = self._setup, self.controller
        ticker = Ticker(setup.spec.rate_hz or 0)
        with ExitStack() as stack:
            self._watchdog = stack.enter_context(closing(Watchdog(setup.driver.hold)))
            self._link = stack.enter_context(
                closing(Link(address, self._hello(name, channel), self._deliver))
            )
            stack.callback(self._finish)
            while not should_end():
                ticker.wait(self._urgent)
                if self._link.failure:
                    raise self._link.failure
                self._read_device()
                while self._inbox:
                    self._hear(self._inbox.popleft())
                if self._spool:
                    controller.tick()
                    moving = controller.mode not in (Mode.HOLD, Mode.FAULT)
                    if not controller.stop_is_on_its_way():
                        self._watchdog.expect(ticker.period + PATIENCE_SECONDS if moving else math.inf)
                    self._send_status()
                    self._send_pictures()

    def _hello(self, name: str, channel: str) -> Message:
        projection = getattr(self._setup.driver, "projection", None)
        hands = [
            {
                "low": hand.workspace.low,
                "high": hand.workspace.high,
                "turns": bool(hand.rotation),
                "grips": hand.gripper is not None,
            }
            for hand in self._setup.limits.hands
        ]
        return {
            "type": "hello",
            "protocol": PROTOCOL,
            "name": name,
            "number": self._memory.number,
            "spec": self._setup.spec.to_dict(),
            "channel": channel,
            "hands": hands,
            "projection": None if projection is None else np.asarray(projection, float).tolist(),
        }

    def _deliver(self, message: Message) -> None:
        """From the link's thread. A stop, or the start of a takeover, does not wait for the next tick."""
        if message["type"] == "welcome" and message["stopped_by"]:
            self._deliver(
                {"type": "stop", "by": message["stopped_by"], "received_at": message["received_at"]}
            )
        self._inbox.append(message)
        if message["type"] == "stop" and self.controller.arming.armed:
            self._watchdog.expect(0)
            self._urgent.set()
        engages = message["type"] == "input" and message["input"]["engaged"]
        if engages and self.controller.holding != "resetting" and self._may_hurry(message):
            self._urgent.set()

    def _may_hurry(self, message: Message) -> bool:
        seat = self.controller.attendance.remote
        return bool(seat and seat.lease == message["lease"] and seat.can_engage)

    def _hear(self, message: Message) -> None:
        if message["type"] in ("welcome", "stop"):
            self._next_status = 0.0
        if message["type"] == "welcome":
            self._join(message)
        elif message["type"] == "watch":
            self._picture_seconds = 1 / message["rate"] if message["rate"] else math.inf
            self._next_picture = 0.0
        else:
            self.controller.hear(message, message["received_at"])

    def _join(self, welcome: Message) -> None:
        terms = Terms(**welcome["terms"])
        logged = Cursor(*welcome["logged"])
        if not self._spool or (self._spool.run, self._terms) != (welcome["run"], terms):
            self._close_spool()
            try:
                spool = Spool(self._memory, welcome["run"], self._setup.spec, self._spool_bytes)
            except (OSError, FormatError) as error:
                raise RunError(
                    f"cannot open the spool in {self._memory.folder}: {describe(error)}"
                ) from error
            self.controller.join(terms, spool, logged.episode + (logged.step > 0))
            self._spool, self._terms = spool, terms
            self._link.use(spool)
        self._spool.keeps_untaught = welcome["records"]
        if self._setup.attended is None:
            self.controller.attendance.is_required = welcome["records"]
        self._picture_seconds = math.inf
        self.controller.hear({"type": "connected"}, welcome["received_at"])

    def _read_device(self) -> None:
        if self._device and (heard := self._device[1].latest):
            attendance, (given, at) = self.controller.attendance, heard
            if not attendance.local:
                if time.monotonic() - at > ENGAGED_SECONDS:
                    return
                attendance.local = Seat(self._device[0], 0, at)
                attendance.local.let_go()  # a button that is already down is no press
            attendance.local.hear(given, int(at * 1e6), at)

    def _send_status(self) -> None:
        """At once if it has changed in kind; else as often as pictures go, or as a heartbeat."""
        now = time.monotonic()
        standing = self.controller.standing
        if standing != self._standing or now >= self._next_status:
            self._standing = standing
            self._next_status = now + 0.8 * min(_HEARTBEAT_SECONDS, self._picture_seconds)
            self._link.send(self.controller.status())

    def _send_pictures(self) -> None:
        now = time.monotonic()
        controller = self.controller
        if self._picture_seconds == math.inf or now < self._next_picture or controller.arming.resetting:
            return
        self._next_picture = now + 0.8 * self._picture_seconds
        pictures = controller.cameras()
        try:
            view = getattr(self._setup.driver, "view", lambda: None)()
            if view is not None:
                if (view := np.asarray(view)).dtype != np.uint8 or view.shape[2:] != (3,) or not view.size:
                    raise ValueError(f"it is {view.dtype} {view.shape}, not uint8 (height, width, 3)")
                pictures = [view, *pictures]
        except Exception as error:  # the robot does not depend on it
            logger.warning(f"the driver gives no view: {describe(error)}")
            self._picture_seconds = math.inf
        for camera, pixels in enumerate(pictures[:_MAX_CAMERAS]):
            stride = math.ceil(max(pixels.shape) / _MAX_PICTURE)
            self._link.send(
                {"type": "picture", "camera": camera, "pixels": pixels[::stride, ::stride].copy()}
            )

    def _finish(self) -> None:
        self.controller.park()
        deadline = time.monotonic() + _FLUSH_SECONDS
        spool = self._spool
        while (
            spool
            and spool.keeps_untaught
            and not spool.is_empty
            and self._link.is_up
            and time.monotonic() < deadline
        ):
            time.sleep(0.02)
        self._close_spool()

    def _close_spool(self) -> None:
        if self._spool:
            self.controller.end_episode(Outcome.ABORTED)
            self._spool.close()
            if not self._spool.is_empty:
                logger.warning(
                    f"steps wait in {self._spool.folder}, until this robot next joins that run. "
                    "To use them elsewhere, run in that folder: cat header *.frames > steps.log"
                )
