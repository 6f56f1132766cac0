"""A 3Dconnexion SpaceMouse. Its left button is held to take over, and its right one works the gripper."""

import logging
import threading
import time
from typing import Any

from setfleet.core.errors import InputError, describe
from setfleet.deploy.robot.steering import Input

AXES = ("x", "y", "z", "roll", "pitch", "yaw")
_DEAD_ZONE = 0.08
_POLL_SECONDS = 0.004


def _open_device() -> Any:
    try:
        import pyspacemouse

        return pyspacemouse.open(axis_convention=pyspacemouse.AxisConvention.HID_Z_UP)
    except Exception as error:
        fix = "it needs `pip install pyspacemouse` and the hidapi library"
        raise InputError(f"cannot open a SpaceMouse ({fix}): {describe(error)}") from error


class SpaceMouse:
    """`latest` is the input and when the device last answered. Unplugged, that time stands still."""

    def __init__(self, device: Any = None) -> None:
        self.latest: tuple[Input, float] | None = None
        self._device = device or _open_device()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._poll, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        self._device.close()

    def _poll(self) -> None:
        toggles, was_pressed = 0, False
        while not self._closed.wait(_POLL_SECONDS):
            try:
                state = self._device.read()
                before = None
                while state.t != before:  # each read takes one report, and the newest counts
                    before = state.t
                    state = self._device.read()
            except Exception as error:
                logging.getLogger("setfleet").warning(f"lost the SpaceMouse: {describe(error)}")
                return
            engaged, pressed = bool(state.buttons[0]), bool(state.buttons[-1])
            toggles = toggles + (engaged and pressed and not was_pressed)
            was_pressed = pressed
            twist = tuple(
                0.0 if abs(state[axis]) < _DEAD_ZONE else min(1.0, max(-1.0, state[axis])) for axis in AXES
            )
            self.latest = Input(engaged, twist=twist, grips=toggles), time.monotonic()
