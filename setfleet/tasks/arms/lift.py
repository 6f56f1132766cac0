"""robosuite's Lift: raise a cube from the table."""

import math
from collections.abc import Sequence

import numpy as np

from setfleet.core.rotations import yaw_of
from setfleet.core.spec import Box
from setfleet.tasks.arms.grasping import HOME_YAW, UP, Grasp, grasp_yaw, move
from setfleet.tasks.arms.manipulation import Manipulation
from setfleet.tasks.arms.scene import CLOSE, Command, Scene

_CUBE_WIDTH = 0.042


def _grasps(scene: Scene) -> list[Grasp]:
    level_edge = scene.item_rotation[:, np.argmin(np.abs(scene.item_rotation[2]))]
    yaw = grasp_yaw(scene.hands[0], yaw_of(level_edge), math.pi / 2, HOME_YAW)
    return [Grasp(scene.item, yaw, _CUBE_WIDTH)]


def _expert(scene: Scene, grasps: Sequence[Grasp]) -> list[Command]:
    [hand], [grasp] = scene.hands, grasps
    if grasp.is_held(hand):
        return [move(hand, hand.position + 0.1 * UP, grasp.yaw, CLOSE)]
    return [grasp.approach(hand)]


LIFT = Manipulation(
    name="lift",
    env_name="Lift",
    item_body="cube_main",
    workspace=Box((-0.25, -0.2, 0.8), (0.15, 0.2, 1.1), "m"),
    max_steps=150,
    grasps=_grasps,
    expert=_expert,
)
