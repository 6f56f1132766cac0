"""Builds robosuite environments that need no display and no OpenGL library."""

import logging
from functools import cache
from typing import Any
from xml.etree import ElementTree

from setfleet.tasks.headless import import_headless


@cache
def _robosuite() -> Any:
    logging.getLogger("robosuite_logs").addFilter(lambda record: record.levelno >= logging.ERROR)
    return import_headless("mujoco", "robosuite")  # MuJoCo first, because robosuite overwrites MUJOCO_GL


def stock_env(name: str, arms: int) -> Any:
    """robosuite's own environment, with Pandas under absolute world-frame control."""
    return _construct(_robosuite().environments.REGISTERED_ENVS[name], arms)


@cache
def lean_env(name: str, arms: int, parked: tuple[str, ...], looks: bool) -> Any:
    """The same physics without sensors; one for all the robots of a process.

    `parked` names the bodies that the task leaves ten metres from the table. Without `looks`, it cannot
    be rendered.
    """
    base = _robosuite().environments.REGISTERED_ENVS[name]

    def edit_model_xml(env: Any, xml: str) -> str:
        model = ElementTree.fromstring(base.edit_model_xml(env, xml))
        for body in model.iter("body"):
            if body.get("name") in parked:
                for geom in body.iter("geom"):
                    geom.attrib.update(contype="0", conaffinity="0")
        ElementTree.SubElement(ElementTree.SubElement(model, "option"), "flag", sensor="disable")
        if not looks:
            _strip_looks(model)
        return ElementTree.tostring(model, encoding="unicode")

    overrides = {"edit_model_xml": edit_model_xml, "_setup_observables": lambda env: {}}
    return _construct(type(base)(f"Lean{name}", (base,), overrides), arms)


def _construct(env_class: Any, arms: int) -> Any:
    controller = _robosuite().load_composite_controller_config(robot="Panda")
    controller["body_parts"]["right"].update(input_type="absolute", input_ref_frame="world")
    return env_class(
        robots=["Panda"] * arms,
        controller_configs=controller,
        has_offscreen_renderer=False,
        use_camera_obs=False,
        hard_reset=False,
        ignore_done=True,
        reward_shaping=True,
        seed=0,  # decides what robosuite draws once per model, such as the size of the cube
    )


def _strip_looks(model: ElementTree.Element) -> None:
    """Drops textures and visual meshes, which are most of a model's loading time and memory."""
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
