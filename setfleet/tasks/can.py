"""robosuite's PickPlaceCan: move a can from one bin to its compartment in the other."""

import math

import numpy as np

from setfleet.core.arrays import Array
from setfleet.core.spec import Box
from setfleet.tasks.grasping import HOME_YAW, Grasp, hand_yaw, move
from setfleet.tasks.manipulation import CLOSE, OPEN, Manipulation, Scene
from setfleet.tasks.rotations import nearest_turn, yaw_of

_CAN_WIDTH = 0.05
_DROP = np.array([0.18, 0.38])  # above the can's compartment
_RESTING_HEIGHT, _CARRY_HEIGHT = 0.86, 0.99  # of the can's centre; the bins' walls end at 0.9


def _is_tipped(scene: Scene) -> bool:
    return bool(abs(scene.item_rotation[2, 2]) < 0.5)


def _grasp_yaw(scene: Scene) -> float:
    if not _is_tipped(scene):
        return HOME_YAW
    across_the_can = yaw_of(scene.item_rotation[:, 2]) + math.pi / 2
    return HOME_YAW + nearest_turn(across_the_can - HOME_YAW, math.pi)


def _grasp_turn(scene: Scene) -> float:
    return nearest_turn(_grasp_yaw(scene) - hand_yaw(scene), math.tau)


def _expert(scene: Scene) -> Array:
    above_centre = 0.0 if _is_tipped(scene) else 0.015
    grasp = Grasp(scene.item + np.array([0.0, 0.0, above_centre]), _grasp_yaw(scene), _CAN_WIDTH)
    to_drop = _DROP - scene.item[:2]
    held = grasp.is_held(scene)
    if math.hypot(*to_drop) < (0.04 if held else 0.07):
        return move(scene, np.array([*_DROP, _CARRY_HEIGHT + above_centre]), grasp.yaw, OPEN)
    if not held:
        return grasp.approach(scene)
    clearance = np.clip((scene.item[2] - _RESTING_HEIGHT) / (_CARRY_HEIGHT - _RESTING_HEIGHT), 0.0, 1.0)
    sideways = to_drop * min(1.0, 0.1 * clearance / math.hypot(*to_drop))
    return move(scene, scene.hand + np.array([*sideways, _CARRY_HEIGHT - scene.item[2]]), grasp.yaw, CLOSE)


CAN = Manipulation(
    name="can",
    env_name="PickPlaceCan",
    item_body="Can_main",
    workspace=Box((-0.12, -0.5, 0.82), (0.32, 0.5, 1.12), "m"),
    max_steps=250,
    expert=_expert,
    grasp_turn=_grasp_turn,
    parked_bodies=("Milk_main", "Bread_main", "Cereal_main"),
)
