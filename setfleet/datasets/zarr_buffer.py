"""Diffusion Policy's replay buffer: zarr 2 arrays with the episodes end to end, in a folder or a zip."""

import itertools
import json
import math
import struct
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.storage import DirectoryStore, KVStore, ZipStore

from setfleet.core.errors import FormatError
from setfleet.datasets.episodes import flagged_episode
from setfleet.datasets.observations import NUMERIC_KINDS, Choice, as_rows, pictures, sort_observations
from setfleet.datasets.recording import RecordedEpisode, Recording

_ENDS = "meta/episode_ends"
# A file names its own codecs, and one of those that zarr offers is pickle.
_SAFE_CODECS = {"blosc", "zstd", "lz4", "zlib", "gzip", "bz2", "lzma", "shuffle", "crc32", "fletcher32"}
_SAFE_CODECS |= {"delta", "quantize", "fixedscaleoffset", "bitround", "packbits"}
_BLOSC_HEAD = struct.Struct("<12xI")  # ends with the length of the whole chunk


def read(path: Path, choice: Choice) -> Recording:
    buffer = _Buffer(path)
    shapes = {name: buffer.step_shape(f"data/{name}") for name in buffer.data_names()}
    action = choice.action_name(shapes, "action", "actions")
    found = sort_observations({name: shapes[name] for name in shapes if name != action}, choice)
    buffer.require_chunks(_ENDS)
    bounds = [0, *buffer.array(_ENDS)[:].tolist()]
    if np.any(np.diff(bounds) < 0):
        raise FormatError(f"{_ENDS} does not rise")
    arrays = {name: buffer.array(f"data/{name}") for name in (action, *found.vectors, *found.images)}
    for name, array in arrays.items():
        if len(array) != bounds[-1]:
            raise FormatError(f"data/{name} has {len(array)} steps, but {_ENDS} ends at {bounds[-1]}")
        buffer.require_chunks(f"data/{name}")
    spans = [(start, stop) for start, stop in itertools.pairwise(bounds) if stop > start]
    if empty := len(bounds) - 1 - len(spans):
        found.problems.append(f"{empty} episodes without steps are left out")

    def episodes() -> Iterator[RecordedEpisode]:
        for start, stop in spans:
            vectors = {name: as_rows(arrays[name][start:stop]) for name in found.vectors}
            images = {name: partial(pictures, arrays[name], start, stop, name) for name in found.images}
            yield flagged_episode(vectors, images, as_rows(arrays[action][start:stop]))

    return Recording(
        path=path,
        format="zarr",
        episode_count=len(spans),
        read=episodes,
        vectors=found.vectors,
        images=found.images,
        action_size=math.prod(shapes[action] or ()),
        problems=tuple(found.problems),
    )


class _BloscChunks(KVStore):  # type: ignore[misc]
    """Blosc believes the length in a chunk's head, and would read past the end of one that is cut short."""

    def __getitem__(self, key: str) -> bytes:
        chunk: bytes = super().__getitem__(key)
        if len(chunk) < _BLOSC_HEAD.size or _BLOSC_HEAD.unpack_from(chunk)[0] > len(chunk):
            raise FormatError(f"chunk {key} is cut short")
        return chunk


class _Buffer:
    """Opened once, because opening a zip lists all its chunks. It closes with the last of its arrays."""

    def __init__(self, path: Path) -> None:
        self._store = DirectoryStore(path) if path.is_dir() else ZipStore(path, mode="r")
        self._root = _find_root(self._store)

    def data_names(self, group: str = "") -> Iterator[str]:
        for member in self._store.listdir(f"{self._root}data/{group}"):
            name = group + member
            key = f"{self._root}data/{name}"
            if f"{key}/.zarray" in self._store:
                yield name
            elif f"{key}/.zgroup" in self._store:
                yield from self.data_names(f"{name}/")
            elif key not in self._store and not member.startswith("."):
                raise FormatError(f"data/{name} has lost its .zarray file")

    def step_shape(self, name: str) -> tuple[int, ...] | None:
        header = self._header(name)
        return tuple(header["shape"][1:]) if _holds_numbers(header) else None

    def array(self, name: str) -> zarr.Array:
        header = self._header(name)
        codecs = [codec["id"] for codec in (header["compressor"], *(header["filters"] or ())) if codec]
        if refused := set(codecs) - _SAFE_CODECS:
            raise FormatError(f"{name} needs the codec {min(refused)!r}, which setfleet does not run")
        if not _holds_numbers(header):
            raise FormatError(f"{name} holds no numbers")
        chunks = _BloscChunks(self._store) if codecs[:1] == ["blosc"] else None
        return zarr.Array(self._store, self._root + name, read_only=True, chunk_store=chunks)

    def require_chunks(self, name: str) -> None:
        """zarr itself reads a missing chunk as zeros."""
        array = self.array(name)
        separator = self._header(name).get("dimension_separator") or "."
        for index in np.ndindex(array.cdata_shape) if array.size else ():
            chunk = f"{name}/{separator.join(map(str, index))}"
            if self._root + chunk not in self._store:
                raise FormatError(f"chunk {chunk} is missing")

    def _header(self, name: str) -> Any:
        try:
            return json.loads(self._store[f"{self._root}{name}/.zarray"])
        except KeyError:
            raise FormatError(f"it has no {name}, so it is not a Diffusion Policy replay buffer") from None


def _holds_numbers(header: Any) -> bool:
    return isinstance(header["dtype"], str) and np.dtype(header["dtype"]).kind in NUMERIC_KINDS


def _find_root(store: Any) -> str:
    """Empty or, in a zip, one enclosing folder with its slash."""
    for root in ("", *(f"{member}/" for member in store.listdir())):
        if f"{root}{_ENDS}/.zarray" in store:
            return root
    raise FormatError(f"it has no {_ENDS}, so it is not a Diffusion Policy replay buffer in zarr 2")
