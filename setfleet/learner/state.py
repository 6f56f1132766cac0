"""What a learner reports and what it needs in order to carry on. Handling these needs no torch."""

from dataclasses import dataclass

from setfleet.core.arrays import Array
from setfleet.core.batches import Position
from setfleet.policy.bundle import Bundle


@dataclass(frozen=True)
class LearnerState:
    bundle: Bundle  # the averaged weights, which are what robots run
    training: dict[str, Array]  # the live weights and the optimiser's moments
    position: Position


@dataclass(frozen=True)
class LearnerReport:
    position: Position
    bundle: Bundle | None  # None if no update changed the weights, or an export was not yet due
    first_uses: list[tuple[int, float]]  # see `Batch`
    loss: float | None
    inside_share: float | None
    set_radius: float | None  # the mean in the last batch
    skipped: int  # updates with a non-finite loss or gradient
    idle_seconds: float  # before this call
    update_seconds: float
    export_seconds: float
