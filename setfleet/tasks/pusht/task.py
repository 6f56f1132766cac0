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
# Without the step limit, the rules are those of Diffusion Policy's benchmark.
_FREE_COVERAGE, _FREE_STEPS = 0.95, 300
CENTRE_OF_MASS = (0.0, 45.0)  # the origin is the middle of the bar's outer edge
_ALTERED_CENTRE = (40.0, 15.0)  # a weight in one end of the bar


class PushT:
    name = "pusht"
    variants = ("altered-block",)

    def make_spec(self, options: TaskOptions = TaskOptions(), stored: TaskSpec | None = None) -> TaskSpec:
        mode = options.control or "absolute"
        seeing = options.obs == "image"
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
        return Pusher(self.make_spec(options), options)


def _rotation(angle: float) -> Array:
    return np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])


class Pusher:
    observation: Observation
    outcome: Outcome
    scores: dict[str, float]

    def __init__(self, spec: TaskSpec, options: TaskOptions) -> None:
        from setfleet.tasks.pusht import expert  # SciPy is too slow to import for a refused command

        self._expert = expert
        self._gym = import_headless("gym_pusht.envs.pusht")
        self._centre = _ALTERED_CENTRE if options.variant else CENTRE_OF_MASS
        self.env = self._gym.PushTEnv(block_cog=self._centre if options.variant else None)
        self._spec = spec
        self._step_limit = options.step_limit
        self._max_steps = options.max_steps or (_MAX_STEPS if options.step_limit else _FREE_STEPS)

    def reset(self, seed: int) -> None:
        self._sense(self.env.reset(seed=seed)[0])
        self._steps = 0
        self.outcome, self.scores = Outcome.RUNNING, {"best_coverage": 0.0}

    def show(self, state: Array) -> None:
        """Observes a recorded state: the pusher's x and y, then the block's x, y and angle."""
        self.env.agent.position = state[:2].tolist()
        self.env.block.angle = float(state[4])
        self.env.block.position = state[2:4].tolist()  # after the angle, which would move it
        for body in (self.env.agent, self.env.block):
            self.env.space.reindex_shapes_for_body(body)
        self._sense(state)

    def translate(self, action: Array, control: str) -> Array:
        """A recorded action of the state last shown, in this robot's control mode."""
        return self._encode(self._target(action, control))

    def step(self, action: Array) -> Array:
        target = self._target(self._spec.action.clip(action), self._spec.control)
        if self._step_limit:
            target = self._limited(target)
        sent = self._encode(target)
        state, _, _, _, info = self.env.step(target)
        self._sense(state)
        self._steps += 1
        self.scores["best_coverage"] = max(self.scores["best_coverage"], info["coverage"])
        if not self._step_limit:
            self.scores["score"] = min(1.0, self.scores["best_coverage"] / _FREE_COVERAGE)
        if info["coverage"] > (SUCCESS_COVERAGE if self._step_limit else _FREE_COVERAGE):
            self.outcome = Outcome.SUCCESS
        elif self._steps >= self._max_steps:
            self.outcome = Outcome.FAILURE
        return sent

    def hold(self) -> Array:
        return self.step(self._encode(self._pusher))

    def expert_action(self) -> Array:
        error = self._error_about(self._centre)
        target = self._expert.pusher_target(self._local, error, self._origin, self._rotation, self._centre)
        return self._encode(self._limited(self._origin + self._rotation @ target))

    def reward(self) -> float:
        return float(self.env._get_coverage())

    def render(self) -> Array:
        return self._picture(_FILM_SIZE)

    glance = render  # for an operator

    def projection(self) -> Array:
        """From (x, y, 1) to that picture's (right, down, 1), as shares of its size."""
        return np.diag([*1 / np.array(ARENA.high), 1])

    def _target(self, action: Array, control: str) -> Array:
        return action if control == "absolute" else self._pusher + PUSHER_REACH * action

    def _error_about(self, point: tuple[float, float]) -> Array:
        """The shift of that point of the block and the weighted turn that reach the goal, in its frame."""
        goal = self.env.goal_pose
        at_goal, at_present = goal[:2] + _rotation(goal[2]) @ point, self._origin + self._rotation @ point
        shift = (at_goal - at_present) @ self._rotation
        turn = math.remainder(goal[2] - self._angle, math.tau)
        return np.array([*shift, self._expert.TURN_WEIGHT * turn])

    def _limited(self, target: Array) -> Array:
        offset = ARENA.clip(target) - self._pusher
        share = PUSHER_REACH / max(PUSHER_REACH, math.hypot(*offset))
        return np.asarray(self._pusher + offset * share)

    def _encode(self, target: Array) -> Array:
        absolute = self._spec.control == "absolute"
        return self._spec.action.clip(target if absolute else (target - self._pusher) / PUSHER_REACH)

    def _picture(self, size: tuple[int, int]) -> Array:
        """gym-pusht's drawing, scaled with averaging, which keeps motions smaller than a pixel visible."""
        pygame = self._gym.pygame
        surface = pygame.transform.smoothscale(self.env._draw(), size)
        return np.asarray(pygame.surfarray.array3d(surface).swapaxes(0, 1))

    def _sense(self, state: Array) -> None:
        self._pusher, self._origin, self._angle = state[:2], state[2:4], state[4]
        self._rotation = _rotation(self._angle)
        centre = self._origin + self._rotation @ CENTRE_OF_MASS
        error = self._error_about(CENTRE_OF_MASS)
        distance = max(math.hypot(*error), 1e-9)
        self._local = (self._pusher - self._origin) @ self._rotation
        self.observation = {
            "pusher_position": self._pusher,
            "block_heading": self._rotation[:, 0],
            "pusher_offset": (self._pusher - centre) @ self._rotation,
            "corner_offsets": np.tanh((self._expert.CORNERS - self._local) / 25).ravel(),
            "goal_direction": error / distance,
            "goal_distance": np.log1p([distance]),
        }
        if self._spec.images:
            self.observation["scene_image"] = self._picture(_IMAGE_SIZE)


PUSHT = PushT()
