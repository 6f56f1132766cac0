"""What the stages of a run share."""

from dataclasses import dataclass

from setfleet.core.spec import TaskSpec
from setfleet.policy.bundle import Bundle
from setfleet.replay.log import EpisodeLog
from setfleet.system.broadcast import Broadcast, EffectMeter
from setfleet.system.config import RunConfig
from setfleet.system.journal import Journal
from setfleet.system.run_folder import RunFolder
from setfleet.system.supervisor import Supervisor


@dataclass(frozen=True)
class RunContext:
    config: RunConfig
    spec: TaskSpec
    mentor: Bundle | None  # the trained policy that teaches, if one does
    table: str  # "reverb" or "memory"
    folder: RunFolder
    journal: Journal
    log: EpisodeLog
    supervisor: Supervisor
    broadcast: Broadcast
    effects: EffectMeter
