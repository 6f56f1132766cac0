"""`setfleet check robot`: reads first, and then makes small moves that a person has confirmed."""

import time
from collections.abc import Callable, Iterator

import numpy as np

from setfleet.core.history import History
from setfleet.core.rotations import from_vector, to_vector
from setfleet.core.ticker import Ticker
from setfleet.deploy.robot.controller import Setup
from setfleet.deploy.robot.guard import Guard, Pose
from setfleet.deploy.robot.sensing import take_reading
from setfleet.deploy.robot.spacemouse import AXES, SpaceMouse

_READ_SECONDS, _MOVE_SECONDS, _INPUT_SECONDS = 0.5, 0.6, 15.0
_MOVE_SHARE = 0.4  # of the largest step or turn


class Preflight:
    """Each method yields the problems that it finds."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._guard = Guard(setup.spec, setup.limits)
        self._history = History(setup.spec, 1)
        self._ticker = Ticker(setup.spec.rate_hz or 0)

    def read(self) -> Iterator[str]:
        for _ in range(self._ticks(_READ_SECONDS)):
            self._ticker.wait()
            started = time.monotonic()
            if problem := self._sense():
                yield problem
                return
            if time.monotonic() - started > self._ticker.period / 2:
                yield "observe takes over half a tick; it should return the newest readings without waiting"
                return
        if stray := self._guard.stray_hand(self._measured(), steps=0):
            yield stray

    def move(self, confirm: Callable[[str], bool]) -> Iterator[str]:
        """Along and about each axis, and back. It ends at the first move that goes wrong."""
        for number, hand in enumerate(self._guard.hands):
            limits, size = hand.limits, hand.limits.workspace.size
            for axis in range(size + 3 * bool(limits.rotation)):
                start = self._measured()
                wanted = np.zeros(size + 3)
                inwards = (
                    1 if axis >= size or start[number].position[axis] < limits.workspace.centre[axis] else -1
                )
                wanted[axis] = inwards * _MOVE_SHARE * (limits.max_step if axis < size else limits.max_turn)
                what = (
                    f"{limits.position}[{axis}]"
                    if axis < size
                    else f"{limits.rotation} about {AXES[axis - size]}"
                )
                grip = "" if limits.gripper is None else f", with the gripper at {limits.gripper:g}"
                if not confirm(f"move {what} by {wanted[axis]:+.3g} and back{grip}?"):
                    yield f"{what} was not tried"
                    continue
                if problem := self._sense() or self._guard.stray_hand(self._measured(), steps=0):
                    yield problem  # the answer may have taken long
                    return
                start = self._measured()
                pose = start[number]
                goal = Pose(
                    pose.position + wanted[:size], from_vector(wanted[size:]) @ pose.rotation, pose.gripper
                )
                if problem := self._go([*start[:number], goal, *start[number + 1 :]]):
                    yield problem
                    return
                reached = self._measured()[number]
                moved = np.array(
                    [*reached.position - pose.position, *to_vector(reached.rotation @ pose.rotation.T)]
                )
                part = slice(0, size) if axis < size else slice(size, None)
                if np.linalg.norm((moved - wanted)[part]) > 0.6 * abs(wanted[axis]):
                    seen = moved[part].round(4).tolist()
                    yield f"{what} was to move by {wanted[axis]:+.3g}, but the hand moved by {seen}"
                    return
                if problem := self._go(start):
                    yield problem
                    return

    def _go(self, targets: list[Pose]) -> str | None:
        try:
            for _ in range(self._ticks(_MOVE_SECONDS)):
                measured = self._measured()
                action = self._guard.limit(
                    self._guard.encode(targets, measured), measured, self._ticker.period
                )
                assert action is not None
                if np.shape(self._setup.driver.command(action)) != action.shape:
                    return "the driver's command must return the action that it sent"
                self._ticker.wait()
                if problem := self._sense() or self._guard.stray_hand(self._measured(), steps=1):
                    return problem
            return None
        finally:
            self._setup.driver.hold()
            self._guard.hold(self._measured())

    def _sense(self) -> str | None:
        return take_reading(self._setup.driver.observe(), self._history, self._setup.limits)

    def _measured(self) -> list[Pose]:
        return self._guard.measure(self._history.rows[-1])

    def _ticks(self, seconds: float) -> int:
        return max(2, round(seconds / self._ticker.period))


def try_inputs(device: SpaceMouse, seconds: float = _INPUT_SECONDS) -> Iterator[str]:
    """A device that gives only zeros looks connected, so each axis must be seen to move."""
    unseen = {*AXES, "left button"}
    deadline = time.monotonic() + seconds
    while unseen and time.monotonic() < deadline:
        if device.latest:
            given, _ = device.latest
            unseen -= {axis for axis, value in zip(AXES, given.twist, strict=True) if value}
            unseen -= {"left button"} if given.engaged else set()
        time.sleep(0.005)
    if unseen:
        yield f"the SpaceMouse gave nothing on: {', '.join(sorted(unseen))}"
