"""A real robot's spec, from the TOML file that describes it."""

import re

from setfleet.core.errors import InputError
from setfleet.core.files import PathLike, read_toml
from setfleet.core.spec import TaskSpec
from setfleet.deploy.robot.tables import Table

MAX_RATE_HZ = 100
MAX_STEP_BYTES = 2**22  # of one observation, so that a few fit in a message
_KEYS = ("name", "rate_hz", "control", "frame", "action", "observations", "images")


def read_spec(path: PathLike) -> TaskSpec:
    file = Table(read_toml(path), str(path), _KEYS)
    if not re.fullmatch(r"\w[\w.-]{0,63}", name := file.text("name")):
        raise file.refuse("name", "up to 64 letters, digits, dots and dashes, with no spaces")
    if (control := file.text("control")) not in ("absolute", "velocity"):
        raise file.refuse("control", '"absolute" or "velocity"')
    if not 1 <= (rate := file.number("rate_hz")) <= MAX_RATE_HZ:
        raise file.refuse("rate_hz", f"from 1 to {MAX_RATE_HZ}")
    table = file.table("action", ("low", "high", "units"))
    action = table.box("low", "high", table.text("units", ""))
    observations, anchors = {}, {}
    for key in (listed := file.table("observations")).values:
        table = listed.table(key, ("low", "high", "units", "anchor"))
        box = observations[key] = table.box("low", "high", table.text("units", ""))
        if (anchor := table.values.get("anchor")) is not None:
            if control != "absolute" or type(anchor) is not int or not 0 <= anchor <= action.size - box.size:
                raise table.refuse("anchor", "the dimension of an absolute action at which this one starts")
            anchors[key] = anchor
    images = {}
    for key, size in (listed := file.table("images")).values.items():
        match size:
            case [int(height), int(width)] if 0 < min(size) <= max(size) <= 4096 and key not in observations:
                images[key] = height, width
            case _:
                raise listed.refuse(key, "[height, width], under a name that no observation has")
    if not observations or "" in {*observations, *images}:
        raise InputError(f"{path} needs at least one [observations.NAME], and a name for each")
    spec = TaskSpec(
        name, observations, action, control, file.text("frame", "unspecified"), rate, images, anchors
    )
    if spec.observation_dtype.itemsize > MAX_STEP_BYTES:
        raise InputError(f"{path}: one observation is over {MAX_STEP_BYTES} bytes; scale the images down")
    return spec
