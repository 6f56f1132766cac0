"""A Push-T expert with no memory. It works in the block's frame, in pixels.

Contact is frictionless and the block does not coast, so a push at a point of its outline moves it along
the inward normal and turns it by the lever arm over the moment of inertia. The expert picks the point
whose motion best matches the remaining error, less a charge for the walk there. That charge is what
keeps it from dithering between two points.
"""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import shortest_path

from setfleet.core.arrays import Array
from setfleet.tasks.pusht import task

ARENA, REACH = task.ARENA.high[0], task.PUSHER_REACH
_PUSHER_RADIUS, _INERTIA = 15.0, 3000.0  # the inertia is per unit of mass
_BOXES = np.array([[0.0, 15.0, 60.0, 15.0], [0.0, 75.0, 15.0, 45.0]])  # centre and half size: bar, stem
# Where it pushes: start, end, inward normal. Not under the bar: that is so close to the stem's sides that a
# policy cannot tell the two apart, and stalls between them.
_FACES = (
    ((-54, 0), (54, 0), (0, 1)),
    ((-9, 120), (9, 120), (0, -1)),
    ((-15, 54), (-15, 114), (1, 0)),
    ((15, 54), (15, 114), (-1, 0)),
    ((-60, 6), (-60, 24), (1, 0)),
    ((60, 6), (60, 24), (-1, 0)),
)
CORNERS = np.array([(-60, 0), (60, 0), (60, 30), (15, 120), (-15, 120), (-60, 30)])
_STAND_OFF, _CORNER_CLEARANCE, _PATH_CLEARANCE = 6.0, 25.0, 19.0
TURN_WEIGHT = 55.0  # pixels of error that one radian counts as
_WALK_CHARGE = 0.0035  # of alignment per pixel
_LEAST_ALIGNMENT = 0.2
_FAR = 1000.0  # pixels charged for a way that is blocked
_FUNNEL = 12.0  # half its width


class _Map(NamedTuple):
    touching: Array  # (N, 2): the pusher's centre at each contact
    normals: Array  # (N, 2)
    motions: Array  # (N, 3): x, y and weighted turn, per pixel pushed
    waypoints: Array  # (K, 2): the first N stand off from the contacts; the rest round the corners
    legs: Array  # (K, K): the distance between two waypoints; 0 if the block is in the way


def _clearance(points: Array) -> Array:
    """(..., 2) -> (...): the distance to the block; zero inside."""
    outside = np.maximum(np.abs(points[..., None, :] - _BOXES[:, :2]) - _BOXES[:, 2:], 0)
    return np.asarray(np.sqrt((outside**2).sum(axis=-1).min(axis=-1)))


def _is_clear(start: Array, ends: Array, margin: float) -> Array:
    along = np.linspace(0, 1, 17)[1:, None, None] ** 1.5  # finest near the start, which may be touching
    return np.asarray(_clearance(start + along * (ends - start)).min(axis=0) >= margin)


@cache
def _map(centre_of_mass: tuple[float, float]) -> _Map:
    contacts = [
        (point, normal)
        for start, end, normal in _FACES
        for point in np.linspace(start, end, 1 + round(float(np.hypot(*np.subtract(end, start))) / 4.5))
    ]
    points, normals = (np.array(column, float) for column in zip(*contacts, strict=True))
    levers = points - centre_of_mass
    turns = (levers[:, 0] * normals[:, 1] - levers[:, 1] * normals[:, 0]) / _INERTIA
    touching = points - _PUSHER_RADIUS * normals
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    rings = CORNERS[:, None] + _CORNER_CLEARANCE * np.stack([np.cos(angles), np.sin(angles)], 1)
    waypoints = np.vstack([touching - _STAND_OFF * normals, rings[_clearance(rings) > _CORNER_CLEARANCE - 1]])
    legs = [np.hypot(*(waypoints - at).T) * _is_clear(at, waypoints, _PATH_CLEARANCE) for at in waypoints]
    return _Map(touching, normals, np.column_stack([normals, TURN_WEIGHT * turns]), waypoints, np.array(legs))


@lru_cache(maxsize=256)
def _walks(usable: bytes) -> Array:
    """(K, N): the length of the shortest way from each waypoint to each contact, by `usable` waypoints."""
    chart = _map(task.CENTRE_OF_MASS)  # any centre has the same ways round the block
    allowed = np.frombuffer(usable, bool)
    walks = shortest_path(chart.legs * allowed * allowed[:, None], directed=False)[:, : len(chart.touching)]
    return np.asarray(np.minimum(walks, _FAR) + _FAR * ~allowed[:, None])


def pusher_target(
    pusher: Array, error: Array, origin: Array, rotation: Array, centre_of_mass: tuple[float, float]
) -> Array:
    """Where to send the pusher, in the block's frame.

    `error` is the shift of the centre of mass and the weighted turn that would reach the goal. `origin` and
    `rotation` place the block in the arena.
    """
    chart = _map(centre_of_mass)
    in_arena = np.abs(chart.waypoints @ rotation.T + origin - ARENA / 2).max(axis=1) < ARENA / 2 + 2
    margin = min(_PATH_CLEARANCE, float(_clearance(pusher)) - 1)
    legs = np.hypot(*(chart.waypoints - pusher).T)
    # A first leg counts a little short, so that the furthest waypoint in sight wins.
    first = np.where(_is_clear(pusher, chart.waypoints, margin), 0.95 * legs, _FAR + legs)
    routes = first[:, None] + _walks(in_arena.tobytes())
    lengths = np.linalg.norm(chart.motions, axis=1)
    progress = chart.motions @ error / lengths
    alignment = progress / max(float(np.linalg.norm(error)), 1e-9)
    worth = np.where(alignment > _LEAST_ALIGNMENT, alignment, -_FAR)
    best = np.argmax(worth - _WALK_CHARGE * routes.min(axis=0))

    normal, offset = chart.normals[best], pusher - chart.touching[best]
    gap = -offset @ normal
    aside = abs(offset[0] * normal[1] - offset[1] * normal[0])
    if -_PUSHER_RADIUS < gap < 2 * _STAND_OFF and aside < _FUNNEL:
        depth = min(REACH, 3.0 + 0.6 * progress[best] / lengths[best])
        share = aside / _FUNNEL
        return np.asarray(chart.touching[best] + normal * ((1 - share) * depth - share * _STAND_OFF))
    waypoint = np.argmin(routes[:, best])
    if waypoint == best:
        return np.asarray(chart.waypoints[best])
    return np.asarray(pusher + (chart.waypoints[waypoint] - pusher) * REACH / max(legs[waypoint], 1e-6))
