"""Rotations. The 6-D encoding is the first two columns of the matrix, one after the other."""

import math

import numpy as np

from setfleet.core.arrays import Array


def to_6d(matrix: Array) -> Array:
    return matrix[:, :2].T.ravel()


def from_6d(columns: Array, fallback: Array) -> Array:
    """Gram-Schmidt. Zero or parallel columns name no rotation, and give `fallback`."""
    first = columns[:3].astype(np.float64)
    second = columns[3:].astype(np.float64)
    third = _cross(first, second)
    length = math.hypot(*third)
    if length < 1e-6:
        return fallback
    first /= math.hypot(*first)
    third /= length
    return np.array([first, _cross(third, first), third]).T


def pointing_down(yaw: float) -> Array:
    """The hand's rotation when it points straight down, with its x axis `yaw` radians from the world's."""
    cos = math.cos(yaw)
    sin = math.sin(yaw)
    return np.array([[cos, sin, 0.0], [sin, -cos, 0.0], [0.0, 0.0, -1.0]])


def yaw_of(direction: Array) -> float:
    return math.atan2(direction[1], direction[0])


def from_vector(vector: Array) -> Array:
    """The matrix of a rotation vector, by Rodrigues' formula. A robot's computer has no SciPy."""
    angle = math.hypot(*vector)
    x, y, z = np.asarray(vector, np.float64) / (angle or 1.0)
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    return np.asarray(np.eye(3) + math.sin(angle) * cross + (1 - math.cos(angle)) * cross @ cross)


def to_vector(matrix: Array) -> Array:
    # 4 q q^T for the quaternion q = (x, y, z, w). Its largest row is the most exact multiple of q.
    outer = np.empty((4, 4))
    trace = matrix.trace()
    outer[:3, :3] = matrix + matrix.T + (1 - trace) * np.eye(3)
    outer[3, 3] = 1 + trace
    outer[3, :3] = outer[:3, 3] = (matrix - matrix.T)[[2, 0, 1], [1, 2, 0]]
    *axis, cosine = outer[outer.diagonal().argmax()]
    sine = math.hypot(*axis)
    angle = math.copysign(2 * math.atan2(sine, abs(cosine)), cosine)
    return np.asarray(np.multiply(axis, angle / (sine or 1.0)))


def _cross(a: Array, b: Array) -> Array:
    # np.cross takes 20 times as long on single vectors, and this runs on every step.
    return np.array([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]])
