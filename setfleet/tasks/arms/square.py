"""robosuite's NutAssemblySquare: put a square nut on its peg, with 7 mm to spare on each side."""

import math
from collections.abc import Sequence

import numpy as np

from setfleet.core.arrays import Array
from setfleet.core.rotations import yaw_of
from setfleet.core.spec import Box
from setfleet.tasks.arms.grasping import HOME_YAW, UP, Grasp, grasp_yaw, move, slide_down
from setfleet.tasks.arms.manipulation import Manipulation, unit_box
from setfleet.tasks.arms.scene import CLOSE, OPEN, Command, Scene

_HANDLE_LENGTH, _HANDLE_WIDTH = 0.058, 0.032  # from the nut's centre along its x axis; across
_PEG = np.array([0.23, 0.1, 0.95])  # the middle of its top
_MID_YAW = HOME_YAW + math.pi / 4  # the middle of the wrist's range
_SEATED_YAWS = (math.pi / 2, math.pi, -math.pi / 2)  # of the nut; at 0 its handle is out of reach
_NEAR_PEG = 0.03  # metres: the scale of the squashed offset to the peg


def _grasps(scene: Scene) -> list[Grasp]:
    along = scene.item_rotation[:, 0]
    yaw = grasp_yaw(scene.hands[0], yaw_of(along) + math.pi / 2, math.pi, _MID_YAW)
    return [Grasp(scene.item + _HANDLE_LENGTH * along, yaw, _HANDLE_WIDTH)]


def _turn_to_seat(scene: Scene) -> float:
    """A short turn that squares the nut with the peg and keeps the wrist off its limits."""
    turns = [math.remainder(yaw - yaw_of(scene.item_rotation[:, 0]), math.tau) for yaw in _SEATED_YAWS]
    return min(turns, key=lambda turn: abs(turn) + 0.5 * abs(scene.hands[0].yaw + turn - _MID_YAW))


def _peg_offset(scene: Scene) -> Array:
    return np.asarray(np.tanh((_PEG - scene.item) / _NEAR_PEG))


def _expert(scene: Scene, grasps: Sequence[Grasp]) -> list[Command]:
    [hand], [grasp] = scene.hands, grasps
    to_peg = _PEG - scene.item
    turn = _turn_to_seat(scene)
    sideways = math.hypot(to_peg[0], to_peg[1])
    if sideways < 0.02 and to_peg[2] > 0.005:  # on the peg
        goal = hand.position + np.array([to_peg[0], to_peg[1], -0.03])
        return [move(hand, goal, hand.yaw + turn, CLOSE if to_peg[2] < 0.03 else OPEN)]
    if not grasp.is_held(hand):
        return [grasp.approach(hand)]
    x, y, z = hand.position - scene.item
    cos, sin = math.cos(turn), math.sin(turn)
    # Where the hand will be once the nut is turned and just below the top of the peg.
    seated = _PEG - 0.02 * UP + np.array([cos * x - sin * y, sin * x + cos * y, z])
    misfit = 2 * max(sideways - 0.004, 0.05 * (abs(turn) - 0.08))
    if sideways > 0.15:  # nothing is in the way yet, so rise on the move
        # Close to the base, turning flips the wrist.
        outstretched = min(1.0, max(0.0, (0.35 - sideways) / 0.15))
        above = seated + UP * (0.06 + max(0.0, to_peg[2]))
        return [move(hand, above, hand.yaw + outstretched * turn, CLOSE)]
    return [move(hand, slide_down(hand, seated, misfit, rim=0.06), hand.yaw + turn, CLOSE)]


SQUARE = Manipulation(
    name="square",
    env_name="NutAssemblySquare",
    item_body="SquareNut_main",
    workspace=Box((-0.35, -0.15, 0.8), (0.32, 0.4, 1.1), "m"),
    max_steps=300,
    grasps=_grasps,
    expert=_expert,
    features={
        "object_axis": (unit_box(3, "towards the handle"), lambda scene: scene.item_rotation[:, 0]),
        "peg_offset": (unit_box(3, f"tanh((peg - nut) / {_NEAR_PEG} m)"), _peg_offset),
        "peg_turn": (unit_box(1, "rad"), lambda scene: np.array([_turn_to_seat(scene)])),
    },
    parked_bodies=("RoundNut_main",),
)
