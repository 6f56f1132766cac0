"""Sends the input of a SpaceMouse at an operator's machine to the gateway."""

import asyncio
import json
import logging
import time
from collections.abc import Callable

from websockets.exceptions import WebSocketException

from setfleet.core.errors import RunError, describe
from setfleet.deploy.robot.address import Address, final_refusal
from setfleet.deploy.robot.spacemouse import SpaceMouse

_SEND_SECONDS = 0.025
_UNPLUGGED_SECONDS = 1.0


async def relay(device: SpaceMouse, operator: str, address: Address, should_end: Callable[[], bool]) -> None:
    """Nothing is sent twice, so the robot holds as soon as the device falls silent."""
    sent = None
    while not should_end():
        try:
            async with address.open("/device") as connection:
                await connection.send(json.dumps({"type": "join", "name": operator}))
                logging.getLogger("setfleet").info(
                    f"steering whichever robot {operator} claims in the console"
                )
                while not should_end():
                    await asyncio.sleep(_SEND_SECONDS)
                    if (latest := device.latest) and latest is not sent:
                        await connection.send(json.dumps({"type": "input", **(sent := latest)[0]._asdict()}))
                    elif latest and time.monotonic() - latest[1] > _UNPLUGGED_SECONDS:
                        raise RunError("the SpaceMouse no longer answers")
        except (OSError, WebSocketException) as error:
            if refusal := final_refusal(error):
                raise refusal from error
            logging.getLogger("setfleet").warning(
                f"no gateway at {address.url}; trying again ({describe(error)})"
            )
            await asyncio.sleep(1)
