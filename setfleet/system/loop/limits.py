"""The limits that end a run."""

from setfleet.replay.ledger import Totals
from setfleet.replay.service import ReplayStatus
from setfleet.system.configuration.config import RunConfig

NO_CORRECTIONS = "no_corrections"
_UNCORRECTED_EPISODES = 100


def data_limit(config: RunConfig, totals: Totals, replay: ReplayStatus, operator_steps: int) -> str | None:
    """The name of the limit on episodes or steps that is reached, if one is."""
    if config.max_episodes and totals.episodes >= config.max_episodes:
        return "max_episodes"
    if config.max_teacher_steps and totals.teacher_steps >= config.max_teacher_steps:
        return "max_teacher_steps"
    if config.max_operator_steps and operator_steps >= config.max_operator_steps:
        return "max_operator_steps"
    # Without corrections there are no updates and no evaluations, so no other limit would ever come.
    open_ended = not (config.max_episodes or config.max_seconds) and config.port is None
    starved = not replay.can_sample or replay.windows + replay.stored_windows < config.pacing.min_windows
    if open_ended and totals.episodes >= _UNCORRECTED_EPISODES and starved:
        return NO_CORRECTIONS
    return None
