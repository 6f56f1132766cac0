"""What a robot may do. A real one has no default limits."""

import math
from dataclasses import dataclass

import numpy as np

from setfleet.core.errors import InputError, unknown_name
from setfleet.core.files import PathLike, read_toml
from setfleet.core.spec import Box, TaskSpec
from setfleet.deploy.robot.tables import Table


@dataclass(frozen=True)
class HandLimits:
    """Of one hand's part of the action: a position, then perhaps a rotation, then perhaps a gripper."""

    position: str  # the observation that measures it
    workspace: Box
    max_step: float  # from the measured position to the target
    max_speed: float  # of the target, per second
    rotation: str | None = None  # the observation that measures it, as two matrix columns
    max_turn: float = 0.0  # radians from the measured rotation to the target
    gripper: float | None = None  # its command after a reset
    offset_scale: float = 1.0  # under velocity control: the offset, and the radians, of an action of 1
    turn_scale: float = 1.0

    def action_size(self, control: str) -> int:
        turn = 0 if not self.rotation else 3 if control == "velocity" else 6
        return self.workspace.size + turn + (self.gripper is not None)


@dataclass(frozen=True)
class Limits:
    hands: tuple[HandLimits, ...]
    max_sensor_age: float = 0.15  # seconds
    max_sensor_skew: float = 0.1
    max_plan_age: float = 3600.0  # a plan's actions also expire with their own ticks

    def describe(self) -> list[str]:
        lines = []
        for hand in self.hands:
            box = hand.workspace
            turn = f", turn {hand.max_turn:g} rad" if hand.rotation else ""
            lines.append(
                f"{hand.position}: within {list(box.low)} to {list(box.high)}, "
                f"step {hand.max_step:g}, speed {hand.max_speed:g} per second{turn}"
            )
        return [*lines, f"sensors: age {self.max_sensor_age:g} s, skew {self.max_sensor_skew:g} s"]


_TIMES = ("max_sensor_age", "max_sensor_skew", "max_plan_age")
_HAND_KEYS = (*(HandLimits.__annotations__.keys() - {"workspace"}), "workspace_low", "workspace_high")


def read_limits(path: PathLike, spec: TaskSpec) -> Limits:
    file = Table(read_toml(path), str(path), ("hand", *_TIMES))
    listed = file.values.get("hand")
    if not listed or not isinstance(listed, list | dict):
        raise InputError(f"{path} needs a [[hand]] table for each hand")
    hands, first = [], 0
    for values in listed if isinstance(listed, list) else [listed]:
        hands.append(_hand(Table(values, f"{path} [[hand]]", _HAND_KEYS), spec, first))
        first += hands[-1].action_size(spec.control)
    if first != spec.action.size:
        raise InputError(
            f"{path} limits {first} dimensions of the action, which has {spec.action.size}; "
            "it needs a [[hand]] for each hand, with `rotation` if that turns and `gripper` if it grips"
        )
    return Limits(tuple(hands), *(file.number(key, getattr(Limits, key)) for key in _TIMES))


def _hand(table: Table, spec: TaskSpec, first: int) -> HandLimits:
    workspace = table.box("workspace_low", "workspace_high")
    velocity = spec.control == "velocity"
    rotation = (
        _observation(table, "rotation", spec, 6) if table.values.keys() & {"rotation", "max_turn"} else None
    )
    hand = HandLimits(
        position=_observation(table, "position", spec, workspace.size),
        workspace=workspace,
        max_step=table.number("max_step"),
        max_speed=table.number("max_speed"),
        rotation=rotation,
        max_turn=table.number("max_turn") if rotation else 0.0,
        gripper=table.number("gripper", above=-math.inf) if "gripper" in table.values else None,
        offset_scale=table.number("offset_scale") if velocity else 1.0,
        turn_scale=table.number("turn_scale") if velocity and rotation else 1.0,
    )
    span = slice(first, first + hand.action_size(spec.control))
    if span.stop > spec.action.size:
        return hand  # the caller names the sizes
    low, high = (np.array(bound[span]) for bound in (spec.action.low, spec.action.high))
    inside = (low[: workspace.size] <= workspace.low).all() and (
        workspace.high <= high[: workspace.size]
    ).all()
    if not velocity and not inside:
        raise InputError(f"{table.where}: the workspace reaches beyond the bounds of the spec's action")
    if hand.gripper is not None and not low[-1] <= hand.gripper <= high[-1]:
        raise table.refuse("gripper", f"its command after a reset, from {low[-1]:g} to {high[-1]:g}")
    return hand


def _observation(table: Table, key: str, spec: TaskSpec, size: int) -> str:
    if (name := table.text(key)) not in spec.observations:
        raise InputError(f"{table.where}: {unknown_name('observation', name, spec.observations)}")
    if spec.observations[name].size != size:
        raise table.refuse(key, f"an observation of {size} numbers")
    return name
