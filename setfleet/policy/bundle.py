"""A policy's weights with everything needed to run them. Plain NumPy, so handling one needs no torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from setfleet.core.arrays import Array
from setfleet.core.errors import FormatError
from setfleet.core.risk import Calibration, Memory, Scale
from setfleet.core.spec import TaskSpec
from setfleet.policy import tensor_file
from setfleet.settings import PolicySettings

_MEMORY, _MEMORY_ARRAYS = "memory/", ("features", "steps_to_go", "of_failures")


@dataclass(frozen=True)
class Bundle:
    spec: TaskSpec
    settings: PolicySettings
    weights: dict[str, Array]
    checksum: int  # of the weights, as the learner exported them
    updates: int
    version: int = 0  # given on publication
    calibration: Calibration | None = None

    def verify(self, spec: TaskSpec) -> None:
        source = f"weight version {self.version}"
        spec.require_same(self.spec, source)
        if tensor_file.checksum(self.weights) != self.checksum:
            raise FormatError(f"{source} does not match its checksum")
        if not all(np.isfinite(array).all() for array in self.weights.values()):
            raise FormatError(f"{source} holds non-finite values")

    def describe(self) -> dict[str, Any]:
        return {
            "spec": self.spec.to_dict(),
            "policy": self.settings.model_dump(),
            "weights_crc32": self.checksum,
            "updates": self.updates,
            "version": self.version,
            "calibration": self.calibration
            and {k: v for k, v in vars(self.calibration).items() if k != "memory"},
        }

    def arrays(self) -> dict[str, Array]:
        memory = self.calibration and self.calibration.memory
        return self.weights | {_MEMORY + name: getattr(memory, name) for name in _MEMORY_ARRAYS if memory}

    @classmethod
    def from_description(cls, stored: dict[str, Any], arrays: dict[str, Array]) -> Self:
        spec = TaskSpec.from_dict(stored["spec"])
        settings = PolicySettings(**stored["policy"])
        weights = {k: v for k, v in arrays.items() if not k.startswith(_MEMORY)}
        calibration = None
        if described := stored.get("calibration"):
            memory = Memory(*(arrays[_MEMORY + name] for name in _MEMORY_ARRAYS))
            calibration = Calibration(**described | {"memory": memory, "scale": Scale(*described["scale"])})
        return cls(
            spec,
            settings,
            weights,
            stored["weights_crc32"],
            stored["updates"],
            stored["version"],
            calibration,
        )

    def encode(self) -> bytes:
        return tensor_file.encode("bundle", self.describe(), self.arrays())

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.from_description(*tensor_file.read(path, "bundle"))
