"""Two ways through the maze: a smooth one that is nearly the shortest, and a jittery one."""

import math
from functools import cache

import numba
import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from setfleet.core.arrays import Array
from setfleet.tasks.maze.walls import SIZE, clearance

STEP, MARGIN = 0.1, 0.3  # metres: travelled in a tick; kept from the walls
_GRID = 0.1
_SMOOTHING = 3.0  # steps
_RRT_EDGE, _RRT_GOAL_BIAS, _RRT_TRIES = 0.15, 0.05, 20_000


@cache
def _roadmap() -> tuple[Array, KDTree, coo_array]:
    """Points on a grid, joined to those near them at a cost that rises towards the walls."""
    ticks = np.arange(_GRID / 2, SIZE, _GRID)
    points = np.array([(x, y) for x in ticks for y in ticks if clearance(x, y) > 0])
    tolls = 1 + (MARGIN / np.array([clearance(*point) for point in points])) ** 4
    tree = KDTree(points)
    first, second = tree.query_pairs(2.3 * _GRID, output_type="ndarray").T
    costs = np.hypot(*(points[first] - points[second]).T) * (tolls[first] + tolls[second])
    return points, tree, coo_array((costs, (first, second)), shape=(len(points),) * 2).tocsr()


def _evenly(corners: Array) -> Array:
    """Points along a line, one `STEP` apart, and its end."""
    lengths = np.concatenate([[0], np.hypot(*np.diff(corners, axis=0).T).cumsum()])
    wanted = np.append(np.arange(0, lengths[-1], STEP), lengths[-1])
    return np.column_stack([np.interp(wanted, lengths, column) for column in corners.T])


def smooth_path(start: Array, goal: Array) -> Array:
    points, tree, costs = _roadmap()
    node, last = tree.query([start, goal])[1]
    following = dijkstra(costs, directed=False, indices=last, return_predecessors=True)[1]
    corners = [start]
    while (node := following[node]) >= 0:
        corners.append(points[node])
    line = _evenly(np.array([*corners[: max(1, len(corners) - 1)], goal]))
    pad = int(4 * _SMOOTHING)
    mirrored = np.pad(line, ((pad, pad), (0, 0)), "reflect", reflect_type="odd")  # so that its ends stay put
    return _evenly(gaussian_filter1d(mirrored, _SMOOTHING, axis=0)[pad:-pad])


def jittery_path(start: Array, goal: Array, random: np.random.Generator) -> Array:
    """A rapidly-exploring random tree's (LaValle, 1998), with no smoothing."""
    return _evenly(_grow_tree(start, goal, random))


@numba.njit(cache=True)
def _grow_tree(start: Array, goal: Array, random: np.random.Generator) -> Array:
    nodes = np.empty((_RRT_TRIES + 1, 2))
    parents = np.zeros(_RRT_TRIES + 1, np.int64)
    count = 1
    nodes[0] = start
    for _ in range(_RRT_TRIES):
        x = SIZE * random.random()
        y = SIZE * random.random()
        if random.random() < _RRT_GOAL_BIAS:
            x, y = goal[0], goal[1]
        nearest, least = 0, math.inf
        for node in range(count):
            squared = (nodes[node, 0] - x) ** 2 + (nodes[node, 1] - y) ** 2
            if squared < least:
                nearest, least = node, squared
        from_x, from_y = nodes[nearest, 0], nodes[nearest, 1]
        share = min(1.0, _RRT_EDGE / math.sqrt(least + 1e-18))
        x, y = from_x + share * (x - from_x), from_y + share * (y - from_y)
        if clearance(x, y) >= min(MARGIN, clearance(from_x, from_y)):
            nodes[count, 0], nodes[count, 1], parents[count] = x, y, nearest
            count += 1
            if math.hypot(x - goal[0], y - goal[1]) < _RRT_EDGE:
                break
    way = [count - 1]
    while way[-1]:
        way.append(parents[way[-1]])
    return np.vstack((nodes[np.array(way[::-1])], goal[None]))
