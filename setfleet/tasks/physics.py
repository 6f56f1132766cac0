"""Two ways to advance a robosuite scene by one control step: robosuite's own, and a fast equivalent."""

from typing import Any, Protocol

import numpy as np
from scipy.spatial.transform import Rotation

from setfleet.core.arrays import Array
from setfleet.tasks.osc import write_torques
from setfleet.tasks.robosuite_env import lean_env, stock_env

GRIP_SITE = "gripper0_right_grip_site"
_FINGER_TRAVEL = 0.04  # metres
_GRIPPER_SPEED = 0.2  # change per step of the command, which runs from -1 (open) to 1 (closed)


class Physics(Protocol):
    data: Any  # mujoco.MjData

    def reset(self, seed: int) -> None: ...

    def step(self, position: Array, rotation: Array, gripper: float) -> None:
        """Drives the grip site towards a world pose; the sign of `gripper` closes or opens."""

    def succeeded(self) -> bool: ...


def _reset(env: Any, seed: int) -> None:
    # In place, because the placement samplers hold this same generator.
    env.rng.bit_generator.state = np.random.default_rng(seed).bit_generator.state
    env.reset()


class StockPhysics:
    def __init__(self, env_name: str) -> None:
        self._env = stock_env(env_name)
        self.data = self._env.sim.data._data

    def reset(self, seed: int) -> None:
        _reset(self._env, seed)

    def step(self, position: Array, rotation: Array, gripper: float) -> None:
        self._env.step(np.array([*position, *Rotation.from_matrix(rotation).as_rotvec(), gripper]))

    def succeeded(self) -> bool:
        return bool(self._env._check_success())


class FastPhysics:
    """robosuite's model, reset and success test around a compiled copy of its control law.

    The robots of a process share one environment and own only their MuJoCo state, about 1 MB each.
    """

    def __init__(self, env_name: str, parked: tuple[str, ...]) -> None:
        self._env = lean_env(env_name, parked)
        self._state = type(self._env.sim.data)(self._env.sim.model)
        self._model = self._env.sim.model._model
        self.data = self._state._data
        self._substeps = round(self._env.control_timestep / self._env.model_timestep)
        self._site = self._model.site(GRIP_SITE).id
        self._jacobian = np.zeros((6, self._model.nv))
        self._mass = np.zeros((self._model.nv, self._model.nv))
        self._posture = np.zeros(7)
        self._grip = 0.0

    def reset(self, seed: int) -> None:
        self._env.sim.data = self._state
        _reset(self._env, seed)
        self._posture = self.data.qpos[:7].copy()
        self._grip = 0.0

    def step(self, position: Array, rotation: Array, gripper: float) -> None:
        import mujoco  # not before `lean_env`, which decides how MuJoCo is loaded

        model, data, jacobian, mass = self._model, self.data, self._jacobian, self._mass
        # The Panda comes first in the model: seven joints and motors, then two fingers.
        self._grip = min(1.0, max(-1.0, self._grip + _GRIPPER_SPEED * np.sign(gripper)))
        finger = _FINGER_TRAVEL * (1 - self._grip) / 2
        data.ctrl[7:9] = finger, -finger
        linear, angular, packed_mass = jacobian[:3], jacobian[3:], data.qM
        goal = np.array(position, np.float64), np.array(rotation, np.float64, order="C")
        hand = data.site_xpos[self._site], data.site_xmat[self._site].reshape(3, 3)
        arm = data.qpos[:7], data.qvel[:7], self._posture, data.qfrc_bias[:7], data.ctrl[:7]
        for _ in range(self._substeps):  # `hand` and `arm` are views, so they follow the simulation
            mujoco.mj_step1(model, data)
            mujoco.mj_jacSite(model, data, linear, angular, self._site)
            mujoco.mj_fullM(model, mass, packed_mass)
            write_torques(*goal, *hand, jacobian, mass, 0, *arm)
            mujoco.mj_step2(model, data)

    def succeeded(self) -> bool:
        self._env.sim.data = self._state
        return bool(self._env._check_success())
