"""What a run may choose about any task."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class TaskOptions:
    """None leaves the choice to the task."""

    control: Literal["absolute", "velocity"] | None = None
    obs: Literal["state", "image"] | None = None
    max_steps: int | None = None
    stock: bool = False  # step the unmodified simulator
    filmed: bool = False  # `render` will be called
    step_limit: bool = True  # Push-T only
    variant: str | None = None  # a poorer source of data, such as a jittery planner
