"""84x84 frames per second from the scene and wrist cameras, against robosuite's own renderer."""

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache

from benchmarks.timing import Result, more_is_better, rates, worst_of
from setfleet.tasks.arms.can import CAN
from setfleet.tasks.arms.lift import LIFT
from setfleet.tasks.arms.manipulation import IMAGE_SIZE
from setfleet.tasks.opengl import choose_backend

_TASKS = {task.name: task for task in (LIFT, CAN)}
_FRAMES = 5  # of each camera, per call


@cache
def _our_camera(name: str) -> Callable[[str], object]:
    from setfleet.tasks.arms.camera import cameras_of
    from setfleet.tasks.arms.physics import FastPhysics

    physics = FastPhysics(_TASKS[name].env_name, 1, _TASKS[name].parked_bodies, looks=True)
    physics.reset(0)
    return lambda camera: cameras_of(physics.model).picture(physics.data, camera, IMAGE_SIZE)


@cache
def _stock_camera(name: str) -> Callable[[str], object]:
    os.environ.update(MUJOCO_GL=choose_backend(), LP_NUM_THREADS="0", MESA_SHADER_CACHE_DISABLE="true")
    import robosuite

    env = robosuite.make(
        _TASKS[name].env_name, robots="Panda", has_offscreen_renderer=True, use_camera_obs=False
    )
    env.reset()
    return lambda camera: env.sim.render(*IMAGE_SIZE, camera_name=camera)


def _draw(name: str, stock: bool) -> int:
    picture = (_stock_camera if stock else _our_camera)(name)
    return len([picture(camera) for camera in [*_TASKS[name].cameras.values()] * _FRAMES])


def _compare(name: str, seconds: float) -> Result:
    """Each in a process of its own, since two OpenGL contexts disturb each other. One thread each."""
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as ours, ProcessPoolExecutor(1, spawn) as stock:
        figures = rates(
            lambda: ours.submit(_draw, name, False).result(),
            lambda: stock.submit(_draw, name, True).result(),
            seconds,
        )
    return more_is_better(*figures, "frames/s")


def measure(quick: bool) -> Result:
    return worst_of({name: _compare(name, 0 if quick else 2) for name in (["lift"] if quick else _TASKS)})
