"""Chooses how MuJoCo renders without a display."""

import os
from ctypes.util import find_library
from pathlib import Path

from setfleet.core.errors import InputError

INSTALL_RENDERER = "sudo apt-get install libosmesa6"
_LIBRARIES = {"osmesa": "OSMesa", "egl": "EGL"}


def choose_backend() -> str:
    """`MUJOCO_GL` if it names one of the two; else EGL on an NVIDIA GPU, and OSMesa, the faster, on a CPU."""
    asked = os.environ.get("MUJOCO_GL", "")
    on_gpu = Path("/dev/nvidiactl").exists()
    candidates = [asked] if asked in _LIBRARIES else sorted(_LIBRARIES, reverse=not on_gpu)
    for backend in candidates:
        if find_library(_LIBRARIES[backend]):
            return backend
    missing = " or ".join(_LIBRARIES[backend] for backend in candidates)
    raise InputError(f"rendering needs the {missing} library; for OSMesa: {INSTALL_RENDERER}")
