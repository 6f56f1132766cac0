"""Who drove each step. Formats say so with a flag; a recorded episode with modes and three actions."""

from collections.abc import Mapping

import numpy as np

from setfleet.core.arrays import Array
from setfleet.core.errors import FormatError
from setfleet.core.records import Mode, Outcome
from setfleet.datasets.recording import Frames, RecordedEpisode


def flagged_episode(
    vectors: Mapping[str, Array],
    images: Mapping[str, Frames],
    sent: Array,
    outcome: Outcome = Outcome.FAILURE,
    *,
    takeovers: Array | None = None,
    modes: Array | None = None,
    taught: Array | None = None,
    proposed: Array | None = None,
) -> RecordedEpisode:
    """Fills in what a format leaves unsaid. With neither `takeovers` nor `modes`, it is a demonstration.

    A step that `modes` calls taught and `takeovers` does not flag is a demonstrated one.
    """
    if modes is None:
        modes = modes_of(np.ones(len(sent), bool) if takeovers is None else takeovers)
    if taught is not None and taught.shape != sent.shape:
        raise FormatError(f"a+ has shape {taught.shape}, but the actions have {sent.shape}")
    is_taught = modes == Mode.TAKEOVER.value
    return RecordedEpisode(
        vectors=vectors,
        images=images,
        sent=sent,
        taught=only_at(is_taught, sent if taught is None else taught),
        proposed=np.full(sent.shape, np.nan, np.float32) if proposed is None else proposed,
        modes=modes.astype(np.uint8),
        outcome=outcome,
        demonstrated=True if takeovers is None else _briefly(is_taught & ~takeovers, among=is_taught),
    )


def modes_of(taught: Array) -> Array:
    return np.where(taught, Mode.TAKEOVER.value, Mode.AUTONOMOUS.value)


def only_at(steps: Array, actions: Array) -> Array:
    """The actions (T, A) at the flagged steps (T,), and NaN at the others."""
    return np.where(steps[:, None], actions, np.nan)


def taught_steps(episode: RecordedEpisode) -> Array:
    return np.asarray(episode.modes == Mode.TAKEOVER.value)


def demonstrated_steps(episode: RecordedEpisode) -> Array:
    return np.asarray(taught_steps(episode) & episode.demonstrated)


def takeover_steps(episode: RecordedEpisode) -> Array:
    """Where a teacher took over from a policy."""
    return np.asarray(taught_steps(episode) & ~demonstrated_steps(episode))


def last_step(episode: RecordedEpisode) -> Array:
    return np.asarray(np.arange(len(episode)) == len(episode) - 1)


def _briefly(flags: Array, among: Array) -> Array | bool:
    """One flag for all steps, unless they differ `among` those that count."""
    return flags if len(np.unique(flags[among])) > 1 else bool(flags.any())
