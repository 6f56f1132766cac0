"""What a robomimic or raw robosuite file says about the simulator that it was recorded in."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

_OUTPUT_MAX = [0.05] * 3 + [0.5] * 3  # metres and radians
_NOT_ARMS = ("torso", "head", "base", "legs")  # which robosuite 1.5 configures even for a robot without them
_OPPOSED = ("default", "opposed", "single-arm-opposed")
ROBOSUITE, GYM = 1, 2  # robomimic's `type`


@dataclass(frozen=True)
class EnvSettings:
    name: str | None
    is_robosuite: bool
    is_raw: bool  # robosuite's own recording, which no converter has been through
    options: Mapping[str, Any]

    @classmethod
    def parse(cls, attributes: Mapping[str, Any]) -> Self:
        """From the attributes of /data."""
        if "env_args" not in attributes and "env" in attributes:
            name = attributes["env"]
            options = json.loads(attributes.get("env_info", "{}"))
            return cls(name.decode() if isinstance(name, bytes) else name, True, True, options)
        stated = json.loads(attributes.get("env_args", "{}"))
        is_robosuite = stated.get("type", stated.get("env_type", ROBOSUITE)) == ROBOSUITE
        return cls(stated.get("env_name"), is_robosuite, False, stated.get("env_kwargs") or {})

    @property
    def control(self) -> str | None:
        """None unless certain. Converters turn deltas into poses and leave the settings as they were."""
        modes = set(_control_modes(self.options.get("controller_configs"), nested=False))
        is_certain = modes == {"absolute"} or (self.is_raw and len(modes) == 1)
        return modes.pop() if is_certain else None

    @property
    def unlike_our_arms(self) -> str | None:
        """Ours are Pandas under robosuite's pose controller, at its default scale."""
        if others := set(np.ravel(self.options.get("robots", "Panda"))) - {"Panda"}:
            return f"its robot is a {others.pop()}, not a Panda"
        configs = self.options.get("controller_configs")
        has_two = str(self.name).startswith("TwoArm")
        if has_two and (layout := self.options.get("env_configuration", "default")) not in _OPPOSED:
            return f"its arms stand {layout}, not opposed"
        usual_frame = "base" if "body_parts" in json.dumps(configs) else "world"  # robosuite 1.5, or earlier
        for arm in _arm_controllers(configs):
            if has_two and arm.get("input_ref_frame", usual_frame) == "base":
                return "its actions are in the frames of two turned bases, not in the world's"
            if arm["type"] != "OSC_POSE":
                return f"its controller is {arm['type']}, not OSC_POSE"
            scale = arm.get("output_max", _OUTPUT_MAX)
            if np.ravel(scale).tolist() != _OUTPUT_MAX:
                return f"its controller's output_max is {scale}, not {_OUTPUT_MAX}"
        return None


def _arm_controllers(config: Any) -> Iterator[Mapping[str, Any]]:
    if isinstance(config, dict) and "type" in config and "body_parts" not in config:
        yield config
    elif isinstance(config, dict | list):
        parts = config.get("body_parts", config) if isinstance(config, dict) else dict(enumerate(config))
        for name, part in parts.items():
            if name not in _NOT_ARMS:
                yield from _arm_controllers(part)


def _control_modes(config: Any, nested: bool) -> Iterator[str | None]:
    """Of each arm. robosuite 1.4 has one flat config for each, and 1.5 nests them under `body_parts`."""
    if isinstance(config, list):
        for robot in config:
            yield from _control_modes(robot, nested)
    elif not isinstance(config, dict):
        return
    elif "input_type" in config:
        yield "absolute" if config["input_type"] == "absolute" else "velocity"
    elif "control_delta" in config:
        if config["control_delta"]:
            yield "velocity"
        else:  # some releases of 1.5 ignore this setting, and stay with deltas
            yield None if nested else "absolute"
    elif config.get("type") in ("JOINT_VELOCITY", "IK_POSE"):
        yield "velocity"
    else:
        for part in config.values():
            yield from _control_modes(part, nested=True)
