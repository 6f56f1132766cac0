"""The class that a lab writes for its arm."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from numpy.typing import ArrayLike

from setfleet.core.arrays import Array


@dataclass(frozen=True)
class Reading:
    values: Mapping[str, ArrayLike]  # by observation key
    times: Mapping[str, float]  # when each was captured, by `time.monotonic()` on this computer
    success: bool | None = None  # True or False ends the episode; an operator's label does too


class Driver(Protocol):
    """`connect`, then `reset` before each episode, and on each tick `observe` and `command` or `hold`.

    Optional members: `view()` gives a picture for the operator, `projection` maps a position to it,
    and `spec` and `limits` name files in place of the flags.
    """

    def connect(self) -> None:
        """Causes no motion."""

    def observe(self) -> Reading:
        """The newest readings, without waiting for more."""

    def command(self, action: Array) -> ArrayLike:
        """Starts a motion, and returns the action really sent."""

    def hold(self) -> None:
        """Stays at the measured pose and keeps the grip.

        It can be called from another thread at any time, and must then cut a `reset` short.
        """

    def reset(self) -> None:
        """Goes to the start of an episode. It may take long, or wait for a person."""

    def close(self) -> None: ...
