"""Checkpoints: written atomically, kept in bounded number, and never silently replaced by random weights."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from setfleet.actors.messages import Bookmark
from setfleet.core.arrays import Array
from setfleet.core.batches import Position
from setfleet.core.errors import FormatError
from setfleet.core.records import Cursor, Plan
from setfleet.learner.state import LearnerState
from setfleet.policy import tensor_file
from setfleet.policy.bundle import Bundle
from setfleet.system.run_folder import write_atomically


@dataclass(frozen=True)
class Checkpoint:
    learner: LearnerState
    seconds: float = 0.0  # that the run had taken
    evaluated_updates: int = 0  # at the last scheduled evaluation
    bookmarks: dict[int, Bookmark] = field(default_factory=dict)  # by robot; lockstep only

    def encode(self) -> bytes:
        learner, position = self.learner, self.learner.position
        arrays = {f"average/{name}": array for name, array in learner.bundle.weights.items()}
        arrays |= {f"training/{name}": array for name, array in learner.training.items()}
        for robot, mark in self.bookmarks.items():
            arrays[f"robot/{robot}/proposals"] = mark.proposals
            arrays[f"robot/{robot}/plan"] = np.ascontiguousarray(mark.plan.actions)
            arrays[f"robot/{robot}/observation"] = np.frombuffer(mark.observation, np.uint8)
        description = {
            **learner.bundle.describe(),
            "episode_updates": position.episode_updates,
            "seen": position.seen,
            "forgiven": position.forgiven,
            "seconds": self.seconds,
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
        return cls(learner, stored["seconds"], stored["evaluated_updates"], bookmarks)


class CheckpointStore:
    """Files are numbered in the order of writing."""

    def __init__(self, folder: Path, keep: int, notify: Callable[[str], None]) -> None:
        self._folder = folder
        self._keep = keep
        self._notify = notify

    def paths(self) -> list[Path]:
        return sorted(self._folder.glob("[0-9]" * 8 + ".safetensors"))

    def save(self, checkpoint: Checkpoint) -> None:
        """Older checkpoints are removed only once the new one is on disk."""
        self._folder.mkdir(exist_ok=True)
        earlier = self.paths()
        number = int(earlier[-1].stem) + 1 if earlier else 1
        write_atomically(self._folder / f"{number:08d}.safetensors", checkpoint.encode())
        for path in earlier[: 1 - self._keep]:
            path.unlink()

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
