"""The Pandas of an arm task, as one `Robot`."""

import math
from typing import Any

import numpy as np

from setfleet.core.arrays import Array, Observation
from setfleet.core.errors import InputError
from setfleet.core.records import Outcome
from setfleet.core.rotations import from_vector, yaw_of
from setfleet.tasks.arms.camera import cameras_of
from setfleet.tasks.arms.control import CONTROLS
from setfleet.tasks.arms.manipulation import IMAGE_SIZE, Manipulation
from setfleet.tasks.arms.physics import FastPhysics, Physics, StockPhysics
from setfleet.tasks.arms.scene import (
    ARM_JOINTS,
    OPEN,
    PANDA_JOINTS,
    ROBOSUITE_ACTION,
    Command,
    Hand,
    Scene,
    grip_site,
    within_reach,
)
from setfleet.tasks.options import TaskOptions

_FILM_SIZE, _GLANCE_SIZE = (384, 384), (256, 256)
_FURTHEST_TARGET = 0.4  # metres
_WRIST_AT_HOME = math.pi / 4
_FLIPPED = 1.2  # radians of roll in the forearm, which is the fifth joint


class PandaRobot:
    observation: Observation
    outcome: Outcome
    scene: Scene

    def __init__(self, task: Manipulation, options: TaskOptions) -> None:
        spec = task.make_spec(options)
        arms = len(task.home_yaws)
        looks = options.filmed or bool(spec.images)
        self.scores: dict[str, float] = {}
        self._task = task
        self._box, self._control = spec.action, CONTROLS[spec.control]
        self._max_steps = options.max_steps or task.max_steps
        self._physics: Physics
        if options.stock:
            self._physics = StockPhysics(task.env_name, arms)
        else:
            self._physics = FastPhysics(task.env_name, arms, task.parked_bodies, looks)
        self._cameras = {key: task.cameras[key] for key in spec.images}
        self._sites = [self._physics.data.site(grip_site(arm)) for arm in range(arms)]
        self._item = self._physics.data.body(task.item_body)

    def reset(self, seed: int) -> None:
        self._physics.reset(seed)
        self._steps = 0
        self._grippers = [OPEN] * len(self._sites)
        self.outcome = Outcome.RUNNING
        self._sense()
        self._home = self._physics.data.qpos.copy()

    def step(self, action: Array) -> Array:
        hands = self.scene.hands
        by_arm = self._box.clip(action).reshape(len(hands), -1)
        sent = [self._control.limited(part, hand) for part, hand in zip(by_arm, hands, strict=True)]
        commands = [self._control.decode(part, hand) for part, hand in zip(sent, hands, strict=True)]
        self._physics.step(commands)
        self._grippers = [command.gripper for command in commands]
        self._steps += 1
        self._sense()
        if self._physics.succeeded():
            self.outcome = Outcome.SUCCESS
        elif self._steps >= self._max_steps:
            self.outcome = Outcome.FAILURE
        return np.concatenate(sent)

    def show(self, state: Array) -> None:
        """Observes a recorded state: MuJoCo's time, positions and velocities, end to end."""
        import mujoco

        model, data = self._physics.model, self._physics.data
        size = 1 + model.nq + model.nv
        if len(state) != size:
            raise InputError(
                f"its states have {len(state)} values, but those of {self._task.name} have {size}"
            )
        data.qpos[:], data.qvel[:] = np.split(state[1:], [model.nq])
        mujoco.mj_forward(model, data)
        self._sense()
        self.outcome = Outcome.SUCCESS if self._physics.succeeded() else Outcome.RUNNING

    def translate(self, action: Array, control: str) -> Array:
        """An action of robosuite's pose controller at the state last shown, in this robot's control mode."""
        actions = []
        for part, hand in zip(action.reshape(-1, ROBOSUITE_ACTION), self.scene.hands, strict=True):
            if control == "velocity":
                command = CONTROLS[control].decode(part.clip(-1, 1), hand)
            elif math.dist(part[:3], hand.position) < _FURTHEST_TARGET:
                command = Command(part[:3], from_vector(part[3:6]), float(part[6]))
            else:
                raise InputError("its actions are too far from the hand to be absolute world-frame targets")
            actions.append(self._control.limited(self._control.encode(command, hand), hand))
        return self._box.clip(np.concatenate(actions))

    def hold(self) -> Array:
        hands = zip(self.scene.hands, self._grippers, strict=True)
        return self.step(self._encode([Command(hand.position, hand.rotation, grip) for hand, grip in hands]))

    def expert_action(self) -> Array:
        commands = self._task.expert(self.scene, self._grasps)
        return self._encode([self._unflip(arm) or command for arm, command in enumerate(commands)])

    def reward(self) -> float:
        return self._physics.reward()

    def save(self) -> object:
        assert isinstance(self._physics, FastPhysics)
        return self._physics.save(), dict(vars(self))  # whose values are replaced, never changed

    def restore(self, saved: Any) -> None:
        assert isinstance(self._physics, FastPhysics)
        physics, attributes = saved
        self._physics.restore(physics)
        vars(self).update(attributes)

    def render(self) -> Array:
        return cameras_of(self._physics.model).picture(self._physics.data, "agentview", _FILM_SIZE, fine=True)

    def glance(self) -> Array:
        """A picture for an operator, quickly."""
        return cameras_of(self._physics.model).picture(self._physics.data, "agentview", _GLANCE_SIZE)

    def projection(self) -> Array:
        """From (x, y, z, 1) to a multiple of that picture's (right, down, 1), as shares of its size."""
        camera = self._physics.data.camera("agentview")
        focal = 0.5 / math.tan(math.radians(self._physics.model.camera("agentview").fovy[0]) / 2)
        lens = np.array([[focal, 0, -0.5], [0, -focal, -0.5], [0, 0, -1]])  # it looks along its own -z
        return np.asarray(lens @ camera.xmat.reshape(3, 3).T @ np.column_stack([np.eye(3), -camera.xpos]))

    def _unflip(self, arm: int) -> Command | None:
        """A flipped wrist hits its limits as the arm reaches out. This moves its joints towards home."""
        model, data, hand = self._physics.model, self._physics.data, self.scene.hands[arm]
        joints = slice(arm * PANDA_JOINTS, arm * PANDA_JOINTS + ARM_JOINTS)
        homewards = self._home[joints] - data.qpos[joints]
        if abs(homewards[4]) < _FLIPPED:
            return None
        import mujoco

        linear, angular = np.zeros((2, 3, model.nv))
        mujoco.mj_jacSite(model, data, linear, angular, self._sites[arm].id)
        step = 0.25 * homewards / np.abs(homewards).max()
        target = within_reach(hand.position, hand.position + linear[:, joints] @ step)
        return Command(target, from_vector(angular[:, joints] @ step) @ hand.rotation, OPEN)

    def _encode(self, commands: list[Command]) -> Array:
        pairs = zip(commands, self.scene.hands, strict=True)
        by_arm = [self._control.encode(command, hand) for command, hand in pairs]
        return self._box.clip(np.concatenate(by_arm))

    def _sense(self) -> None:
        model, data = self._physics.model, self._physics.data
        hands = tuple(self._hand(arm) for arm in range(len(self._sites)))
        self.scene = Scene(hands, self._item.xpos.copy(), self._item.xmat.reshape(3, 3).copy())
        self._grasps = self._task.grasps(self.scene)
        self.observation = self._task.observe(self.scene, self._grasps)
        for key, camera in self._cameras.items():
            self.observation[key] = cameras_of(model).picture(data, camera, IMAGE_SIZE)

    def _hand(self, arm: int) -> Hand:
        site, joints = self._sites[arm], self._physics.data.qpos[arm * PANDA_JOINTS :]
        rotation = site.xmat.reshape(3, 3).copy()
        # The joints that turn about the vertical tell which whole turn the measured yaw belongs to.
        roughly = (
            self._task.home_yaws[arm]
            + _WRIST_AT_HOME
            + joints[0]
            + joints[2]
            + math.cos(joints[5]) * joints[4]
            - joints[6]
        )
        yaw = roughly + math.remainder(yaw_of(rotation[:, 0]) - roughly, math.tau)
        return Hand(site.xpos.copy(), rotation, joints[7] - joints[8], yaw, math.pi - joints[5])
