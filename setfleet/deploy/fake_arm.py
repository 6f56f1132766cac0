"""A built-in task behind the driver's interface, for rehearsing a shift."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count
from threading import Lock
from typing import TypeVar

from setfleet.core.arrays import Array
from setfleet.core.errors import InputError
from setfleet.core.records import Outcome
from setfleet.core.seeds import Stream, derive_seed
from setfleet.deploy.robot.driver import Reading
from setfleet.deploy.robot.limits import HandLimits, Limits
from setfleet.tasks.arms.control import TURN
from setfleet.tasks.arms.manipulation import Manipulation
from setfleet.tasks.arms.scene import OPEN, REACH
from setfleet.tasks.catalogue import BUILT_IN
from setfleet.tasks.maze.task import FLOOR, POINT_REACH
from setfleet.tasks.opengl import choose_backend
from setfleet.tasks.options import TaskOptions
from setfleet.tasks.pusht.task import ARENA, PUSHER_REACH

T = TypeVar("T")
_PLANAR = {"pusht": ("pusher_position", ARENA, PUSHER_REACH), "maze": ("position", FLOOR, POINT_REACH)}
_SETTLING_TICKS = 3  # of a hold, after which time stands still, so that waiting does not use up the episode
_SIMULATION = ThreadPoolExecutor(1)  # OpenGL belongs to one thread, and a driver is called from three


def _can_render() -> bool:
    try:
        return bool(choose_backend())
    except InputError:
        return False


class FakeArm:
    def __init__(self, task: str, options: TaskOptions, seed: int) -> None:
        simulator = BUILT_IN[task]
        self.spec = simulator.make_spec(options)
        rate = self.spec.rate_hz or 0
        if isinstance(simulator, Manipulation):
            hand = HandLimits("", simulator.workspace, REACH, 2 * REACH * rate, None, TURN, OPEN, REACH, TURN)
            keys = [(f"{prefix}hand_position", f"{prefix}hand_rotation") for prefix in simulator.prefixes]
            self.limits = Limits(tuple(replace(hand, position=a, rotation=b) for a, b in keys))
        else:
            position, floor, reach = _PLANAR[task]
            hand = HandLimits(position, floor, reach, 2 * reach * rate)
            self.limits = Limits((replace(hand, offset_scale=reach),))
        self._visible = not isinstance(simulator, Manipulation) or _can_render()
        self._make_robot = lambda: simulator.make_robot(replace(options, filmed=self._visible))
        self._seeds = (derive_seed(Stream.TRAINING, seed, episode) for episode in count())
        self._held = 0
        self._uses_opengl = isinstance(simulator, Manipulation)
        self._lock = Lock()

    def connect(self) -> None:
        self._robot = self._run(self._make_robot)
        self.reset()
        self._run(self._robot.hold)  # the first step is slow
        self.projection = self._robot.projection() if self._visible else None  # type: ignore[attr-defined]
        self.view()

    def observe(self) -> Reading:
        values, outcome = self._run(lambda: (self._robot.observation, self._robot.outcome))
        success = None if outcome is Outcome.RUNNING else outcome is Outcome.SUCCESS
        return Reading(values, dict.fromkeys(values, time.monotonic()), success)

    def command(self, action: Array) -> Array:
        self._held = 0
        return self._run(lambda: self._robot.step(action))

    def hold(self) -> None:
        self._held += 1
        if self._held <= _SETTLING_TICKS:
            self._run(self._robot.hold)

    def reset(self) -> None:
        self._held = _SETTLING_TICKS
        self._run(lambda: self._robot.reset(next(self._seeds)))

    def view(self) -> Array | None:
        return self._run(self._robot.glance) if self._visible else None  # type: ignore[attr-defined]

    def expert_action(self) -> Array:
        return self._run(self._robot.expert_action)

    def close(self) -> None:
        pass

    def _run(self, act: Callable[[], T]) -> T:
        with self._lock:
            return _SIMULATION.submit(act).result() if self._uses_opengl else act()
