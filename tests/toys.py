"""Tasks that misbehave."""

import os
import time
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np

from examples import reach


def broken_expert():
    return replace(reach.task(), expert=lambda observation, env: 1 / 0)


class _Crashing(reach.Reach):
    def step(self, action):
        os._exit(1)


def crashing():
    return replace(reach.task(), env=_Crashing)


class _Chatty(reach.Reach):
    def reset(self, **options):
        print("from Python")
        os.write(1, b"from C\n")
        return super().reset(**options)


def chatty():
    return replace(reach.task(), env=_Chatty)


class _Flaky(reach.Reach):
    def step(self, action):
        if self.goal[0] > 0.4:
            raise ValueError("flaky")
        return super().step(action)


def flaky():
    return replace(reach.task(), env=_Flaky)


class _Awkward(gymnasium.Wrapper):
    """`reach` in other units: one unbounded vector with a constant in it, and actions from 950 to 1050."""

    def __init__(self):
        super().__init__(reach.Reach())
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (5,), np.float64)
        self.action_space = gymnasium.spaces.Box(
            np.array([950, 950, 7]), np.array([1050, 1050, 7]), dtype=np.float64
        )

    def reset(self, **options):
        return self._flat(self.env.reset(**options)[0]), {}

    def step(self, action):
        observation, *rest = self.env.step((action[:2] - 1000) / 1000)
        return self._flat(observation), *rest

    def _flat(self, observation):
        return np.array([*(5000 + 300 * observation["point"]), *(0.001 * observation["goal"]), 42])


def awkward():
    def expert(observation, env):
        return [*(1000 + 1000 * reach.expert(vars(env.unwrapped), env)), 7]

    return replace(reach.task(), env=_Awkward, expert=expert)


class _Pixels(gymnasium.ObservationWrapper):
    def __init__(self):
        super().__init__(reach.Reach())
        self.observation_space = gymnasium.spaces.Box(0, 255, (32, 40, 3), np.uint8)

    def observation(self, observation):
        picture = np.zeros((32, 40, 3), np.uint8)
        for channel, place in enumerate(observation.values()):
            row, column = (16 + 15 * place).astype(int)
            picture[row, column, channel] = 255
        return picture


def pixels():
    return replace(reach.task(), env=_Pixels, expert=lambda seen, env: reach.expert(vars(env.unwrapped), env))


class HangingTeacher:
    """Hangs once, at the file that HANG_MARKER names, after the run has found its pace."""

    def __init__(self, robot, spec):
        self._robot, self._calls = robot, 0

    def correct(self, observation, proposed):
        self._calls += 1
        marker = Path(os.environ["HANG_MARKER"])
        if self._calls == 100 and not marker.exists():
            marker.touch()
            time.sleep(3600)
        return self._robot.expert_action()


class _Trapped(reach.Reach):
    """If the goal lies on one side, the controls are reversed."""

    def step(self, action):
        observation, _, *rest = super().step(-action if self.goal[0] > 0.2 else action)
        return observation, -np.linalg.norm(self.goal - self.point), *rest


def trapped():
    return replace(reach.task(), env=_Trapped)
