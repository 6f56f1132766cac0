"""robosuite's PickPlaceCan: move a can from one bin to its compartment in the other."""

import math
from collections.abc import Sequence

import numpy as np

from setfleet.core.rotations import yaw_of
from setfleet.core.spec import Box
from setfleet.tasks.arms.grasping import HOME_YAW, UP, Grasp, grasp_yaw, move
from setfleet.tasks.arms.manipulation import Manipulation, unit_box
from setfleet.tasks.arms.scene import CLOSE, OPEN, Command, Scene

_CAN_WIDTH = 0.05
_DROP = np.array([0.18, 0.38])  # above the can's compartment
_RESTING_HEIGHT, _CARRY_HEIGHT = 0.86, 0.99  # of the can's centre; the bins' walls end at 0.9


def _grasps(scene: Scene) -> list[Grasp]:
    axis = scene.item_rotation[:, 2]
    if abs(axis[2]) > 0.5:
        return [Grasp(scene.item + 0.015 * UP, HOME_YAW, _CAN_WIDTH)]
    across_the_tipped_can = grasp_yaw(scene.hands[0], yaw_of(axis) + math.pi / 2, math.pi, HOME_YAW + 0.3)
    return [Grasp(scene.item - 0.007 * UP, across_the_tipped_can, _CAN_WIDTH)]


def _expert(scene: Scene, grasps: Sequence[Grasp]) -> list[Command]:
    [hand], [grasp] = scene.hands, grasps
    to_drop = _DROP - scene.item[:2]
    held = grasp.is_held(hand)
    if math.hypot(*to_drop) < (0.04 if held else 0.07):
        return [move(hand, np.array([*_DROP, _CARRY_HEIGHT + 0.015]), grasp.yaw, OPEN)]
    if not held:
        return [grasp.approach(hand)]
    clearance = np.clip((scene.item[2] - _RESTING_HEIGHT) / (_CARRY_HEIGHT - _RESTING_HEIGHT), 0.0, 1.0)
    sideways = to_drop * min(1.0, 0.1 * clearance / math.hypot(*to_drop))
    goal = hand.position + np.array([*sideways, _CARRY_HEIGHT - scene.item[2]])
    return [move(hand, goal, grasp.yaw, CLOSE)]


CAN = Manipulation(
    name="can",
    env_name="PickPlaceCan",
    item_body="Can_main",
    workspace=Box((-0.12, -0.5, 0.82), (0.32, 0.5, 1.12), "m"),
    max_steps=250,
    grasps=_grasps,
    expert=_expert,
    features={"object_axis": (unit_box(3, "the can's axis"), lambda scene: scene.item_rotation[:, 2])},
    parked_bodies=("Milk_main", "Bread_main", "Cereal_main"),
)
