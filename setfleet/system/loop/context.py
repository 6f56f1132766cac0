"""What the stages of a run share."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from setfleet.core.spec import TaskSpec
from setfleet.deploy.decisions import Decisions
from setfleet.policy.bundle import Bundle
from setfleet.replay.log import EpisodeLog
from setfleet.settings import Compute
from setfleet.system.configuration.config import RunConfig
from setfleet.system.loop.broadcast import Broadcast, EffectMeter
from setfleet.system.processes.supervisor import Supervisor
from setfleet.system.storage.journal import Journal
from setfleet.system.storage.run_folder import RunFolder

if TYPE_CHECKING:
    from setfleet.deploy.monitoring.metrics import Endpoint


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
    decisions: Decisions
    metrics: "Endpoint | None"


def may_compile(run: RunContext, compute: Compute) -> bool:
    """If so, a call that has always been quick can suddenly take many seconds."""
    on_gpu = run.supervisor.layout.gpus > 0 and compute.device != "cpu"
    return on_gpu and run.config.policy.is_large if compute.compile is None else compute.compile
