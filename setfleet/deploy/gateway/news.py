"""What a run and its gateway tell each other. Handling these needs no torch."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from setfleet.core.arrays import Rows
from setfleet.core.records import Cursor, Segment
from setfleet.core.spec import TaskSpec
from setfleet.deploy.gateway.access import Keys
from setfleet.settings import Compute, GatewaySettings, HelpSettings, PolicySettings


@dataclass(frozen=True)
class Opening:
    """The gateway runs on the machine that has these files."""

    spec: TaskSpec
    policy: PolicySettings
    settings: GatewaySettings
    port: int
    keys: Keys
    decisions: Path
    versions: Path
    compute: Compute = field(default_factory=Compute)
    shadow_steps: int = 2
    operators: int | None = None
    helping: HelpSettings = field(default_factory=HelpSettings)


@dataclass(frozen=True)
class News:
    logged: dict[int, Cursor]  # by robot, which acknowledges its steps
    wants_steps: bool = True
    is_learning: bool = True
    trained: tuple[int, dict[int, Cursor]] = (0, {})  # a version, and each robot's newest window in it
    probes: Rows | None = None  # new windows for the gate
    progress: dict[str, Any] = field(default_factory=dict)
    history: list[dict[str, Any]] | None = None  # new points for the console's charts


@dataclass(frozen=True)
class Report:
    port: int
    segments: list[Segment]  # every one that is not yet acknowledged
    first_plans: list[tuple[int, int, float]]  # robot, version and the robot's time
    notes: list[str]
    summary: dict[str, Any]
