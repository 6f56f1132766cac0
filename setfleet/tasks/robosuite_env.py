"""Builds robosuite environments that need no display and no OpenGL library."""

import importlib
import logging
import os
import sys
import types
from functools import cache
from typing import Any
from xml.etree import ElementTree

_WINDOW_MODULES = ("cv2", "mujoco.viewer")  # robosuite imports them for its viewers; both load libGL


@cache
def _import_robosuite() -> Any:
    """Imports robosuite without its viewers, and leaves the process as it was."""
    stand_ins = [name for name in _WINDOW_MODULES if name not in sys.modules]
    backend = os.environ.get("MUJOCO_GL")
    os.environ["MUJOCO_GL"] = backend or "disable"
    logging.getLogger("robosuite_logs").addFilter(lambda record: record.levelno >= logging.ERROR)
    sys.modules.update({name: types.ModuleType(name) for name in stand_ins})
    try:
        importlib.import_module("mujoco")  # first, because robosuite overwrites MUJOCO_GL
        return importlib.import_module("robosuite")
    finally:
        for name in stand_ins:
            del sys.modules[name]
        del os.environ["MUJOCO_GL"]
        if backend:
            os.environ["MUJOCO_GL"] = backend


def stock_env(name: str) -> Any:
    """robosuite's own environment, with a Panda under absolute world-frame control."""
    return _construct(_import_robosuite().environments.REGISTERED_ENVS[name])


@cache
def lean_env(name: str, parked: tuple[str, ...]) -> Any:
    """The same physics without looks or sensors; one for all the robots of a process.

    `parked` names the bodies that the task leaves ten metres from the table.
    """
    base = _import_robosuite().environments.REGISTERED_ENVS[name]
    overrides = {
        "edit_model_xml": lambda self, xml: _strip_model(base.edit_model_xml(self, xml), parked),
        "_setup_observables": lambda self: {},
    }
    return _construct(type(base)(f"Lean{name}", (base,), overrides))


def _construct(env_class: Any) -> Any:
    controller = _import_robosuite().load_composite_controller_config(robot="Panda")
    controller["body_parts"]["right"].update(input_type="absolute", input_ref_frame="world")
    return env_class(
        robots="Panda",
        controller_configs=controller,
        has_offscreen_renderer=False,
        use_camera_obs=False,
        hard_reset=False,
        ignore_done=True,
        seed=0,  # decides what robosuite draws once per model, such as the size of the cube
    )


def _strip_model(xml: str, parked: tuple[str, ...]) -> str:
    """Drops textures and visual meshes, which are nine tenths of a model's loading time and memory."""
    model = ElementTree.fromstring(xml)
    for body in model.iter("body"):
        if body.get("name") in parked:
            for geom in body.iter("geom"):
                geom.attrib.update(contype="0", conaffinity="0")
    for geom in model.iter("geom"):
        # Only group 0 has mass. The geom itself stays, because robosuite looks it up by name.
        visual = geom.get("group") == "1" and geom.get("contype") == geom.get("conaffinity") == "0"
        if visual and "mesh" in geom.attrib:
            del geom.attrib["mesh"]
            geom.attrib.update(type="sphere", size="0.001")
    meshes_in_use = {geom.get("mesh") for geom in model.iter("geom")}
    for assets in model.iter("asset"):
        for asset in list(assets):
            asset.attrib.pop("texture", None)
            if asset.tag == "texture" or (asset.tag == "mesh" and asset.get("name") not in meshes_in_use):
                assets.remove(asset)
    return ElementTree.tostring(model, encoding="unicode")
