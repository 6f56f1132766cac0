"""Tells the format of a file or folder from its content."""

from importlib import import_module
from pathlib import Path
from typing import Literal

from setfleet.core.errors import FormatError, InputError
from setfleet.core.frames import MARKER
from setfleet.datasets.checking import checked, reading
from setfleet.datasets.observations import Choice
from setfleet.datasets.recording import Recording

Kind = Literal["log", "robomimic", "sdp", "zarr_buffer", "lerobot"]  # after the first, the reader's module
_FOLDER_SIGNS: dict[str, Kind] = {
    "episodes.log": "log",
    "meta/info.json": "lerobot",
    "meta/episode_ends": "zarr_buffer",
    ".zgroup": "zarr_buffer",
    "zarr.json": "zarr_buffer",
}
_SUPPORTED = "robomimic or SDP HDF5, Diffusion Policy zarr, LeRobot, or a setfleet run"


def recognise(path: Path) -> tuple[Path, Kind]:
    """Where the dataset is, and its kind. A folder with just one dataset in it stands for that one."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    with reading(path):
        if kind := _kind(path):
            return path, kind
        if not path.is_dir():
            raise FormatError(_why_not(path))
        inside = {entry: kind for entry in sorted(path.iterdir()) if (kind := _kind(entry))}
    if len(inside) > 1:
        raise InputError(f"{path} holds several datasets; name one: {', '.join(p.name for p in inside)}")
    if not inside:
        raise FormatError(f"{path} holds no dataset; setfleet reads {_SUPPORTED}")
    return inside.popitem()


def read_dataset(path: Path, kind: Kind, choice: Choice) -> Recording:
    """Any kind but a log. Only the libraries of that format are imported."""
    reader = import_module(f"setfleet.datasets.{kind}")
    with reading(path):
        recording = reader.read(path, choice)
    return checked(recording)


def _kind(path: Path) -> Kind | None:
    if path.is_dir():
        return next((kind for sign, kind in _FOLDER_SIGNS.items() if (path / sign).exists()), None)
    head = _head(path)
    if head.startswith(b"PK"):
        return "zarr_buffer"
    if head.startswith(MARKER):
        return "log"
    import h5py

    if not head or not h5py.is_hdf5(path):
        return None
    with h5py.File(path, "r") as file:
        return "robomimic" if "data" in list(file) else "sdp"


def _head(path: Path) -> bytes:
    if not path.is_file():  # a pipe would block
        return b""
    with path.open("rb") as file:
        return file.read(64)


def _why_not(path: Path) -> str:
    head = _head(path)
    if head.startswith(b"version https://git-lfs"):
        return "it is only a Git LFS pointer; fetch the data with `git lfs pull`"
    return f"its format is unknown; setfleet reads {_SUPPORTED}" if head else "the file is empty"
