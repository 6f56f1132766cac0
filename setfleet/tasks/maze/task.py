"""The maze as a `Robot`: reach the goal in time, without touching a wall."""

import math

import numpy as np
from PIL import Image, ImageDraw

from setfleet.core.arrays import Array, Observation
from setfleet.core.errors import InputError
from setfleet.core.records import Outcome
from setfleet.core.spec import Box, TaskSpec
from setfleet.tasks.options import TaskOptions

FLOOR = Box((0.0, 0.0), (5.0, 5.0), "m")
_RATE_HZ, _MAX_STEPS = 10.0, 250
POINT_REACH, _GOAL_RADIUS, _SHORTEST_TRIP = 0.2, 0.15, 1.0  # metres
_PICTURE = 384


class Maze:
    name = "maze"
    variants = ("rrt",)

    def make_spec(self, options: TaskOptions = TaskOptions(), stored: TaskSpec | None = None) -> TaskSpec:
        if options.obs == "image" or options.control == "velocity":
            raise InputError("maze has only state observations and absolute control")
        observations = {
            "position": FLOOR,
            "last_move": Box((-POINT_REACH,) * 2, (POINT_REACH,) * 2, "m"),
            "goal": FLOOR,
            "goal_offset": Box((-1.0,) * 2, (1.0,) * 2, "tanh((goal - position) / 0.5 m)"),
            "wall_ranges": Box((0.0,) * 8, (1.0,) * 8, "m, every 45 degrees, up to 1"),
        }
        return TaskSpec(
            self.name, observations, FLOOR, "absolute", "floor", _RATE_HZ, anchors={"position": 0}
        )

    def make_robot(self, options: TaskOptions = TaskOptions()) -> "Point":
        return Point(options)


class Point:
    observation: Observation
    outcome: Outcome
    scores: dict[str, float]

    def __init__(self, options: TaskOptions) -> None:
        from setfleet.tasks.maze import planners, walls  # Numba is too slow to import for a refused command

        self._planners, self._walls = planners, walls
        self._jittery = options.variant == "rrt"
        self._max_steps = options.max_steps or _MAX_STEPS

    def reset(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        start = self._goal = self._free_point()
        while math.dist(start, self._goal) < _SHORTEST_TRIP:
            self._goal = self._free_point()
        self._trail, self._squared_accelerations = [start], 0.0
        self._planned: Array = np.empty((0, 2))  # the expert's way, from where it last saw the point
        self.outcome, self.scores = Outcome.RUNNING, {"squared_acceleration": 0.0}
        self._sense()

    def step(self, action: Array) -> Array:
        trail = self._trail
        move = FLOOR.clip(action) - trail[-1]
        move *= POINT_REACH / max(POINT_REACH, math.hypot(*move))
        free = self._walls.free_length(trail[-1], move, 1.0)
        trail.append(trail[-1] + free * move)
        if len(trail) > 2:
            acceleration = math.dist(trail[-1] + trail[-3], 2 * trail[-2]) * _RATE_HZ**2
            self._squared_accelerations += acceleration**2
            self.scores["squared_acceleration"] = self._squared_accelerations / (len(trail) - 2)
        if free == 1 and math.dist(trail[-1], self._goal) < _GOAL_RADIUS:
            self.outcome = Outcome.SUCCESS
        elif free < 1 or len(trail) > self._max_steps:
            self.outcome = Outcome.FAILURE
        self._sense()
        return np.asarray(trail[-2] + move, np.float32)

    def hold(self) -> Array:
        return self.step(self._trail[-1])

    def expert_action(self) -> Array:
        """It plans anew whenever the point is not where its last action would have put it."""
        here = self._trail[-1]
        for skipped in (0, 1):
            if len(self._planned) > skipped + 1 and math.dist(self._planned[skipped], here) < 1e-5:
                self._planned = self._planned[skipped:]
                break
        else:
            self._planned = self._plan(here)
        return np.asarray(self._planned[1], np.float32)

    def reward(self) -> float:
        return 1 - math.dist(self._trail[-1], self._goal) / math.hypot(*FLOOR.high)

    def render(self) -> Array:
        picture = Image.new("RGB", (_PICTURE, _PICTURE), "white")
        scale = _PICTURE / FLOOR.high[0]
        draw = ImageDraw.Draw(picture)
        for wall in self._walls.WALLS:
            draw.rectangle((scale * wall).tolist(), "slategray")
        draw.circle((scale * self._goal).tolist(), scale * _GOAL_RADIUS, "lightgreen")
        draw.line((scale * np.ravel(self._trail)).tolist(), "lightsteelblue", 3)
        draw.circle((scale * self._trail[-1]).tolist(), 6, "royalblue")
        return np.asarray(picture)

    glance = render  # for an operator

    def projection(self) -> Array:
        """From (x, y, 1) to that picture's (right, down, 1), as shares of its size."""
        return np.diag([*1 / np.array(FLOOR.high), 1])

    def _plan(self, start: Array) -> Array:
        if self._jittery:
            return self._planners.jittery_path(start, self._goal, self._random)
        return self._planners.smooth_path(start, self._goal)

    def _free_point(self) -> Array:
        while True:
            point = np.asarray(self._random.uniform(FLOOR.low, FLOOR.high))
            if self._walls.clearance(*point) >= self._planners.MARGIN:
                return point

    def _sense(self) -> None:
        here = self._trail[-1]
        before = self._trail[-2] if len(self._trail) > 1 else here
        self.observation = {
            "position": here,
            "last_move": here - before,
            "goal": self._goal,
            "goal_offset": np.tanh((self._goal - here) / 0.5),
            "wall_ranges": self._walls.ranges(here),
        }


MAZE = Maze()
