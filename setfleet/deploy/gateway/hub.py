"""What the gateway's conversations share."""

import asyncio
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

from websockets.asyncio.server import ServerConnection

from setfleet.core.errors import FormatError
from setfleet.core.records import Cursor
from setfleet.core.spec import TaskSpec
from setfleet.deploy.decisions import Decisions
from setfleet.deploy.gateway.channels import Channels, Pinned
from setfleet.deploy.gateway.floor import Floor
from setfleet.deploy.gateway.planning import Planning
from setfleet.deploy.versions import Versions
from setfleet.settings import PolicySettings

_BURST_SECONDS = 5  # of messages, which may arrive at once after a stall


@dataclass
class Hub:
    run: str
    spec: TaskSpec
    policy: PolicySettings
    shadow_steps: int
    floor: Floor
    weights: Channels | Pinned
    planning: Planning
    decisions: Decisions
    versions: Versions
    logged: dict[int, Cursor] | None  # by robot; None if nothing is recorded
    progress: dict[str, Any] = field(default_factory=dict)  # of the run, for consoles
    history: list[dict[str, Any]] = field(default_factory=list)
    hold_after: float = float("inf")  # no plans are given from then on, unless the run puts it off


async def at_most(rate: int, connection: ServerConnection) -> AsyncIterator[str | bytes]:
    """The connection's messages, as long as they keep to `rate` per second."""
    allowance = float(_BURST_SECONDS * rate)
    then = time.monotonic()
    async for message in connection:
        now = time.monotonic()
        allowance = min(_BURST_SECONDS * rate, allowance + rate * (now - then)) - 1
        then = now
        if allowance < 0:
            raise FormatError(f"over {rate} messages per second")
        yield message
        await asyncio.sleep(0)  # a full buffer would otherwise keep every other connection waiting
