"""The file format of bundles and checkpoints: safetensors, plus a versioned and checksummed description."""

import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from setfleet.core.arrays import Array
from setfleet.core.errors import FormatError, NewerFormatError

FORMAT_VERSION = 2


def checksum(arrays: dict[str, Array], start: int = 0) -> int:
    """CRC-32 over each array's name, type, shape and bytes, in order of name."""
    for name, array in sorted(arrays.items()):
        start = zlib.crc32(f"{name} {array.dtype.str} {list(array.shape)}".encode(), start)
        start = zlib.crc32(np.ascontiguousarray(array).data, start)
    return start


def encode(kind: str, description: dict[str, Any], arrays: dict[str, Array]) -> bytes:
    text = json.dumps({"kind": kind, "format_version": FORMAT_VERSION, **description})
    metadata = {"setfleet": text, "crc32": str(checksum(arrays, zlib.crc32(text.encode())))}
    # safetensors writes an array's memory as it lies, whatever its strides.
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    return safetensors.numpy.save(contiguous, metadata)


def read(path: Path, kind: str) -> tuple[dict[str, Any], dict[str, Array]]:
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    except (OSError, TypeError, safetensors.SafetensorError) as error:
        raise FormatError(f"cannot read {path}: {error}") from error
    text = metadata.get("setfleet", "")
    if metadata.get("crc32") != str(checksum(arrays, zlib.crc32(text.encode()))):
        raise FormatError(f"{path} is damaged, or was not written by setfleet: its checksum does not match")
    description = json.loads(text)
    if description["format_version"] > FORMAT_VERSION:
        raise NewerFormatError(path, description["format_version"])
    if description["kind"] != kind:
        raise FormatError(f"{path} is a {description['kind']}, not a {kind}")
    return description, arrays


def peek(path: Path) -> dict[str, Any]:
    """The description alone, which is quick and unchecked."""
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            description: dict[str, Any] = json.loads((file.metadata() or {})["setfleet"])
    except (OSError, KeyError, ValueError, safetensors.SafetensorError) as error:
        raise FormatError(f"cannot read {path}: {error}") from error
    return description


def kind_of(path: Path) -> str | None:
    """None unless setfleet wrote it."""
    try:
        return str(peek(path)["kind"])
    except FormatError:
        return None
