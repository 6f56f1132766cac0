"""Imports simulators on a machine with no display and no OpenGL library."""

import importlib
import os
import sys
import types
from typing import Any

_WINDOW_MODULES = ("cv2", "mujoco.viewer")  # simulators import them for their viewers; both load libGL


class _Postponed(types.ModuleType):
    """Stands in for a module until something is asked of it."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or sys.modules.get(self.__name__) is self:
            raise AttributeError(name)
        return getattr(importlib.import_module(self.__name__), name)


def import_headless(*names: str) -> Any:
    """Imports modules in order and returns the last. The process is otherwise left as it was."""
    postponed = [name for name in _WINDOW_MODULES if name not in sys.modules]
    backend = os.environ.get("MUJOCO_GL")
    os.environ["MUJOCO_GL"] = "disable"  # cameras open their own context, when they are needed
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    sys.modules.update({name: _Postponed(name) for name in postponed})
    try:
        return [importlib.import_module(name) for name in names][-1]
    finally:
        for name in postponed:
            del sys.modules[name]
        del os.environ["MUJOCO_GL"]
        if backend:
            os.environ["MUJOCO_GL"] = backend
