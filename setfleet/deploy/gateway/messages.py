"""Everything that a robot or a console may say."""

from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from setfleet.core.errors import FormatError
from setfleet.core.records import FIRST_REAL_ROBOT
from setfleet.deploy.wire import Channel, checked_name

T = TypeVar("T")
Name = Annotated[str, AfterValidator(checked_name)]
Text = Annotated[str, Field(max_length=1000)]
Counter = Annotated[int, Field(ge=0, lt=2**53)]
Point = Annotated[list[float], Field(max_length=65)]
Few = Annotated[list[T], Field(max_length=16)]
Unit = Annotated[float, Field(ge=-1, le=1)]
Offset = Annotated[float, Field(ge=-1e9, le=1e9)]


class Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True)


class HandOutline(Strict):
    low: Point
    high: Point
    turns: bool
    grips: bool


class Hello(Strict):
    type: Literal["hello"]
    protocol: Literal[1]
    name: Name
    number: Annotated[int, Field(ge=FIRST_REAL_ROBOT, lt=2**31)]
    spec: dict[str, Any]
    channel: Channel
    hands: Annotated[list[HandOutline], Field(min_length=1, max_length=16)]
    projection: Annotated[list[Point], Field(min_length=3, max_length=3)] | None


class Status(Strict):
    type: Literal["status"]
    mode: Literal["hold", "autonomous", "takeover", "fault", "play"]
    holding: Text | None
    armed: bool
    stopped: bool
    paused: bool
    activity: Literal["policy", "shadow", "demonstration", "play"]
    episode: Counter
    driver: Text | None
    version: Counter
    adopted: Few[Annotated[tuple[Counter, float], Field(strict=False)]]
    positions: Few[Point]
    proposed: Few[Few[Point]]
    sent: Few[Point]
    grippers: Few[bool]
    loops: Counter
    ticks: Counter
    starved: Counter
    waited: Counter
    clips: Counter


class Ask(Strict):
    type: Literal["ask"]
    episode: Counter
    takeovers: Counter
    step: Counter
    observed_at: float
    observations: bytes
    committed: np.ndarray | None  # type: ignore[type-arg]
    delay: Counter
    version: Counter | None


class Steps(Strict):
    type: Literal["steps"]
    segments: Annotated[list[bytes], Field(max_length=256)]


class Picture(Strict):
    type: Literal["picture"]
    camera: Annotated[int, Field(ge=0, lt=16)]
    pixels: np.ndarray  # type: ignore[type-arg]


class Join(Strict):
    type: Literal["join"]
    name: Name


class Steer(Strict):
    """Also a heartbeat. The fields are those of a robot's `Input`."""

    type: Literal["input"]
    engaged: bool = False
    hand: Annotated[int, Field(ge=0, lt=16)] = 0
    twist: tuple[Unit, Unit, Unit, Unit, Unit, Unit] = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    grips: Counter = 0
    drag: tuple[Counter, Offset, Offset] | None = None


class Watch(Strict):
    type: Literal["watch"]
    robot: Counter | None


class ToRobot(Strict):
    type: Literal[
        "claim",
        "arm",
        "resume",
        "forget",
        "stop",
        "policy",
        "shadow",
        "demonstration",
        "play",
        "success",
        "failure",
        "needs_reset",
    ]
    robot: Counter


class ToFleet(Strict):
    type: Literal["release", "abandon", "stop_fleet", "lift_stop", "discard", "rollback", "unpin", "promote"]


class Restore(Strict):
    type: Literal["restore"]
    retraction: Counter


RobotMessage = Hello | Status | Ask | Steps | Picture
ConsoleMessage = Join | Steer | Watch | ToRobot | ToFleet | Restore
_FROM_ROBOT: TypeAdapter[RobotMessage] = TypeAdapter(Annotated[RobotMessage, Field(discriminator="type")])
_FROM_CONSOLE: TypeAdapter[ConsoleMessage] = TypeAdapter(
    Annotated[ConsoleMessage, Field(discriminator="type")]
)


def from_robot(decoded: dict[str, Any]) -> RobotMessage:
    if not isinstance(decoded.get("type"), str):
        raise FormatError("a message needs a type")
    try:
        return _FROM_ROBOT.validate_python(decoded)
    except ValidationError as error:
        raise _explained(error) from None


def from_console(text: str | bytes) -> ConsoleMessage:
    try:
        return _FROM_CONSOLE.validate_json(text)
    except ValidationError as error:
        raise _explained(error) from None


def _explained(error: ValidationError) -> FormatError:
    first = error.errors(include_input=False)[0]
    return FormatError(f"{'.'.join(map(str, first['loc'])) or 'message'}: {first['msg']}"[:300])
