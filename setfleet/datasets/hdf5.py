"""What the two HDF5 formats share: a numbered group for each episode, with a row per step in each array."""

import math
import re
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from setfleet.core.arrays import Array
from setfleet.core.errors import FormatError
from setfleet.datasets.checking import require_steps
from setfleet.datasets.observations import NUMERIC_KINDS, Observations, as_rows, pictures
from setfleet.datasets.recording import Frames

STAMP = "setfleet"  # the root attribute that marks an export
COMPRESSED: dict[str, Any] = {"compression": "gzip", "compression_opts": 1}
_METADATA_CACHE_BYTES = 2**18


def open_file(path: Path, mode: str = "r") -> h5py.File:
    """With a small, fixed cache of metadata: the default one grows to hundreds of MB over many episodes."""
    file = h5py.File(path, mode)
    cache = file.id.get_mdc_config()
    cache.set_initial_size = True
    cache.initial_size = cache.min_size = cache.max_size = _METADATA_CACHE_BYTES
    file.id.set_mdc_config(cache)
    return file


def refuse_external_links(file: h5py.File) -> None:
    """A dataset from a stranger is not to make us read other files."""
    external = h5py.h5l.TYPE_EXTERNAL  # at the low level, since `visititems_links` looks each link up again
    if name := file.id.links.visit(lambda name, link: name if link.type == external else None, info=True):
        raise FormatError(f"{name.decode()} is a link to another file, which setfleet does not follow")


def episode_names(parent: h5py.Group, prefix: str, actions: str, problems: list[str]) -> list[str]:
    """Those that have steps, in the order of their numbers, which may have gaps."""
    numbered = {}
    for name in parent:
        if not (match := re.fullmatch(rf"{prefix}_(\d+)", name)):
            problems.append(f"{name} is left out: it is not named {prefix}_N")
        elif not len(dataset(parent[name], actions)):
            problems.append(f"{name} is left out: it has no steps")
        else:
            numbered[name] = int(match[1])
    if not numbered:
        raise FormatError(f"it holds no episodes: no group {prefix}_N in {parent.name} has steps")
    return sorted(numbered, key=numbered.__getitem__)


def arrays_in(group: h5py.Group | None) -> dict[str, h5py.Dataset]:
    """By path, at any depth."""
    arrays: dict[str, h5py.Dataset] = {}
    for name, member in group.items() if group else ():
        if isinstance(member, h5py.Group):
            arrays |= {f"{name}/{path}": array for path, array in arrays_in(member).items()}
        elif member is not None and member.shape:
            arrays[name] = member
    return arrays


def step_shape(array: h5py.Dataset) -> tuple[int, ...] | None:
    return array.shape[1:] if array.dtype.kind in NUMERIC_KINDS else None


def dataset(group: h5py.Group, name: str, steps: int | None = None) -> h5py.Dataset:
    """An array of numbers that are all in this file. HDF5 itself reads absent parts as zeros."""
    try:
        array = group[name]  # `get` would look it up twice
    except KeyError:
        array = None
    if flaw := _flaw(array):
        raise FormatError(f"{group.name}/{name} {flaw}")
    if steps is not None and len(array) != steps:
        require_steps(array.name, len(array), steps)
    return array


def _flaw(array: h5py.HLObject | None) -> str | None:
    if not isinstance(array, h5py.Dataset):
        return "is missing"
    if not array.shape or array.dtype.kind not in NUMERIC_KINDS:
        return "is not an array of numbers"
    if array.is_virtual or array.external:
        return "is stored in another file, which setfleet does not follow"
    return "has parts that were never written" if array.size and not _is_written(array) else None


def column(group: h5py.Group, name: str, steps: int | None = None) -> Array:
    """One value per step, (T,), whether it is stored so or as (T, 1)."""
    array = dataset(group, name, steps)
    return np.reshape(array[:], len(array))


def rows(group: h5py.Group, name: str, steps: int | None = None) -> Array:
    return as_rows(dataset(group, name, steps)[:])


def cameras(
    group: h5py.Group, found: Observations, names: Mapping[str, str], steps: int
) -> dict[str, Frames]:
    """Each opens the file for itself, so it can be read at any later time."""
    arrays = {key: dataset(group, names[key], steps) for key in found.images}
    return {key: partial(_frames, Path(group.file.filename), array.name) for key, array in arrays.items()}


def write_pictures(group: h5py.Group, name: str, frames: Iterator[Array], shape: tuple[int, ...]) -> None:
    """A chunk for each picture, since trainers read them at random."""
    array = group.create_dataset(name, shape, np.uint8, chunks=(1, *shape[1:]), **COMPRESSED)
    for step, picture in enumerate(frames):
        array[step] = picture


def _frames(path: Path, name: str) -> Iterator[Array]:
    with open_file(path) as file:
        yield from pictures(file[name], 0, len(file[name]), name)


def _is_written(array: h5py.Dataset) -> bool:
    if not array.chunks:
        return bool(array.id.get_storage_size())
    chunks = math.prod(math.ceil(size / chunk) for size, chunk in zip(array.shape, array.chunks, strict=True))
    return bool(array.id.get_num_chunks() >= chunks)
