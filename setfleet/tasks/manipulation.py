"""A Panda and one object, as a `Robot` under absolute control."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from setfleet.core.arrays import Array, Observation
from setfleet.core.records import Outcome
from setfleet.core.spec import Box, TaskSpec
from setfleet.tasks.rotations import from_6d, to_6d

if TYPE_CHECKING:
    from setfleet.tasks.physics import Physics

REACH = 0.05  # metres: a position target is pulled to within this distance of the hand
OPEN, CLOSE = -1.0, 1.0
_NEAR = 0.05  # metres: the scale of the squashed hand-to-object offset


class Scene(NamedTuple):
    """World-frame positions in metres, and rotation matrices."""

    hand: Array
    hand_rotation: Array
    opening: float  # between the fingers
    item: Array
    item_rotation: Array


@dataclass(frozen=True)
class Manipulation:
    """What sets one task apart from another."""

    name: str
    env_name: str
    item_body: str
    workspace: Box
    max_steps: int
    expert: Callable[[Scene], Array]
    grasp_turn: Callable[[Scene], float]  # radians about the vertical, from the hand to the nearest grasp
    parked_bodies: tuple[str, ...] = ()

    def make_spec(self, stored: TaskSpec | None = None) -> TaskSpec:
        def unit(size: int, units: str) -> Box:
            return Box((-1.0,) * size, (1.0,) * size, units)

        observations = {
            "hand_position": self.workspace,
            "hand_rotation": unit(6, "first two matrix columns"),
            "finger_opening": Box((0.0,), (0.08,), "m"),
            "object_position": self.workspace,
            "object_axis": unit(3, "the object's z axis"),
            "object_offset": unit(3, f"tanh((object - hand) / {_NEAR} m)"),
            "grasp_turn": Box((-math.pi / 2,), (math.pi / 2,), "rad"),
        }
        action = Box(
            self.workspace.low + (-1.0,) * 7,
            self.workspace.high + (1.0,) * 7,
            "position (m), first two rotation matrix columns, gripper (-1 open, 1 closed)",
        )
        return TaskSpec(self.name, observations, action, "absolute", "world", 20.0, anchor="hand_position")

    def make_robot(self, max_steps: int, stock: bool = False) -> "PandaRobot":
        from setfleet.tasks.physics import GRIP_SITE, FastPhysics, StockPhysics  # a second to import

        physics = StockPhysics(self.env_name) if stock else FastPhysics(self.env_name, self.parked_bodies)
        return PandaRobot(self, physics, GRIP_SITE, max_steps)


def pose_action(position: Array, rotation: Array, gripper: float) -> Array:
    return np.array([*position, *to_6d(rotation), gripper], np.float32)


def within_reach(hand: Array, target: Array) -> Array:
    offset = target - hand
    return np.asarray(hand + offset * (REACH / max(REACH, math.hypot(*offset))))


class PandaRobot:
    observation: Observation
    outcome: Outcome

    def __init__(self, task: Manipulation, physics: "Physics", grip_site: str, max_steps: int) -> None:
        self._task = task
        self._action_box = task.make_spec().action
        self._physics = physics
        self._hand = physics.data.site(grip_site)
        self._item = physics.data.body(task.item_body)
        self._max_steps = max_steps

    def reset(self, seed: int) -> None:
        self._physics.reset(seed)
        self._steps = 0
        self._gripper = OPEN
        self.outcome = Outcome.RUNNING
        self._sense()

    def step(self, action: Array) -> Array:
        sent = self._action_box.clip(action)
        sent[:3] = within_reach(self._scene.hand, sent[:3])
        self._gripper = float(sent[9])
        self._physics.step(sent[:3], from_6d(sent[3:9], self._scene.hand_rotation), self._gripper)
        self._steps += 1
        self._sense()
        if self._physics.succeeded():
            self.outcome = Outcome.SUCCESS
        elif self._steps >= self._max_steps:
            self.outcome = Outcome.FAILURE
        return sent

    def hold(self) -> Array:
        return self.step(pose_action(self._scene.hand, self._scene.hand_rotation, self._gripper))

    def expert_action(self) -> Array:
        return self._action_box.clip(self._task.expert(self._scene))

    def _sense(self) -> None:
        joints = self._physics.data.qpos
        self._scene = scene = Scene(
            hand=self._hand.xpos.copy(),
            hand_rotation=self._hand.xmat.reshape(3, 3).copy(),
            opening=joints[7] - joints[8],
            item=self._item.xpos.copy(),
            item_rotation=self._item.xmat.reshape(3, 3).copy(),
        )
        self.observation = {
            "hand_position": scene.hand,
            "hand_rotation": to_6d(scene.hand_rotation),
            "finger_opening": np.array([scene.opening]),
            "object_position": scene.item,
            "object_axis": scene.item_rotation[:, 2],
            "object_offset": np.tanh((scene.item - scene.hand) / _NEAR),
            "grasp_turn": np.array([self._task.grasp_turn(scene)]),
        }
