"""A task of your own: steer a point to a goal. From this folder: setfleet train reach:task"""

from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

import setfleet

Observation = dict[str, NDArray[np.float32]]
SPEED = 0.05  # metres per step


class Reach(gymnasium.Env[Any, Any]):
    def __init__(self) -> None:
        place = gymnasium.spaces.Box(-1.0, 1.0, (2,))
        self.observation_space = gymnasium.spaces.Dict(point=place, goal=place)
        self.action_space = gymnasium.spaces.Box(-SPEED, SPEED, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self.point, self.goal = self.np_random.uniform(-0.8, 0.8, (2, 2)).astype(np.float32)
        return {"point": self.point, "goal": self.goal}, {}

    def step(self, action: NDArray[np.float32]) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        self.point = np.clip(self.point + action, -1, 1)
        arrived = bool(np.linalg.norm(self.goal - self.point) < 0.05)
        return {"point": self.point, "goal": self.goal}, 0.0, arrived, False, {"is_success": arrived}


def expert(observation: Observation, env: object) -> NDArray[np.float32]:
    return np.clip(0.3 * (observation["goal"] - observation["point"]), -SPEED, SPEED)


def task() -> setfleet.Task:
    return setfleet.Task(env=Reach, expert=expert, success=lambda info: info["is_success"], max_steps=60)
