"""The seams at which a robot or a teacher can be replaced."""

from typing import Protocol

from setfleet.core.arrays import Array, Observation
from setfleet.core.records import Correction, Outcome


class Robot(Protocol):
    """Call `reset`, then `step` or `hold` until `outcome` is no longer RUNNING."""

    observation: Observation  # the latest
    outcome: Outcome

    def reset(self, seed: int) -> None: ...

    def step(self, action: Array) -> Array:
        """Executes one tick and returns the action really sent, after the robot's limits."""

    def hold(self) -> Array:
        """Keeps pose and grip for one tick and returns the action that did so."""


class SimulatedRobot(Robot, Protocol):
    scores: dict[str, float]  # of the episode so far, beside success

    def reward(self) -> float:
        """How far the task has come. It only compares branches; nothing is learned from it."""

    def render(self) -> Array:
        """A picture (height, width, 3) for a person to watch."""

    def expert_action(self) -> Array:
        """What the task's scripted expert would do from the present state."""


class Teacher(Protocol):
    """Call `reset` at the start of an episode, then `correct` once a tick."""

    name: str
    tolerance: float  # normalised error that it let pass on the last tick; inf if it was not watching

    def reset(self, seed: int) -> None: ...

    def correct(self, observation: Observation, proposed: Array | None) -> Correction | None:
        """Never blocks. `None` leaves the robot to its policy."""
