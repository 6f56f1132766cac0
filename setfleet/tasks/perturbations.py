"""Spoils a robot's pictures, to test or train a policy against poor cameras."""

import numpy as np

from setfleet.core.arrays import Array, Observation
from setfleet.core.protocols import SimulatedRobot
from setfleet.core.records import Outcome
from setfleet.settings import CameraSettings


def perturb(image: Array, settings: CameraSettings, random: np.random.Generator) -> Array:
    from scipy.ndimage import gaussian_filter  # too slow to import for a refused command

    pixels = gaussian_filter(image.astype(np.float32), (settings.blur, settings.blur, 0))
    if settings.noise:
        pixels += 255 * settings.noise * random.standard_normal(image.shape, np.float32)
    if random.random() < settings.occlusion:
        sides = [round(settings.occlusion_size * size) for size in image.shape[:2]]
        top, left = (random.integers(size - side + 1) for size, side in zip(image.shape, sides, strict=False))
        pixels[top : top + sides[0], left : left + sides[1]] = 0
    return np.asarray(pixels.round().clip(0, 255), np.uint8)


class PerturbedRobot:
    """What is logged and what the policy sees are both the spoilt pictures."""

    observation: Observation
    outcome: Outcome
    scores: dict[str, float]

    def __init__(self, robot: SimulatedRobot, images: list[str], settings: CameraSettings) -> None:
        self._robot, self._images, self._settings = robot, images, settings
        self.expert_action, self.render, self.reward = robot.expert_action, robot.render, robot.reward
        self.close = getattr(robot, "close", lambda: None)

    def reset(self, seed: int) -> None:
        self._random = np.random.default_rng([seed, 1])  # not the stream of the simulator or the teacher
        self._robot.reset(seed)
        self._sense()

    def step(self, action: Array) -> Array:
        sent = self._robot.step(action)
        self._sense()
        return sent

    def hold(self) -> Array:
        sent = self._robot.hold()
        self._sense()
        return sent

    def _sense(self) -> None:
        clean = self._robot.observation
        self.observation = clean | {
            key: perturb(clean[key], self._settings, self._random) for key in self._images
        }
        self.outcome, self.scores = self._robot.outcome, self._robot.scores
