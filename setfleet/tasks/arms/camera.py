"""Renders a robosuite scene with no display."""

import importlib
import os
from functools import cache, lru_cache
from typing import Any

import numpy as np

from setfleet.core.arrays import Array
from setfleet.tasks.opengl import choose_backend

_MAX_SIZE = 512  # pixels
_SCENERY, _COARSE_ROBOT, _FINE_ROBOT = 1, 3, 4  # geom groups; robosuite keeps what is visible in 1


@cache
def _open_context() -> Any:
    """One for the life of the process: freeing a context can blank the pictures of another."""
    os.environ.setdefault("MESA_SHADER_CACHE_DISABLE", "true")  # it would be in the home folder
    os.environ.setdefault("LP_NUM_THREADS", "0")  # Mesa's software renderer would take every core
    context = importlib.import_module(f"mujoco.{choose_backend()}").GLContext(_MAX_SIZE, _MAX_SIZE)
    context.free = lambda: None  # its destructor would run as Python shuts down, and fail
    return context


class Cameras:
    """Draws without shadows, reflections or multisampling.

    Observations also show the robot by its collision meshes, which have a tenth of the faces.
    """

    def __init__(self, model: Any) -> None:
        import mujoco

        self._mujoco, self._model = mujoco, model
        for geom in map(model.geom, range(model.ngeom)):
            if model.body(geom.bodyid[0]).name.startswith(("robot", "gripper", "fixed_mount")):
                if geom.group[0] == 0:
                    geom.group = _COARSE_ROBOT
                    shade = 0.2 if "finger" in geom.name else 0.8
                    geom.rgba = shade, shade, shade, 1
                elif geom.group[0] == _SCENERY:
                    geom.group = _FINE_ROBOT
        model.vis.quality.offsamples = model.vis.quality.shadowsize = 0
        model.vis.global_.offwidth = model.vis.global_.offheight = _MAX_SIZE
        self._gl = _open_context()
        self._gl.make_current()  # in this thread
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self._scene = mujoco.MjvScene(model, maxgeom=1000)
        for effect in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
            self._scene.flags[effect] = 0
        self._camera = mujoco.MjvCamera()
        self._shown = mujoco.MjvOption()
        self._camera.type = mujoco.mjtCamera.mjCAMERA_FIXED
        self._shown.sitegroup[:] = self._shown.geomgroup[:] = 0
        self._shown.geomgroup[_SCENERY] = 1

    def picture(self, data: Any, camera: str, size: tuple[int, int], fine: bool = False) -> Array:
        """(height, width, 3), upright."""
        mujoco, (height, width) = self._mujoco, size
        self._camera.fixedcamid = self._model.camera(camera).id
        self._shown.geomgroup[[_COARSE_ROBOT, _FINE_ROBOT]] = not fine, fine
        everything = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(self._model, data, self._shown, None, self._camera, everything, self._scene)
        viewport = mujoco.MjrRect(0, 0, width, height)
        pixels = np.empty((height, width, 3), np.uint8)
        self._gl.make_current()
        mujoco.mjr_render(viewport, self._scene, self._context)
        mujoco.mjr_readPixels(pixels, None, viewport, self._context)
        return pixels[::-1]


@lru_cache(maxsize=4)
def cameras_of(model: Any) -> Cameras:
    return Cameras(model)
