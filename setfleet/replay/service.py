"""Follows the log, keeps its windows in a table, and composes batches.

It has no state of its own to lose: a new one that reads the log from the start is the same as the old.
"""

import bisect
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from setfleet.core.arrays import Array, Rows
from setfleet.core.batches import Batch, Position, window_dtype
from setfleet.core.codec import decode_segment
from setfleet.core.records import Cursor, Mode, Segment, step_dtype
from setfleet.core.retraction import Retraction
from setfleet.core.seeds import Stream, derive_seed
from setfleet.core.spec import TaskSpec
from setfleet.replay.ledger import Ledger
from setfleet.replay.table import Table, as_bytes, as_records
from setfleet.replay.windows import WindowBuilder, Windows
from setfleet.settings import PolicySettings, SetSettings

_RECENT_WINDOWS = 256  # per robot; one that is still unseen after so many more is left to uniform sampling
_NOTHING_SEEN = Cursor(-1, 0)


class _Recent(NamedTuple):
    cursor: Cursor
    completed_at: float
    packed: Array


class Order(NamedTuple):
    """One update's worth of windows, please."""

    size: int
    for_episode_end: bool


@dataclass(frozen=True)
class ReplayStatus:
    steps: int = 0  # read from the log
    episodes: int = 0
    windows: int = 0  # made from them, evicted ones included
    hidden: int = 0  # taught steps that are retracted


class Replay:
    def __init__(
        self,
        table: Table,
        spec: TaskSpec,
        policy: PolicySettings,
        sets: SetSettings,
        seed: int,
        retractions: Sequence[Retraction] = (),
    ) -> None:
        self._retractions, self._hidden = retractions, 0
        self._table = table
        self._fresh_share = sets.fresh_share
        self._seed = seed
        self._step_dtype = step_dtype(spec)
        self._window_dtype = window_dtype(spec, *policy.window_shape)
        self._ledger = Ledger()
        self._builders: dict[int, WindowBuilder] = defaultdict(lambda: WindowBuilder(spec, policy, sets))
        self._recent: dict[int, list[_Recent]] = defaultdict(list)
        self._windows = 0

    def add(self, payloads: list[bytes]) -> ReplayStatus:
        """Takes the log's next encoded segments. Repeats are ignored."""
        by_robot: dict[int, list[tuple[int, Segment]]] = defaultdict(list)
        for number, payload in enumerate(payloads):
            segment = decode_segment(payload, self._step_dtype)
            if self._ledger.admit(segment):
                by_robot[segment.robot].append((number, self._without_retracted(segment)))
        built = [(r, w) for r, segments in by_robot.items() for w in self._builders[r].add(segments)]
        for robot, windows in built:
            self._remember(robot, windows)
        if built:
            # In the order of the log, so that the table does not depend on how much was read at once.
            order = np.argsort(np.concatenate([windows.completed_by for _, windows in built]), kind="stable")
            packed = np.concatenate([as_bytes(windows.rows) for _, windows in built])
            self._table.insert(as_records(packed[order], self._window_dtype))
        return ReplayStatus(
            self._ledger.totals.steps, self._ledger.totals.episodes, self._windows, self._hidden
        )

    def sample(self, position: Position, orders: list[Order]) -> tuple[Position, list[Batch]]:
        """Where the batches that follow `position` lead, and the batches. It can be asked again."""
        batches = []
        for size, for_episode_end in orders:
            unseen = self._unseen(position.seen, round(self._fresh_share * size))
            seed = derive_seed(Stream.SAMPLING, self._seed, position.updates)
            others = as_bytes(self._table.sample(size - len(unseen), seed))
            packed = np.vstack([*(window.packed for _, window in unseen), others]) if unseen else others
            position = replace(
                position,
                updates=position.updates + 1,
                episode_updates=position.episode_updates + for_episode_end,
                seen=position.seen | {robot: window.cursor for robot, window in unseen},
            )
            first_uses = [(robot, window.completed_at) for robot, window in unseen]
            batches.append(Batch(as_records(packed, self._window_dtype), position, first_uses))
        return position, batches

    def examples(self, count: int, seed: int) -> Rows:
        return self._table.sample(count, seed)

    def close(self) -> None:
        self._table.close()

    def _without_retracted(self, segment: Segment) -> Segment:
        """Hidden steps become holds, from which nothing is learned."""
        if not np.any(hidden := np.any([rule.hides(segment) for rule in self._retractions], axis=0)):
            return segment
        steps = segment.steps.copy()
        self._hidden += int(np.count_nonzero(steps["mode"][hidden] == Mode.TAKEOVER.value))
        steps["mode"][hidden] = Mode.HOLD
        return replace(segment, steps=steps)

    def _remember(self, robot: int, windows: Windows) -> None:
        self._windows += len(windows.rows)
        recent = self._recent[robot]
        recent += map(_Recent, windows.cursors, windows.completed_at.tolist(), as_bytes(windows.rows))
        del recent[:-_RECENT_WINDOWS]

    def _unseen(self, seen: dict[int, Cursor], limit: int) -> list[tuple[int, _Recent]]:
        """Oldest first, from each robot in turn, so that busy robots cannot crowd out a quiet one."""
        turns = []
        for robot, recent in self._recent.items():
            first = bisect.bisect(recent, seen.get(robot, _NOTHING_SEEN), key=lambda window: window.cursor)
            turns += [(turn, w.cursor, robot, w) for turn, w in enumerate(recent[first : first + limit])]
        return [(robot, window) for _, _, robot, window in sorted(turns)[:limit]]
