"""Two ways to advance a robosuite scene by one control step: robosuite's own, and a fast equivalent."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
from scipy.spatial.transform import Rotation

from setfleet.core.arrays import Array
from setfleet.tasks.arms.osc import write_torques
from setfleet.tasks.arms.robosuite_env import lean_env, stock_env
from setfleet.tasks.arms.scene import ARM_JOINTS, PANDA_JOINTS, Command, grip_site

_FINGER_TRAVEL = 0.04  # metres
_GRIPPER_SPEED = 0.2  # change per step of the command, which runs from -1 (open) to 1 (closed)


class Physics(Protocol):
    model: Any  # mujoco.MjModel
    data: Any  # mujoco.MjData

    def reset(self, seed: int) -> None: ...

    def step(self, commands: Sequence[Command]) -> None:
        """Takes one command for each arm."""

    def succeeded(self) -> bool: ...

    def reward(self) -> float:
        """robosuite's shaped one."""


def _reset(env: Any, seed: int) -> None:
    # In place, because the placement samplers hold this same generator.
    env.rng.bit_generator.state = np.random.default_rng(seed).bit_generator.state
    env.reset()


class StockPhysics:
    def __init__(self, env_name: str, arms: int) -> None:
        self._env = stock_env(env_name, arms)
        self.model, self.data = self._env.sim.model._model, self._env.sim.data._data

    def reset(self, seed: int) -> None:
        _reset(self._env, seed)

    def step(self, commands: Sequence[Command]) -> None:
        actions = [(*c.position, *Rotation.from_matrix(c.rotation).as_rotvec(), c.gripper) for c in commands]
        self._env.step(np.ravel(actions))

    def succeeded(self) -> bool:
        return bool(self._env._check_success())

    def reward(self) -> float:
        return float(self._env.reward(None))


class _Arm:
    """Views into the simulation, as the control law wants them."""

    def __init__(self, model: Any, data: Any, mass: Array, number: int) -> None:
        first = number * PANDA_JOINTS
        joints = slice(first, first + ARM_JOINTS)
        motor = model.actuator(f"robot{number}_torq_j1").id
        finger = model.actuator(f"gripper{number}_right_gripper_finger_joint1").id
        self.site = model.site(grip_site(number)).id
        jacobian = np.zeros((6, model.nv))
        self.linear, self.angular = jacobian[:3], jacobian[3:]
        self._goal_position, self._goal_rotation = np.zeros(3), np.zeros((3, 3))
        self.posture = np.zeros(ARM_JOINTS)
        self.grip = 0.0
        self._joints = data.qpos[joints]
        self._fingers = data.ctrl[finger : finger + 2]
        self.write_torques = partial(
            write_torques,
            self._goal_position,
            self._goal_rotation,
            data.site_xpos[self.site],
            data.site_xmat[self.site].reshape(3, 3),
            jacobian,
            mass,
            first,
            self._joints,
            data.qvel[joints],
            self.posture,
            data.qfrc_bias[joints],
            data.ctrl[motor : motor + ARM_JOINTS],
        )

    def reset(self) -> None:
        self.posture[:] = self._joints
        self.grip = 0.0

    def aim(self, command: Command) -> None:
        self._goal_position[:], self._goal_rotation[:] = command.position, command.rotation
        self.grip = min(1.0, max(-1.0, self.grip + _GRIPPER_SPEED * np.sign(command.gripper)))
        finger = _FINGER_TRAVEL * (1 - self.grip) / 2
        self._fingers[:] = finger, -finger


class FastPhysics:
    """robosuite's model, reset and success test around a compiled copy of its control law.

    The robots of a process share one environment and own only their MuJoCo state, about 1 MB each.
    """

    def __init__(self, env_name: str, arms: int, parked: tuple[str, ...], looks: bool) -> None:
        self._env = lean_env(env_name, arms, parked, looks)
        self._state = type(self._env.sim.data)(self._env.sim.model)
        self.model, self.data = self._env.sim.model._model, self._state._data
        self._substeps = round(self._env.control_timestep / self._env.model_timestep)
        self._mass = np.zeros((self.model.nv, self.model.nv))
        self._arms = [_Arm(self.model, self.data, self._mass, number) for number in range(arms)]

    def reset(self, seed: int) -> None:
        self._env.sim.data = self._state
        _reset(self._env, seed)
        for arm in self._arms:
            arm.reset()

    def step(self, commands: Sequence[Command]) -> None:
        import mujoco  # not before `lean_env`, which decides how MuJoCo is loaded

        model, data, mass, packed_mass = self.model, self.data, self._mass, self.data.qM
        for arm, command in zip(self._arms, commands, strict=True):
            arm.aim(command)
        for _ in range(self._substeps):
            mujoco.mj_step1(model, data)
            mujoco.mj_fullM(model, mass, packed_mass)
            for arm in self._arms:
                mujoco.mj_jacSite(model, data, arm.linear, arm.angular, arm.site)
                arm.write_torques()
            mujoco.mj_step2(model, data)

    def succeeded(self) -> bool:
        self._env.sim.data = self._state
        return bool(self._env._check_success())

    def reward(self) -> float:
        self._env.sim.data = self._state
        return float(self._env.reward(None))

    def save(self) -> object:
        """Everything that a step depends on, the solver's warm start included."""
        import mujoco

        whole = mujoco.mjtState.mjSTATE_INTEGRATION
        state = np.empty(mujoco.mj_stateSize(self.model, whole))
        mujoco.mj_getState(self.model, self.data, state, whole)
        return state, [(arm.grip, arm.posture.copy()) for arm in self._arms]

    def restore(self, saved: Any) -> None:
        import mujoco

        state, of_arms = saved
        mujoco.mj_setState(self.model, self.data, state, mujoco.mjtState.mjSTATE_INTEGRATION)
        for arm, (grip, posture) in zip(self._arms, of_arms, strict=True):
            arm.grip, arm.posture[:] = grip, posture
