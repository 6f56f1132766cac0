"""Recorded episodes, whatever file they came from. Readers make these; writers and training take them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from setfleet.core.arrays import Array
from setfleet.core.records import Outcome
from setfleet.core.spec import TaskSpec

Frames = Callable[[], Iterator[Array]]  # one uint8 (height, width, 3) per step, read only when asked for


@dataclass(frozen=True)
class RecordedEpisode:
    """T steps, with values as they are stored. The actions and modes mean what they do in `step_dtype`."""

    vectors: Mapping[str, Array]  # (T, size), before the action
    sent: Array  # (T, A)
    taught: Array  # (T, A); NaN where no teacher drove. A demonstration is taught throughout
    proposed: Array  # (T, A); NaN where it is not known
    modes: Array  # (T,) of `Mode`
    outcome: Outcome  # FAILURE unless the file says that it succeeded
    images: Mapping[str, Frames] = field(default_factory=dict)
    states: Array | None = None  # (T, size): MuJoCo's time, positions and velocities before the action
    # Whether taught steps are a plain demonstration and no takeover. (T,) only if the episode has both.
    demonstrated: Array | bool = False

    def __len__(self) -> int:
        return len(self.sent)


@dataclass(frozen=True)
class Recording:
    path: Path
    format: str
    episode_count: int
    read: Callable[[], Iterator[RecordedEpisode]]  # one at a time; may be called again
    vectors: Mapping[str, int]  # the size of each
    images: Mapping[str, tuple[int, int]]  # (height, width)
    action_size: int
    control: str | None = None  # "absolute" or "velocity", if that is known for certain
    rate_hz: float | None = None
    env_name: str | None = None  # of the simulator that `states` belong to
    unlike_our_arms: str | None = None  # how its robot or controller differs from the built-in tasks'
    spec: TaskSpec | None = None  # if the bounds are known, as they are for a log
    control_is_ambiguous: bool = False  # the format holds both kinds of action, and they look alike
    missing: Mapping[str, str] = field(default_factory=dict)  # cameras whose files are not all there, and why
    problems: tuple[str, ...] = ()  # what was left out or is amiss, though the rest can be read

    def converted(self, spec: TaskSpec, read: Callable[[], Iterator[RecordedEpisode]]) -> "Recording":
        """The same episodes, which `read` gives in the terms of `spec`."""
        sizes = {key: box.size for key, box in spec.observations.items()}
        return replace(
            self, read=read, vectors=sizes, images=spec.images, action_size=spec.action.size, spec=spec
        )
