"""Sorts a file's arrays into vectors and cameras, and picks those that the user asked for."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from setfleet.core.arrays import Array
from setfleet.core.errors import FormatError, InputError, unknown_name

Shape = tuple[int, ...]
NUMERIC_KINDS = "biuf"
_LARGEST_TABLE = 4096  # values in a step with two axes; a larger one is a depth map or a point cloud
_BLOCK_BYTES = 2**23


@dataclass(frozen=True)
class Choice:
    """What to read. None is every observation, and the format's usual actions."""

    keys: Sequence[str] | None = None
    actions: str | None = None

    def action_name(self, available: Collection[str], *usual: str) -> str:
        name = self.actions or next((name for name in usual if name in available), usual[0])
        if name not in available:
            raise InputError(f"there is no action array {name!r}; --actions takes {', '.join(available)}")
        return name

    def observation_names(self, available: Collection[str]) -> list[str]:
        for key in self.keys or ():
            if key not in available:
                raise InputError(unknown_name("observation", key, available))
        return list(available if self.keys is None else dict.fromkeys(self.keys))


@dataclass
class Observations:
    vectors: dict[str, int] = field(default_factory=dict)
    images: dict[str, tuple[int, int]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def sort_observations(shapes: Mapping[str, Shape | None], choice: Choice) -> Observations:
    """By the shape of one step, which is None for an array that holds no numbers."""
    found = Observations()
    for key in choice.observation_names(shapes):
        shape = shapes[key]
        if shape is not None and (size := _picture_size(shape)):
            found.images[key] = size
        elif shape is not None and _is_vector(shape):
            found.vectors[key] = math.prod(shape)
        elif choice.keys is None:
            found.problems.append(f"{key} is left out: it is neither a vector nor an RGB picture")
        else:
            raise InputError(f"{key} is neither a vector nor an RGB picture, so it cannot be read")
    return found


def as_rows(values: Array) -> Array:
    """(T, ...) as (T, size)."""
    return values.reshape(len(values), math.prod(values.shape[1:]))


def pictures(array: Any, start: int, stop: int, name: str) -> Iterator[Array]:
    """Steps of an array on disk, a few at a time, each as uint8 (height, width, 3).

    Channels may come first. Of a stack of frames in one step, the last is the current one.
    """
    wanted = max(1, _BLOCK_BYTES // (math.prod(array.shape[1:]) * array.dtype.itemsize))
    chunk = array.chunks[0] if array.chunks else 1
    block_steps = max(1, wanted // chunk) * chunk  # whole chunks, so that none is unpacked twice
    for first in range(start - start % block_steps, stop, block_steps):
        block = array[max(first, start) : min(first + block_steps, stop)]
        for picture in block[:, -1] if block.ndim == 5 else block:
            yield _as_bytes(picture if picture.shape[-1] == 3 else np.moveaxis(picture, 0, -1), name)


def _as_bytes(picture: Array, name: str) -> Array:
    if picture.dtype == np.uint8:
        return picture
    with np.errstate(invalid="ignore"):
        pixels = picture.astype(np.uint8)
    if not np.array_equal(pixels, picture):
        raise FormatError(f"the scale of {name} cannot be told: its pixels are not whole numbers up to 255")
    return pixels


def _picture_size(shape: Shape) -> tuple[int, int] | None:
    match shape:
        case (height, width, 3) | (3, height, width) if height and width:
            return height, width
    return None


def _is_vector(shape: Shape) -> bool:
    size = math.prod(shape)
    return size > 0 and (len(shape) < 2 or (len(shape) == 2 and size <= _LARGEST_TABLE))
