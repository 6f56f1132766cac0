"""The gateway's conversation with one robot."""

import asyncio
import io
import time

import numpy as np
from PIL import Image
from websockets.asyncio.server import ServerConnection, broadcast
from websockets.frames import CloseCode

from setfleet.core.arrays import Array, Rows
from setfleet.core.codec import decode_segment
from setfleet.core.errors import FormatError
from setfleet.core.history import History
from setfleet.core.records import START, Mode, Segment, step_dtype
from setfleet.core.seeds import Stream, derive_seed
from setfleet.core.spec import TaskSpec
from setfleet.deploy import wire
from setfleet.deploy.gateway.hub import Hub, at_most
from setfleet.deploy.gateway.messages import Ask, Hello, Picture, Status, Steps, from_robot
from setfleet.deploy.gateway.planning import Request
from setfleet.deploy.gateway.station import SILENT_SECONDS, Station
from setfleet.policy.joining import Join

MAX_RATE = 1000
_MAX_UNLOGGED, _MAX_UNLOGGED_BYTES = 10_000, 2**26  # segments
_HELLO_SECONDS = 10
_FEW_ROBOTS, _BEAT = 4, 0.4  # the beat is in ticks


async def talk_to_robot(hub: Hub, connection: ServerConnection) -> None:
    hello = from_robot(wire.decode(await asyncio.wait_for(connection.recv(), _HELLO_SECONDS)))
    if not isinstance(hello, Hello):
        raise FormatError("a robot must begin with hello")
    try:
        theirs = TaskSpec.from_dict(hello.spec)
        hub.spec.require_same(theirs, f"robot {hello.name!r}")
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise FormatError("hello.spec is not a spec") from error
    station = hub.floor.join(hello.number, hello.name)
    if station.sender and time.monotonic() - station.heard_at < SILENT_SECONDS:
        return await connection.close(CloseCode.TRY_AGAIN_LATER, "this robot is already connected")
    return await _Conversation(hub, station, hello, connection).run()


class _Conversation:
    def __init__(self, hub: Hub, station: Station, hello: Hello, connection: ServerConnection) -> None:
        self._hub, self._station, self._hello, self._connection = hub, station, hello, connection
        self._dtype = step_dtype(hub.spec)
        self._asked: tuple[Ask, Request] | None = None
        self._tasks: dict[object, asyncio.Task[None]] = {}  # at most one plan, and one picture per camera

    async def run(self) -> None:
        hub, station, policy = self._hub, self._station, self._hub.policy
        hub.floor.release(station, cleanly=False)
        station.hello, station.status, station.picture_rate = self._hello, None, 0.0
        station.sender = self._send
        station.heard_at = time.monotonic()
        terms = {
            "history": policy.history,
            "chunk_steps": policy.horizon - policy.past_actions,
            "execute_steps": policy.execute_steps,
            "shadow_steps": hub.shadow_steps,
        }
        self._send(
            {
                "type": "welcome",
                "run": hub.run,
                "terms": terms,
                "records": hub.logged is not None,
                "logged": (hub.logged or {}).get(station.number, START),
                "stopped_by": hub.floor.fleet_stopped_by or hub.floor.unconfirmed.get(station.number),
            }
        )
        try:
            async for data in at_most(MAX_RATE, self._connection):
                if station.sender != self._send:
                    return  # it has connected anew
                self._hear(data)
        finally:
            for task in self._tasks.values():
                task.cancel()
            if station.sender == self._send:
                hub.floor.release(station, cleanly=False)
                station.sender = None
                if (
                    self._connection.protocol.close_rcvd
                    and self._connection.protocol.close_rcvd.reason == "goodbye"
                ):
                    hub.floor.leave(station, by=station.name)

    def _send(self, message: wire.Message) -> None:
        broadcast([self._connection], wire.encode(message))  # at once, with no queue for a stop to wait in

    def _hear(self, data: str | bytes) -> None:
        match message := from_robot(wire.decode(data)):
            case Status():
                self._hub.floor.hear(self._station, message)
            case Steps():
                waiting = self._station.outbox.pending()
                if (
                    len(waiting) > _MAX_UNLOGGED
                    or sum(one.steps.nbytes for one in waiting) > _MAX_UNLOGGED_BYTES
                ):
                    raise FormatError("too many steps were sent without waiting for an acknowledgement")
                for payload in message.segments:
                    self._take(decode_segment(payload, self._dtype))
            case Ask():
                self._asked = message, self._request(message)
                if self._is_free("plan"):
                    self._tasks["plan"] = asyncio.create_task(self._answer())
            case Picture(camera=camera, pixels=pixels):
                if (
                    pixels.dtype != np.uint8
                    or pixels.shape[2:] != (3,)
                    or not 0 < min(pixels.shape) <= max(pixels.shape) <= 2048
                ):
                    raise FormatError("a picture is uint8 (height, width, 3), at most 2048 each way")
                if self._is_free(camera):
                    self._tasks[camera] = asyncio.create_task(self._show(camera, pixels))
            case _:
                raise FormatError("a robot says hello only once")

    def _is_free(self, kind: object) -> bool:
        return kind not in self._tasks or self._tasks[kind].done()

    def _take(self, segment: Segment) -> None:
        station, logged = self._station, self._hub.logged
        if logged is None or segment.robot != station.number:
            raise FormatError("steps must be the robot's own, and go to a gateway that records")
        _require_sound(segment, self._hub.spec)
        if segment.start >= max(station.received, logged.get(station.number, START)):
            station.outbox.put(segment)
            station.received = segment.end
            self._hub.floor.corrections.note(segment)

    def _request(self, ask: Ask) -> Request:
        spec, policy, committed = self._hub.spec, self._hub.policy, ask.committed
        history = History(spec, policy.history)
        if len(ask.observations) != history.rows.nbytes:
            raise FormatError(f"observations must be {policy.history} records of the spec")
        history.rows = np.frombuffer(ask.observations, spec.observation_dtype)
        if not _is_finite(history.rows, spec):
            raise FormatError("an observation holds NaN or infinity")
        if committed is not None and (
            committed.shape[1:] != (spec.action.size,)
            or len(committed) > policy.horizon - policy.past_actions
        ):
            raise FormatError("committed must be the rest of a chunk")
        seed = derive_seed(Stream.TRAINING, self._station.number, ask.episode)
        join = None if committed is None else Join(committed, ask.delay)
        return Request(history, seed, ask.step, join, self._hello.channel, ask.version)

    async def _answer(self) -> None:
        """A request that a newer one has overtaken is never planned."""
        while self._asked:
            if len(self._hub.floor.stations) > _FEW_ROBOTS:  # they wait for a common beat, and share a batch
                await asyncio.sleep(-time.monotonic() % (_BEAT / (self._hub.spec.rate_hz or 10)))
            (ask, request), self._asked = self._asked, None
            reply = {
                "type": "chunk",
                **ask.model_dump(include={"episode", "takeovers", "step", "observed_at"}),
            }
            in_outage = time.monotonic() > self._hub.hold_after
            plan = "waits for the learner" if in_outage else await self._hub.planning.plan(request)
            if isinstance(plan, str) or not np.isfinite(plan.actions).all():
                self._send(
                    reply | {"refusal": plan if isinstance(plan, str) else "got a plan that is not finite"}
                )
            else:
                self._send(reply | {"actions": plan.actions, "version": plan.weight_version})
                if plan.assessment:
                    self._station.assess((ask.episode, ask.takeovers), plan.assessment)

    async def _show(self, camera: int, pixels: Array) -> None:
        self._station.pictures[camera] = await asyncio.to_thread(_jpeg, pixels)


def _jpeg(pixels: Array) -> bytes:
    Image.fromarray(pixels).save(encoded := io.BytesIO(), "JPEG", quality=85)
    return encoded.getvalue()


def _is_finite(observations: Rows, spec: TaskSpec) -> bool:
    return all(np.isfinite(observations[key]).all() for key in spec.observations)


def _require_sound(segment: Segment, spec: TaskSpec) -> None:
    """One bad value in the log would spoil every batch that drew it, for good."""
    steps = segment.steps
    taught = steps["taught"][steps["mode"] == Mode.TAKEOVER.value]
    finite = all(np.isfinite(values).all() for values in (steps["sent"], steps["time"], taught))
    if not (finite and _is_finite(steps["observation"], spec)) or np.isinf(steps["proposed"]).any():
        raise FormatError("a step holds NaN or infinity")
    if (steps["mode"] > max(Mode)).any() or not (steps["tolerance"] >= 0).all():
        raise FormatError("a step has an unknown mode or tolerance")
    if segment.teacher:
        wire.checked_name(segment.teacher)
    if segment.end <= segment.start or max(segment.end) >= 2**31 - 1:
        raise FormatError("a segment must hold steps or end its episode, and count below 2^31")
