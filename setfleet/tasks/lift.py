"""robosuite's Lift: raise a cube from the table."""

import math

import numpy as np

from setfleet.core.arrays import Array
from setfleet.core.spec import Box
from setfleet.tasks.grasping import Grasp, hand_yaw, move
from setfleet.tasks.manipulation import CLOSE, Manipulation, Scene
from setfleet.tasks.rotations import nearest_turn, yaw_of

_CUBE_WIDTH = 0.042


def _grasp_turn(scene: Scene) -> float:
    level_edge = scene.item_rotation[:, np.argmin(np.abs(scene.item_rotation[2]))]
    return nearest_turn(yaw_of(level_edge) - hand_yaw(scene), math.pi / 2)


def _expert(scene: Scene) -> Array:
    grasp = Grasp(scene.item, hand_yaw(scene) + _grasp_turn(scene), _CUBE_WIDTH)
    if grasp.is_held(scene):
        return move(scene, scene.hand + np.array([0.0, 0.0, 0.1]), grasp.yaw, CLOSE)
    return grasp.approach(scene)


LIFT = Manipulation(
    name="lift",
    env_name="Lift",
    item_body="cube_main",
    workspace=Box((-0.25, -0.2, 0.8), (0.15, 0.2, 1.1), "m"),
    max_steps=150,
    expert=_expert,
    grasp_turn=_grasp_turn,
)
