"""Gives replay the run's recorded data, and then its log, in many short calls."""

from typing import Any

from setfleet.core.errors import InputError
from setfleet.replay.log import read_payloads
from setfleet.replay.service import ReplayStatus
from setfleet.system.components import build_replay
from setfleet.system.data.sources import read_annotations
from setfleet.system.loop.context import RunContext

REPLAY = "replay"
READ_BYTES = 2**20  # per call


class Feeding:
    def __init__(self, run: RunContext) -> None:
        self.status = ReplayStatus()
        self.rebuilt = False  # whether replay has been at the end of the log since it started
        self._run = run
        self._offset = 0  # in the log
        self._unread: dict[int, int] = {}  # the offset in each source that has not ended
        run.supervisor.add(REPLAY, self._recipe, steady=not run.config.data)

    @property
    def is_current(self) -> bool:
        return self._offset == self._run.log.length

    def dispatch(self) -> bool:
        if self._unread:
            self._feed_source(*next(iter(self._unread.items())))
        elif not self.is_current:
            self._feed_log()
        else:
            return False
        return True

    def _recipe(self) -> tuple[Any, ...]:
        run = self._run
        self.status = ReplayStatus()
        self._offset = 0
        self.rebuilt = False
        self._unread = {number: 0 for number, source in enumerate(run.config.data) if source.path}
        retractions = list(run.decisions.standing.retractions.values())
        return (
            build_replay,
            run.config,
            run.spec,
            run.table,
            retractions,
            read_annotations(run.folder, run.config),
        )

    def _feed_source(self, source: int, offset: int) -> None:
        payloads, end = read_payloads(self._run.folder.source_log(source), offset, READ_BYTES)

        def fed(windows: int) -> None:
            if end:
                self._unread[source] = end
                return
            del self._unread[source]
            if not windows and not (given := self._run.config.data[source]).play:
                raise InputError(f"{given.path} gives no window: no teacher drove in it for long enough")

        self._run.supervisor.submit(REPLAY, "add_stored", source, payloads, then=fed)

    def _feed_log(self) -> None:
        log = self._run.log
        payloads, offset = log.read(self._offset, READ_BYTES)
        reached_end = offset == log.length

        def fed(status: ReplayStatus) -> None:
            self.status, self._offset = status, offset
            self.rebuilt |= reached_end
            if self._run.config.is_offline and not status.can_sample:
                raise InputError(
                    "at some diffusion times no source is admissible; give one neither t_min nor t_max"
                )

        self._run.supervisor.submit(REPLAY, "add", payloads, then=fed)
