"""Checkpoints: written atomically, kept in bounded number, and never silently replaced by random weights."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from setfleet.actors.messages import Bookmark
from setfleet.core.arrays import Array
from setfleet.core.batches import Position
from setfleet.core.errors import FormatError
from setfleet.core.files import thin_out, write_atomically
from setfleet.core.records import Cursor, Plan
from setfleet.learner.state import LearnerState
from setfleet.policy import tensor_file
from setfleet.policy.bundle import Bundle

_NAME = "[0-9]" * 8 + ".safetensors"
_MILESTONE_SECONDS, _MILESTONES, _MILESTONE_BYTES = 30.0, 16, 2**34


@dataclass(frozen=True)
class Checkpoint:
    learner: LearnerState
    seconds: float = 0.0  # that the run had taken
    evaluated_updates: int = 0  # at the last scheduled evaluation
    bookmarks: dict[int, Bookmark] = field(default_factory=dict)  # by robot; lockstep only
    log_steps: int | None = None  # that the log held; the learner has seen no later ones
    rewound: int = 0  # the id of the last rewind that it follows from

    def encode(self) -> bytes:
        learner, position = self.learner, self.learner.position
        arrays = {f"average/{name}": array for name, array in learner.bundle.arrays().items()}
        arrays |= {f"training/{name}": array for name, array in learner.training.items()}
        for robot, mark in self.bookmarks.items():
            arrays[f"robot/{robot}/proposals"] = mark.proposals
            arrays[f"robot/{robot}/plan"] = mark.plan.actions
            arrays[f"robot/{robot}/observation"] = np.frombuffer(mark.observation, np.uint8)
        description = {
            **learner.bundle.describe(),
            "episode_updates": position.episode_updates,
            "seen": position.seen,
            "forgiven": position.forgiven,
            "seconds": self.seconds,
            "log_steps": self.log_steps,
            "rewound": self.rewound,
            "evaluated_updates": self.evaluated_updates,
            "bookmarks": {
                robot: {
                    "cursor": mark.cursor,
                    "plan_step": mark.plan.step,
                    "version": mark.plan.weight_version,
                }
                for robot, mark in self.bookmarks.items()
            },
        }
        return tensor_file.encode("checkpoint", description, arrays)

    @classmethod
    def read(cls, path: Path) -> Self:
        stored, arrays = tensor_file.read(path, "checkpoint")

        def under(prefix: str) -> dict[str, Array]:
            return {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}

        def bookmark(mark: dict[str, Any], parts: dict[str, Array]) -> Bookmark:
            plan = Plan(mark["plan_step"], parts["plan"], mark["version"])
            return Bookmark(Cursor(*mark["cursor"]), parts["proposals"], plan, parts["observation"].tobytes())

        seen = {int(robot): Cursor(*cursor) for robot, cursor in stored["seen"].items()}
        position = Position(stored["updates"], stored["episode_updates"], seen, stored.get("forgiven", 0))
        learner = LearnerState(
            Bundle.from_description(stored, under("average/")), under("training/"), position
        )
        bookmarks = {int(r): bookmark(mark, under(f"robot/{r}/")) for r, mark in stored["bookmarks"].items()}
        return cls(
            learner,
            stored["seconds"],
            stored["evaluated_updates"],
            bookmarks,
            stored.get("log_steps"),
            stored.get("rewound", 0),
        )


class CheckpointStore:
    """Files are numbered in the order of writing. A few older ones are kept as milestones to rewind to."""

    def __init__(self, folder: Path, keep: int, notify: Callable[[str], None]) -> None:
        self._folder = folder
        self._milestones = folder / "milestones"
        self._next_milestone = time.monotonic() + _MILESTONE_SECONDS
        self._keep = keep
        self._notify = notify

    def paths(self) -> list[Path]:
        return sorted(self._folder.glob(_NAME))

    def milestones(self) -> list[Path]:
        return sorted(self._milestones.glob(_NAME))

    def save(self, checkpoint: Checkpoint, milestone: bool = False) -> None:
        """Older checkpoints are removed only once the new one is on disk."""
        self._folder.mkdir(exist_ok=True)
        earlier = self.paths()
        number = int(earlier[-1].stem) + 1 if earlier else 1
        name = f"{number:08d}.safetensors"
        content = checkpoint.encode()
        write_atomically(self._folder / name, content)
        for path in earlier[: 1 - self._keep]:
            path.unlink()
        if milestone or (time.monotonic() >= self._next_milestone and len(content) < _MILESTONE_BYTES // 2):
            self._milestones.mkdir(exist_ok=True)
            write_atomically(self._milestones / name, content)
            thin_out(self.milestones(), _MILESTONES, _MILESTONE_BYTES)
            self._next_milestone = time.monotonic() + _MILESTONE_SECONDS

    def newest_before(self, rewinds: dict[int, int]) -> Checkpoint | None:
        """That has seen none of these rewinds' data. Each has an id, and the log's steps before its data."""
        for path in sorted([*self.milestones(), *self.paths()], key=lambda path: path.name, reverse=True):
            with suppress(FormatError):
                stored = tensor_file.peek(path)
                seen = stored.get("log_steps") if stored["updates"] else 0
                later = [steps for number, steps in rewinds.items() if number > stored.get("rewound", 0)]
                if all(seen is not None and seen <= steps for steps in later):
                    return Checkpoint.read(path)
        return None

    def newest(self) -> Checkpoint | None:
        """The newest one that is intact. None only if there are no files at all."""
        problems: dict[Path, FormatError] = {}
        for path in reversed(self.paths()):
            try:
                checkpoint = Checkpoint.read(path)
            except FormatError as error:
                problems[path] = error
                continue
            for damaged, problem in problems.items():
                damaged.replace(damaged.with_suffix(".damaged"))  # so that it displaces no good one
                self._notify(f"{problem}; falling back to {path.name}")
            return checkpoint
        if problems:
            raise FormatError(f"no checkpoint is intact: {next(iter(problems.values()))}")
        return None
