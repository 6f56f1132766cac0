"""The maze's geometry, in metres."""

import math

import numba
import numpy as np

from setfleet.core.arrays import Array

SIZE = 5.0
RAYS, RAY_LENGTH = 8, 1.0
# Left, bottom, right, top. The first four enclose the rest.
WALLS = np.array(
    [
        *((-1, -1, 0, 6), (5, -1, 6, 6), (-1, -1, 6, 0), (-1, 5, 6, 6)),
        *((1.0, 0.0, 1.3, 1.6), (1.0, 2.6, 1.3, 4.0), (1.0, 2.6, 2.6, 2.9), (2.3, 1.0, 2.6, 2.9)),
        *((2.3, 3.9, 2.6, 5.0), (3.6, 1.0, 5.0, 1.3), (3.6, 2.3, 3.9, 4.0)),
    ]
)


@numba.njit(cache=True)
def clearance(x: float, y: float) -> float:
    """The distance to the nearest wall; zero inside one."""
    nearest = math.inf
    for left, bottom, right, top in WALLS:
        nearest = min(nearest, max(left - x, x - right, 0.0) ** 2 + max(bottom - y, y - top, 0.0) ** 2)
    return math.sqrt(nearest)


@numba.njit(cache=True)
def free_length(start: Array, direction: Array, limit: float) -> float:
    """How many times `direction` one can go from `start` before meeting a wall, up to `limit`."""
    for wall in WALLS:
        enters, leaves = 0.0, limit
        for axis in range(2):
            pace = direction[axis] or 1e-12
            first, second = (wall[axis] - start[axis]) / pace, (wall[axis + 2] - start[axis]) / pace
            enters = max(enters, min(first, second))
            leaves = min(leaves, max(first, second))
        if enters <= leaves:
            limit = enters
    return limit


@numba.njit(cache=True)
def ranges(point: Array) -> Array:
    angles = np.arange(RAYS) * math.tau / RAYS
    return np.array([free_length(point, np.array([np.cos(a), np.sin(a)]), RAY_LENGTH) for a in angles])
