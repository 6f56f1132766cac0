"""What replay hands to the learner."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from setfleet.core.arrays import Array, Rows
from setfleet.core.records import Cursor
from setfleet.core.spec import TaskSpec


def window_dtype(spec: TaskSpec, history: int, horizon: int, image_history: int) -> np.dtype[Any]:
    """An observation history with its desired set: one ball for each position of the chunk."""
    vectors = [(key, "<f4", (history, box.size)) for key, box in spec.observations.items()]
    pictures = [(key, "u1", (image_history, *size, 3)) for key, size in spec.images.items()]
    return np.dtype(
        [
            ("centre", "<f4", (horizon, spec.action.size)),  # normalised
            ("radius", "<f4", (horizon,)),  # 0: exactly the centre; inf: anything
            ("rejected", "<f2", (horizon, spec.action.size)),  # a-, normalised; the centre if there is none
            ("observation", [*vectors, *pictures]),  # oldest first, physical units; pictures end the record
        ]
    )


@dataclass(frozen=True)
class Position:
    """How far training has come. With the log, it decides every later batch."""

    updates: int = 0
    episode_updates: int = 0  # those of `updates` that episode ends paid for
    seen: dict[int, Cursor] = field(default_factory=dict)  # each robot's newest trained window
    forgiven: int = 0  # earned updates that were dropped, because robots in real time could not wait


class EndedEpisode(NamedTuple):
    """An episode at the steps from which a policy would plan."""

    steps: list[int]
    observations: Rows  # (steps, history)
    length: int
    success: bool


@dataclass(frozen=True)
class Batch:
    windows: Rows
    after: Position  # once this batch is trained on
    # For each window that is trained on for the first time: its robot, and that robot's time when the
    # window became complete.
    first_uses: list[tuple[int, float]]
    times: Array | None = None  # the diffusion time of each window, if its source depends on that
    play: Rows | None = None  # observations from free play, which train only the encoders
    poor: Array | None = None  # whether each window's source has noise windows, and so is not for the scorer
    ended: list[EndedEpisode] = field(default_factory=list)  # to calibrate on, when that is due
