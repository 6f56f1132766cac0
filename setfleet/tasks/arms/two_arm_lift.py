"""robosuite's TwoArmLift: two arms, facing each other, raise a pot by its handles."""

import math
from collections.abc import Sequence

import numpy as np

from setfleet.core.rotations import yaw_of
from setfleet.core.spec import Box
from setfleet.tasks.arms.grasping import UP, Grasp, grasp_yaw, move
from setfleet.tasks.arms.manipulation import Manipulation, unit_box
from setfleet.tasks.arms.scene import CLOSE, OPEN, Command, Hand, Scene

_HOME_YAWS = (math.pi, 0.0)
_HANDLE = np.array([0.0, 0.16, 0.06])  # one bar's middle in the pot's frame; the other is at -y
_BAR_WIDTH, _BAR_HEIGHT = 0.02, 0.927  # the height is with the pot on the table
_OFF_CENTRE = 0.045  # metres towards an arm, beyond which its handle is too close to grasp


def _grasps(scene: Scene) -> list[Grasp]:
    across = scene.item_rotation[:, 1]
    first_side = -math.copysign(1.0, across[1])  # the first arm stands at -y
    grasps = []
    for hand, home, side in zip(scene.hands, _HOME_YAWS, (first_side, -first_side), strict=True):
        bar = scene.item + scene.item_rotation @ (_HANDLE * [1, side, 1])
        yaw = grasp_yaw(hand, yaw_of(across), math.pi, home + math.pi / 2)
        grasps.append(Grasp(bar - 0.005 * UP, yaw, _BAR_WIDTH))
    return grasps


def _pull_back(scene: Scene, hand: Hand, grasp: Grasp) -> Command:
    if not grasp.is_held(hand):
        return grasp.approach(hand)
    return move(hand, np.array([*grasp.point[:2] - scene.item[:2], _BAR_HEIGHT]), grasp.yaw, CLOSE)


def _keep_clear(hand: Hand, grasp: Grasp) -> Command:
    beside = math.copysign(0.15, grasp.point[1])
    return move(hand, np.array([0.0, beside, 1.05 + max(0.0, 1.0 - hand.position[2])]), hand.yaw, OPEN)


def _expert(scene: Scene, grasps: Sequence[Grasp]) -> list[Command]:
    pairs = list(zip(scene.hands, grasps, strict=True))
    if all(grasp.is_held(hand) for hand, grasp in pairs):
        height = min(hand.position[2] for hand in scene.hands) + 0.05  # the higher hand waits
        return [move(hand, np.array([*grasp.point[:2], height]), grasp.yaw, CLOSE) for hand, grasp in pairs]
    puller = int(scene.item[1] < 0)  # the arm that the pot is further from
    pulling = grasps[puller].is_held(scene.hands[puller]) and scene.hands[1 - puller].opening > 0.07
    if abs(scene.item[1]) > (0.02 if pulling else _OFF_CENTRE):
        return [
            _pull_back(scene, hand, grasp) if arm == puller else _keep_clear(hand, grasp)
            for arm, (hand, grasp) in enumerate(pairs)
        ]
    together = all(grasp.is_reached(hand) for hand, grasp in pairs)  # one hand alone would tip the pot
    return [grasp.approach(hand, may_close=together) for hand, grasp in pairs]


TWO_ARM_LIFT = Manipulation(
    name="two-arm-lift",
    env_name="TwoArmLift",
    item_body="pot_root",
    workspace=Box((-0.3, -0.35, 0.82), (0.3, 0.35, 1.15), "m"),
    max_steps=300,
    grasps=_grasps,
    expert=_expert,
    features={"object_axis": (unit_box(3, "handle to handle"), lambda scene: scene.item_rotation[:, 1])},
    home_yaws=_HOME_YAWS,
)
