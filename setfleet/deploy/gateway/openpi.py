"""Inference for clients of the openpi protocol. It carries no executed actions, so nothing is recorded."""

import secrets
import time

import numpy as np
from websockets.asyncio.server import ServerConnection

from setfleet.core.errors import FormatError, InputError
from setfleet.core.history import History
from setfleet.deploy import wire
from setfleet.deploy.gateway.hub import Hub, at_most
from setfleet.deploy.gateway.planning import Request

MAX_RATE = 2000


async def talk_openpi(hub: Hub, connection: ServerConnection) -> None:
    steps = hub.policy.model_dump(include={"history", "execute_steps"})
    await connection.send(wire.encode({"spec": hub.spec.to_dict(), **steps}))
    async for data in at_most(MAX_RATE, connection):
        started = time.perf_counter()
        message = wire.decode(data)
        if hub.floor.fleet_stopped_by:
            raise InputError(f"the fleet is stopped by {hub.floor.fleet_stopped_by}")
        if type(seed := message.get("seed", secrets.randbits(63))) is not int or seed < 0:
            raise FormatError("seed must be a whole number from 0")
        plan = await hub.planning.plan(Request(_history(hub, message), seed))
        if isinstance(plan, str):
            raise InputError(f"the client {plan}")
        timing = {"infer_ms": 1000 * (time.perf_counter() - started)}
        reply = {"actions": plan.actions, "weight_version": plan.weight_version}
        await connection.send(wire.encode(reply | {"policy_timing": timing, "server_timing": timing}))


def _history(hub: Hub, message: wire.Message) -> History:
    """Each key holds one frame, or the last few on a leading axis, oldest first."""
    history = History(hub.spec, hub.policy.history)
    frames = {}
    for key in history.rows.dtype.names or ():
        if (given := message.get(key, message.get(f"observation/{key}"))) is None:
            continue  # `push` names it
        try:
            values = np.asarray(given)
        except ValueError:
            values = np.asarray(None)
        if values.dtype.kind not in "biuf" or not values.size:
            raise FormatError(f"observation {key!r} must be an array of numbers")
        frames[key] = values[-hub.policy.history :] if values.ndim == history.rows[key].ndim else values[None]
    for back in range(hub.policy.history, 0, -1):
        history.push({key: values[max(0, len(values) - back)] for key, values in frames.items()})
    return history
