"""Watches episodes go by: for a progress bar, and for the figures of `setfleet data info`."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from setfleet.core.records import Outcome
from setfleet.datasets.episodes import demonstrated_steps, takeover_steps
from setfleet.datasets.recording import RecordedEpisode, Recording

OnProgress = Callable[[str, int, int], None]  # what is being done, episodes done, episodes in all


def reported(recording: Recording, stage: str, on_progress: OnProgress | None) -> Recording:
    if on_progress is None:
        return recording

    def read() -> Iterator[RecordedEpisode]:
        on_progress(stage, 0, recording.episode_count)
        for done, episode in enumerate(recording.read(), start=1):
            yield episode
            on_progress(stage, done, recording.episode_count)

    return replace(recording, read=read)


@dataclass
class _Totals:
    episodes: int = 0
    successes: int = 0
    aborted_episodes: int = 0
    steps: int = 0
    corrected_steps: int = 0
    demonstrated_steps: int = 0
    paired_steps: int = 0  # corrected ones whose a- is known
    action_sum: float = 0.0

    def add(self, episode: RecordedEpisode) -> None:
        takeovers = takeover_steps(episode)
        self.episodes += 1
        self.successes += episode.outcome is Outcome.SUCCESS
        self.aborted_episodes += episode.outcome is Outcome.ABORTED
        self.steps += len(episode)
        self.corrected_steps += int(takeovers.sum())
        self.demonstrated_steps += int(demonstrated_steps(episode).sum())
        self.paired_steps += int(np.isfinite(episode.proposed[takeovers]).all(axis=1).sum())
        self.action_sum += float(episode.sent.sum(dtype=np.float64))


class Tally:
    """Counts the latest pass over its `recording`, so that a conversion needs none of its own."""

    def __init__(self, recording: Recording) -> None:
        self._source = recording
        self._totals = _Totals()
        self.recording = replace(recording, read=self._read)

    def figures(self) -> dict[str, Any]:
        source = self._source
        return {
            "path": str(source.path),
            "format": source.format,
            **asdict(self._totals),
            "action_dim": source.action_size,
            "observations": dict(source.vectors),
            "images": {key: list(size) for key, size in source.images.items()},
            "control": source.control,
            "rate_hz": source.rate_hz,
            "problems": [*source.problems, *source.missing.values()],
        }

    def _read(self) -> Iterator[RecordedEpisode]:
        self._totals = _Totals()
        for episode in self._source.read():
            self._totals.add(episode)
            yield episode
