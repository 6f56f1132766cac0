"""What a robot senses and accepts. The spec is fixed for a run and travels with its log and weights."""

from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from setfleet.core.arrays import Array
from setfleet.core.errors import FormatError

RECORDED = "recorded"  # as a task's name: there is only data
MIN_RANGE = 1e-6  # a constant dimension normalises to zero instead of dividing by zero


@dataclass(frozen=True)
class Box:
    """A vector whose bounds map to [-1, 1].

    The bounds never change during a run: a desired set is a ball in normalised coordinates, so new
    bounds would reshape every stored set.
    """

    low: tuple[float, ...]
    high: tuple[float, ...]
    units: str = ""

    @classmethod
    def of(cls, low: ArrayLike, high: ArrayLike, units: str = "") -> Self:
        return cls(tuple(map(float, np.ravel(low))), tuple(map(float, np.ravel(high))), units)

    @property
    def size(self) -> int:
        return len(self.low)

    @cached_property
    def centre(self) -> Array:
        return np.asarray(np.add(self.low, self.high) / 2, np.float32)

    @cached_property
    def half_range(self) -> Array:
        return np.asarray(np.maximum(np.subtract(self.high, self.low), MIN_RANGE) / 2, np.float32)

    def normalise(self, values: Array) -> Array:
        return np.asarray((values - self.centre) / self.half_range, np.float32)

    def denormalise(self, values: Array) -> Array:
        return np.asarray(values * self.half_range + self.centre, np.float32)

    def clip(self, values: Array) -> Array:
        low, high = self._bounds
        return np.asarray(np.minimum(np.maximum(values, low), high), np.float32)

    @cached_property
    def _bounds(self) -> tuple[Array, Array]:
        return np.array(self.low), np.array(self.high)


@dataclass(frozen=True)
class TaskSpec:
    name: str
    observations: dict[str, Box]
    action: Box
    control: str = "unspecified"  # "absolute" targets or "velocity"
    frame: str = "unspecified"
    rate_hz: float | None = None
    images: dict[str, tuple[int, int]] = field(default_factory=dict)  # (height, width) of each RGB camera
    # Observations in the action's own units, such as the hand's position, each with the action dimension
    # at which it starts. The policy can predict those dimensions as offsets from them.
    anchors: dict[str, int] = field(default_factory=dict)
    parts: dict[str, tuple[int, int]] = field(default_factory=dict)  # named (start, stop) of the action
    # For planar actions: an observed (cosine, sine) of a frame in which the task looks the same however
    # that frame is turned. The policy can predict in it.
    heading: str | None = None

    @cached_property
    def observation_dtype(self) -> np.dtype[Any]:
        vectors = [(key, "<f4", (box.size,)) for key, box in self.observations.items()]
        return np.dtype([*vectors, *((key, "u1", (*size, 3)) for key, size in self.images.items())])

    @cached_property
    def state(self) -> Box:
        """The bounds of all vector observations, end to end."""
        boxes = self.observations.values()
        return Box(sum((box.low for box in boxes), ()), sum((box.high for box in boxes), ()))

    def to_dict(self) -> dict[str, Any]:
        # Lists, because the order of the keys is part of the layout of a stored step.
        observations = [{"key": key, **asdict(box)} for key, box in self.observations.items()]
        images = [{"key": key, "size": size} for key, size in self.images.items()]
        return {**asdict(self), "observations": observations, "images": images}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        def box(entry: dict[str, Any]) -> Box:
            return Box.of(entry["low"], entry["high"], entry["units"])

        decoded: dict[str, Any] = {
            "observations": {entry["key"]: box(entry) for entry in stored["observations"]},
            "images": {entry["key"]: tuple(entry["size"]) for entry in stored["images"]},
            "action": box(stored["action"]),
            "parts": {name: tuple(span) for name, span in stored["parts"].items()},
        }
        return cls(**stored | decoded)

    def require_same(self, other: "TaskSpec", source: str) -> None:
        """Refuses data from `source` unless it means the same here. The task's name may differ."""
        if self == other and self.observation_dtype == other.observation_dtype:
            return
        ours = self.to_dict()
        theirs = other.to_dict()
        differing = [f.name for f in fields(self) if f.name != "name" and ours[f.name] != theirs[f.name]]
        if differing:
            raise FormatError(
                f"{source} was made for task {other.name!r}, "
                f"which differs from {self.name!r} in: {', '.join(differing)}"
            )
