"""Credit: how many updates the data so far has paid for.

Credit is computed from totals, never accumulated, so no restart or resent message can count twice.
"""

from typing import NamedTuple

from setfleet.core.batches import Position
from setfleet.settings import PacingSettings


class Credit(NamedTuple):
    """Updates that are earned and not yet made."""

    in_episode: int
    episode_end: int

    @property
    def total(self) -> int:
        return self.in_episode + self.episode_end


def unspent_credit(
    settings: PacingSettings,
    position: Position,
    steps: int,
    windows: int,
    episodes: int,
    hidden: int = 0,
    stored: int = 0,
) -> Credit:
    """`hidden` windows are retracted. Their credit stays, or the learner would be in debt for it.

    `stored` windows come from recorded data, and earn nothing.
    """
    if windows + stored < settings.min_windows:
        return Credit(0, 0)
    earned = int(settings.updates_per_step * steps + settings.updates_per_window * (windows + hidden))
    in_episode = max(0, earned - (position.updates - position.episode_updates))
    episode_end = settings.updates_per_episode * episodes - position.episode_updates
    left_to_forgive = max(0, position.forgiven - in_episode)
    return Credit(max(0, in_episode - position.forgiven), max(0, episode_end - left_to_forgive))
