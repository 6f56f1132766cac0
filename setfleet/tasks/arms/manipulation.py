"""What defines an arm task, and what its policy observes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from setfleet.core.arrays import Array, Observation
from setfleet.core.rotations import to_6d
from setfleet.core.spec import Box, TaskSpec
from setfleet.tasks.arms.control import CONTROLS
from setfleet.tasks.arms.grasping import HOME_YAW, Grasp
from setfleet.tasks.arms.scene import Command, Scene
from setfleet.tasks.options import TaskOptions

if TYPE_CHECKING:
    from setfleet.tasks.arms.robot import PandaRobot

IMAGE_SIZE = (84, 84)
_NEAR = 0.05  # metres: the scale of the squashed offset to a grasp


def unit_box(size: int, units: str) -> Box:
    return Box((-1.0,) * size, (1.0,) * size, units)


@dataclass(frozen=True)
class Manipulation:
    name: str
    env_name: str
    item_body: str
    workspace: Box
    max_steps: int
    grasps: Callable[[Scene], Sequence[Grasp]]  # one for each arm
    expert: Callable[[Scene, Sequence[Grasp]], Sequence[Command]]
    features: dict[str, tuple[Box, Callable[[Scene], Array]]] = field(default_factory=dict)  # of its own
    home_yaws: tuple[float, ...] = (HOME_YAW,)  # of each hand at reset
    parked_bodies: tuple[str, ...] = ()

    @property
    def prefixes(self) -> list[str]:
        """Of each arm's observation keys."""
        return [""] if len(self.home_yaws) == 1 else [f"arm{n}_" for n in range(len(self.home_yaws))]

    @property
    def cameras(self) -> dict[str, str]:
        """By observation key, the camera's name in the model."""
        wrists = {f"{prefix}wrist_image": f"robot{n}_eye_in_hand" for n, prefix in enumerate(self.prefixes)}
        return {"scene_image": "agentview", **wrists}

    def make_spec(self, options: TaskOptions = TaskOptions(), stored: TaskSpec | None = None) -> TaskSpec:
        mode = options.control or "absolute"
        arms = len(self.prefixes)
        one_arm = CONTROLS[mode].box(self.workspace)
        own_body = {
            "hand_position": self.workspace,
            "hand_rotation": unit_box(6, "first two matrix columns"),
            "finger_opening": Box((0.0,), (0.08,), "m"),
        }
        to_grasp = {
            "grasp_offset": unit_box(3, f"tanh((grasp - hand) / {_NEAR} m)"),
            "grasp_turn": Box((-math.pi / 2,), (math.pi / 2,), "rad"),
        }
        of_item = {"object_position": self.workspace} | {key: box for key, (box, _) in self.features.items()}
        seeing = options.obs == "image"
        per_arm = own_body if seeing else own_body | to_grasp
        observations = {prefix + key: box for prefix in self.prefixes for key, box in per_arm.items()}
        if arms == 1:
            parts = {"position": (0, 3), "rotation": (3, one_arm.size - 1)}
        else:
            parts = {f"arm{n}": (n * one_arm.size, (n + 1) * one_arm.size) for n in range(arms)}
        anchors = {
            prefix + key: n * one_arm.size + start
            for n, prefix in enumerate(self.prefixes)
            for key, start in (("hand_position", 0), ("hand_rotation", 3))
        }
        return TaskSpec(
            self.name,
            observations if seeing else observations | of_item,
            Box(one_arm.low * arms, one_arm.high * arms, one_arm.units),
            control=mode,
            frame="world",
            rate_hz=20.0,
            images=dict.fromkeys(self.cameras, IMAGE_SIZE) if seeing else {},
            anchors=anchors if mode == "absolute" else {},
            parts=parts,
        )

    def observe(self, scene: Scene, grasps: Sequence[Grasp]) -> Observation:
        """Every state observation. A policy with cameras sees only those of the arms."""
        observation = {"object_position": scene.item}
        observation |= {key: read(scene) for key, (_, read) in self.features.items()}
        for prefix, hand, grasp in zip(self.prefixes, scene.hands, grasps, strict=True):
            observation[f"{prefix}hand_position"] = hand.position
            observation[f"{prefix}hand_rotation"] = to_6d(hand.rotation)
            observation[f"{prefix}finger_opening"] = np.array([hand.opening])
            observation[f"{prefix}grasp_offset"] = np.tanh((grasp.point - hand.position) / _NEAR)
            observation[f"{prefix}grasp_turn"] = np.array([grasp.yaw - hand.yaw])
        return observation

    def make_robot(self, options: TaskOptions = TaskOptions()) -> "PandaRobot":
        from setfleet.tasks.arms.robot import PandaRobot  # its simulator takes a second to import

        return PandaRobot(self, options)
