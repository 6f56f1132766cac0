"""gym-pusht's Push-T as a `Robot`, with the paper's limit on step size and its success threshold."""

import math

import numpy as np

from setfleet.core.arrays import Array, Observation
from setfleet.core.records import Outcome
from setfleet.core.spec import Box, TaskSpec
from setfleet.tasks.headless import import_headless
from setfleet.tasks.options import TaskOptions

SUCCESS_COVERAGE = 0.94
ARENA = Box((0.0, 0.0), (512.0, 512.0), "px")
PUSHER_REACH = 15.0  # pixels: a target is pulled to within this distance of the pusher
_IMAGE_SIZE, _FILM_SIZE = (96, 96), (384, 384)
_MAX_STEPS = 500


class PushT:
    name = "pusht"

    def make_spec(self, options: TaskOptions = TaskOptions(), stored: TaskSpec | None = None) -> TaskSpec:
        mode, seeing = options.control or "absolute", options.obs == "image"
        of_block = {
            "block_heading": Box((-1.0,) * 2, (1.0,) * 2, "cosine and sine"),
            "pusher_offset": Box((-60.0,) * 2, (60.0,) * 2, "px from the block's centre, in its frame"),
            "corner_offsets": Box((-1.0,) * 12, (1.0,) * 12, "tanh((corner - pusher) / 25 px), block frame"),
            "goal_direction": Box(
                (-1.0,) * 3, (1.0,) * 3, "unit vector of x, y and weighted turn, block frame"
            ),
            "goal_distance": Box((0.0,), (6.0,), "log of 1 + that vector's length in px"),
        }
        return TaskSpec(
            self.name,
            {"pusher_position": ARENA} | ({} if seeing else of_block),
            ARENA if mode == "absolute" else Box((-1.0, -1.0), (1.0, 1.0), "offset (15 px)"),
            control=mode,
            frame="arena",
            rate_hz=10.0,
            images={"scene_image": _IMAGE_SIZE} if seeing else {},
            anchors={"pusher_position": 0} if mode == "absolute" else {},
            heading=None if seeing else "block_heading",
        )

    def make_robot(self, options: TaskOptions = TaskOptions()) -> "Pusher":
        return Pusher(self.make_spec(options), options.max_steps or _MAX_STEPS)


def _rotation(angle: float) -> Array:
    return np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])


class Pusher:
    observation: Observation
    outcome: Outcome
    scores: dict[str, float]

    def __init__(self, spec: TaskSpec, max_steps: int) -> None:
        from setfleet.tasks.pusht import expert  # SciPy is too slow to import for a refused command

        self._expert, self._gym = expert, import_headless("gym_pusht.envs.pusht")
        self.env = self._gym.PushTEnv()
        self._spec = spec
        self._max_steps = max_steps

    def reset(self, seed: int) -> None:
        self._sense(self.env.reset(seed=seed)[0])
        self._steps = 0
        self.outcome, self.scores = Outcome.RUNNING, {"best_coverage": 0.0}

    def step(self, action: Array) -> Array:
        action = self._spec.action.clip(action)
        absolute = self._spec.control == "absolute"
        target = self._limited(action if absolute else self._pusher + PUSHER_REACH * action)
        sent = self._encode(target)
        state, _, _, _, info = self.env.step(target)
        self._sense(state)
        self._steps += 1
        self.scores["best_coverage"] = max(self.scores["best_coverage"], info["coverage"])
        if info["coverage"] > SUCCESS_COVERAGE:
            self.outcome = Outcome.SUCCESS
        elif self._steps >= self._max_steps:
            self.outcome = Outcome.FAILURE
        return sent

    def hold(self) -> Array:
        return self.step(self._encode(self._pusher))

    def expert_action(self) -> Array:
        target = self._expert.pusher_target(self._local, self._error, self._origin, self._rotation)
        return self._encode(self._limited(self._origin + self._rotation @ target))

    def render(self) -> Array:
        return self._picture(_FILM_SIZE)

    def glance(self) -> Array:
        """A picture for an operator, quickly."""
        return self._picture(_FILM_SIZE)

    def projection(self) -> Array:
        """From (x, y, 1) to that picture's (right, down, 1), as shares of its size."""
        return np.diag([*1 / np.array(ARENA.high), 1])

    def _limited(self, target: Array) -> Array:
        offset, reach = ARENA.clip(target) - self._pusher, PUSHER_REACH
        return np.asarray(self._pusher + offset * (reach / max(reach, math.hypot(*offset))))

    def _encode(self, target: Array) -> Array:
        absolute = self._spec.control == "absolute"
        return self._spec.action.clip(target if absolute else (target - self._pusher) / PUSHER_REACH)

    def _picture(self, size: tuple[int, int]) -> Array:
        """gym-pusht's drawing, scaled with averaging, which keeps motions smaller than a pixel visible."""
        pygame = self._gym.pygame
        return np.asarray(
            pygame.surfarray.array3d(pygame.transform.smoothscale(self.env._draw(), size)).swapaxes(0, 1)
        )

    def _sense(self, state: Array) -> None:
        self._pusher, self._origin, self._rotation = state[:2], state[2:4], _rotation(state[4])
        goal, middle = self.env.goal_pose, self._expert.CENTRE_OF_MASS
        centre = self._origin + self._rotation @ middle
        shift = (goal[:2] + _rotation(goal[2]) @ middle - centre) @ self._rotation
        self._error = np.array(
            [*shift, self._expert.TURN_WEIGHT * math.remainder(goal[2] - state[4], math.tau)]
        )
        distance = max(math.hypot(*self._error), 1e-9)
        self._local = (self._pusher - self._origin) @ self._rotation
        self.observation = {
            "pusher_position": self._pusher,
            "block_heading": self._rotation[:, 0],
            "pusher_offset": (self._pusher - centre) @ self._rotation,
            "corner_offsets": np.tanh((self._expert.CORNERS - self._local) / 25).ravel(),
            "goal_direction": self._error / distance,
            "goal_distance": np.log1p([distance]),
        }
        if self._spec.images:
            self.observation["scene_image"] = self._picture(_IMAGE_SIZE)


PUSHT = PushT()
