"""Follows the log, keeps its windows in a table, and composes batches.

It has no state of its own to lose: a new one that reads the log from the start is the same as the old.
"""

import bisect
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from setfleet.core import calibrating
from setfleet.core.arrays import Array, Rows
from setfleet.core.batches import Batch, Position, window_dtype
from setfleet.core.codec import decode_segment
from setfleet.core.records import Cursor, step_dtype
from setfleet.core.retraction import Retraction, without_retracted
from setfleet.core.seeds import Stream, derive_seed
from setfleet.core.spec import TaskSpec
from setfleet.replay.ended import EndedEpisodes
from setfleet.replay.ledger import Ledger
from setfleet.replay.mixture import NoiseWindows
from setfleet.replay.radii import RadiusRules
from setfleet.replay.sources import Sources
from setfleet.replay.table import Table, as_bytes, as_records
from setfleet.replay.windows import Arrival, WindowBuilder, Windows
from setfleet.settings import DataSource, HelpSettings, PolicySettings, SetSettings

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
    stored_windows: int = 0  # made from recorded data
    can_sample: bool = False  # whether some window is admissible at every diffusion time


class Replay:
    def __init__(
        self,
        table: Table,
        spec: TaskSpec,
        policy: PolicySettings,
        sets: SetSettings,
        seed: int,
        retractions: Sequence[Retraction] = (),
        data: Sequence[DataSource] = (),
        annotations: Mapping[int, NoiseWindows] | None = None,
        false_alarms: float = HelpSettings().false_alarms,
    ) -> None:
        """Give it all the recorded `data` before any of the run's own log."""
        self._sources = Sources(table, spec, policy, sets, data, annotations or {})
        self._data = data
        self._ended = EndedEpisodes(policy, calibrating.episodes_needed(false_alarms) * policy.scorer)
        self._retractions, self._hidden = retractions, 0
        self._table = table
        self._fresh_share = sets.fresh_share
        self._seed = seed
        self._step_dtype = step_dtype(spec)
        self._window_dtype = window_dtype(spec, *policy.window_shape)
        self._ledger = Ledger()
        self._rules = RadiusRules(spec.action, sets)
        self._builders: dict[int, WindowBuilder] = defaultdict(lambda: WindowBuilder(spec, policy, sets))
        self._recent: dict[int, list[_Recent]] = defaultdict(list)
        self._windows = 0

    def add_stored(self, source: int, payloads: list[bytes]) -> int:
        """Takes a source's next encoded segments, and returns how many windows it has given so far."""
        for segment in (decode_segment(payload, self._step_dtype) for payload in payloads):
            if self._sources.add_stored(source, segment) and not self._data[source].is_restricted:
                self._ended.add(segment, source)
        return self._sources.windows_of(source)

    def add(self, payloads: list[bytes]) -> ReplayStatus:
        """Takes the log's next encoded segments. Repeats are ignored."""
        by_robot: dict[int, list[Arrival]] = defaultdict(list)
        for number, payload in enumerate(payloads):
            segment = decode_segment(payload, self._step_dtype)
            if self._ledger.admit(segment):
                shown = without_retracted(segment, self._retractions)
                if shown is not segment:
                    self._hidden += segment.taught_steps - shown.taught_steps
                    self._ended.forget(segment.robot)
                else:
                    self._ended.add(segment)
                by_robot[segment.robot].append(Arrival(number, shown, self._rules.follow(shown)))
                self._sources.keep_play(shown)
        built = [(r, w) for r, segments in by_robot.items() for w in self._builders[r].add(segments)]
        self._windows += sum(len(windows.rows) for _, windows in built)
        built = [(robot, self._sources.divert(windows)) for robot, windows in built]
        for robot, windows in built:
            self._remember(robot, windows)
        if built:
            # In the order of the log, so that the table does not depend on how much was read at once.
            order = np.argsort(np.concatenate([windows.completed_by for _, windows in built]), kind="stable")
            packed = np.concatenate([as_bytes(windows.rows) for _, windows in built])
            self._table.insert(as_records(packed[order], self._window_dtype))
        totals, sources = self._ledger.totals, self._sources
        stored = sources.stored_windows, sources.cover_every_time()
        return ReplayStatus(totals.steps, totals.episodes, self._windows, self._hidden, *stored)

    def sample(self, position: Position, orders: list[Order]) -> tuple[Position, list[Batch]]:
        """Where the batches that follow `position` lead, and the batches. It can be asked again."""
        batches = []
        for size, for_episode_end in orders:
            seed = derive_seed(Stream.SAMPLING, self._seed, position.updates)
            mix = self._sources.draw(size, seed)
            windows, unseen = self._compose(size, seed, mix.taken, position.seen)
            position = replace(
                position,
                updates=position.updates + 1,
                episode_updates=position.episode_updates + for_episode_end,
                seen=position.seen | {robot: window.cursor for robot, window in unseen},
            )
            first_uses = [(robot, window.completed_at) for robot, window in unseen]
            ended = self._ended.latest() if calibrating.is_due(position.updates) else []
            play = self._sources.play(size, seed)
            batches.append(Batch(windows, position, first_uses, mix.times, play, mix.poor, ended))
        return position, batches

    def examples(self, count: int, seed: int) -> Rows:
        return self._compose(count, seed, self._sources.draw(count, seed).taken, seen=None)[0]

    def close(self) -> None:
        self._table.close()

    def _compose(
        self, size: int, seed: int, parts: list[Array], seen: dict[int, Cursor] | None
    ) -> tuple[Rows, list[tuple[int, _Recent]]]:
        """Fills the places before `parts` with trusted windows. Also returns the unseen ones among those."""
        trusted = size - sum(map(len, parts))
        unseen = [] if seen is None else self._unseen(seen, round(self._fresh_share * trusted))
        if trusted > len(unseen):
            parts.insert(0, as_bytes(self._table.sample(trusted - len(unseen), seed)))
        parts = [*(window.packed[None] for _, window in unseen), *parts]
        packed = np.concatenate(parts) if len(parts) > 1 else parts[0]
        return as_records(packed, self._window_dtype), unseen

    def _remember(self, robot: int, windows: Windows) -> None:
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
