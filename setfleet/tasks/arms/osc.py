"""Operational-space control (Khatib, 1987) with the gains and null-space posture of robosuite's OSC_POSE.

The law runs 25 times per robot step. Compiled, it costs a tenth of the physics; in NumPy, three times
as much as the physics. It is written in plain loops because those compile in a fraction of the time
that array expressions take.
"""

import math

import numba
import numpy as np

from setfleet.core.arrays import Array

_KP = 150.0
_KD = 2 * math.sqrt(150.0)
_POSTURE_KP = 10.0
_POSTURE_KD = 2 * math.sqrt(10.0)


@numba.njit(cache=True)
def _solve_in_place(matrix: Array, right: Array) -> None:
    """Gauss-Jordan for a symmetric positive semi-definite matrix; leaves the solution in `right`."""
    for pivot in range(len(matrix)):
        # A direction in which the arm cannot move gets no force, as with a pseudo-inverse.
        scale = 1.0 / matrix[pivot, pivot] if matrix[pivot, pivot] > 1e-14 else 0.0
        for row in range(len(matrix)):
            if row != pivot:
                factor = matrix[row, pivot] * scale
                for column in range(pivot + 1, len(matrix)):
                    matrix[row, column] -= factor * matrix[pivot, column]
                for column in range(right.shape[1]):
                    right[row, column] -= factor * right[pivot, column]
        for column in range(pivot + 1, len(matrix)):
            matrix[pivot, column] *= scale
        for column in range(right.shape[1]):
            right[pivot, column] *= scale


@numba.njit(cache=True)
def write_torques(
    goal_position: Array,  # (3,)
    goal_rotation: Array,  # (3, 3)
    position: Array,  # (3,)
    rotation: Array,  # (3, 3)
    jacobian: Array,  # (6, all degrees of freedom): linear rows, then angular
    mass: Array,  # (all, all)
    first_dof: int,
    joints: Array,  # (n,)
    velocities: Array,  # (n,)
    posture: Array,  # (n,): the joints at reset
    bias: Array,  # (n,): gravity and Coriolis torques
    torques: Array,  # (n,): the result; MuJoCo clamps it to the actuators' range
) -> None:
    """With J the Jacobian, M the mass matrix, p the posture's acceleration and L = (J M^-1 J^T)^-1:

    torque = J^T (L_position force, L_rotation moment) + bias + M p - J^T L J p
    """
    n = len(joints)
    arm_mass, mobility = np.empty((n, n)), np.empty((n, 6))  # mobility becomes M^-1 J^T
    posture_pull = np.empty(n)
    for i in range(n):
        posture_pull[i] = _POSTURE_KP * (posture[i] - joints[i]) - _POSTURE_KD * velocities[i]
        for j in range(n):
            arm_mass[i, j] = mass[first_dof + i, first_dof + j]
        for axis in range(6):
            mobility[i, axis] = jacobian[axis, first_dof + i]
    _solve_in_place(arm_mass, mobility)

    wrench, disturbance = np.empty((6, 1)), np.empty((6, 1))
    for axis in range(3):
        wrench[axis, 0] = _KP * (goal_position[axis] - position[axis])
        a, b, twist = (axis + 1) % 3, (axis + 2) % 3, 0.0
        for k in range(3):  # half the sum of the cross products of matching columns
            twist += rotation[a, k] * goal_rotation[b, k] - rotation[b, k] * goal_rotation[a, k]
        wrench[3 + axis, 0] = _KP * 0.5 * twist

    coupled, uncoupled = np.empty((6, 6)), np.empty((6, 6))  # J M^-1 J^T, and its two diagonal blocks
    for axis in range(6):
        disturbance[axis, 0] = 0.0
        for i in range(n):
            wrench[axis, 0] -= _KD * jacobian[axis, first_dof + i] * velocities[i]
            disturbance[axis, 0] += jacobian[axis, first_dof + i] * posture_pull[i]
        for other in range(6):
            total = 0.0
            for i in range(n):
                total += jacobian[axis, first_dof + i] * mobility[i, other]
            coupled[axis, other] = total
            uncoupled[axis, other] = total if (axis < 3) == (other < 3) else 0.0
    _solve_in_place(uncoupled, wrench)
    _solve_in_place(coupled, disturbance)

    for i in range(n):
        torque = bias[i]
        for axis in range(6):
            torque += jacobian[axis, first_dof + i] * (wrench[axis, 0] - disturbance[axis, 0])
        for j in range(n):
            torque += mass[first_dof + i, first_dof + j] * posture_pull[j]
        torques[i] = torque
