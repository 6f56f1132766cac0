"""`setfleet data retract`: hides steps from learning, and leaves them in the log."""

import getpass
import math
import re
import time
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from typing import Any

from setfleet.core.errors import InputError, unknown_name
from setfleet.core.files import PathLike
from setfleet.core.records import Mode
from setfleet.core.retraction import Retraction
from setfleet.deploy.decisions import Decisions
from setfleet.deploy.versions import Versions
from setfleet.replay.log import LogReader
from setfleet.system.storage.journal import logger
from setfleet.system.storage.run_folder import RunFolder

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


@dataclass
class _Found:
    """The logged steps that a rule hides."""

    steps: int = 0
    taught: int = 0
    steps_before: int | None = None  # in the log, before the first of them
    first_time: float = math.inf
    last_time: float = 0.0
    teachers: set[str] = field(default_factory=set)  # of the whole log


def _open(run: PathLike) -> tuple[RunFolder, Decisions]:
    folder = RunFolder.existing(run)
    return folder, Decisions(folder.decisions)


def _moment(given: str | datetime | None) -> float | None:
    if given is None or isinstance(given, datetime):
        return given.timestamp() if given else None
    if ago := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd])", given.strip()):
        return time.time() - float(ago[1]) * _SECONDS[ago[2]]
    try:
        return datetime.fromisoformat(given.strip()).timestamp()
    except (ValueError, OverflowError):
        raise InputError(
            f"{given!r} is no time; write 2027-01-02T14:30, or 15m for fifteen minutes ago"
        ) from None


def _robot_numbers(robot: str | int, names: dict[int, str]) -> list[int]:
    if named := [number for number, name in names.items() if name == robot]:
        return named
    if str(robot).isdecimal():
        return [int(robot)]
    raise InputError(unknown_name("robot", str(robot), [*set(names.values()), "a simulated robot's number"]))


def retract(
    run: PathLike,
    operator: str | None = None,
    robot: str | int | None = None,
    episode: int | None = None,
    since: str | datetime | None = None,
    until: str | datetime | None = None,
    rewind: bool = False,
    dry_run: bool = False,
    by: str | None = None,
) -> dict[str, Any]:
    """Hides the steps so far that meet every condition. With `rewind`, the learner also forgets them."""
    folder, decisions = _open(run)
    if episode is not None and robot is None:
        raise InputError("each robot counts its own episodes, so --episode needs --robot")
    robots = None if robot is None else _robot_numbers(robot, decisions.standing.robots)
    rule = Retraction(operator, robots, episode, None, _moment(since), _moment(until))
    if rule == Retraction():
        raise InputError("say what to retract: --operator, --robot, --episode, --since or --until")
    found = _find(LogReader(folder.log), rule)
    if not found.steps and not _may_be_spooled(rule, decisions):
        is_unknown = operator and found.teachers and operator not in found.teachers
        raise InputError(
            unknown_name("operator", str(operator), found.teachers)
            if is_unknown
            else "no logged step matches"
        )
    if rule.until is None and episode is None:  # so it hides steps still in a spool, and no later ones
        rule = replace(rule, until=max(time.time(), found.last_time))  # a robot's clock may be ahead
    counts = {"steps": found.steps, "teacher_steps": found.taught}
    _warn_of_channels(folder, decisions, found.first_time)
    if dry_run:
        return {"id": None, **counts}
    rewind_to = found.steps_before if rewind else None
    return decisions.record(
        "retract", by or getpass.getuser(), rule=asdict(rule), rewind_to=rewind_to, **counts
    )


def _find(log: LogReader, rule: Retraction) -> _Found:
    found = _Found()
    for segment in log:
        if segment.teacher:
            found.teachers.add(segment.teacher)
        if len(hidden := segment.steps[["mode", "time"]][rule.hides(segment)]):
            if found.steps_before is None:
                found.steps_before = log.ledger.totals.steps - len(segment.steps)
            found.steps += len(hidden)
            found.taught += int((hidden["mode"] == Mode.TAKEOVER.value).sum())
            found.first_time = min(found.first_time, float(hidden["time"].min()))
            found.last_time = max(found.last_time, float(hidden["time"].max()))
    return found


def _may_be_spooled(rule: Retraction, decisions: Decisions) -> bool:
    """Whether it names a person or a real robot, whose steps may not be in the log yet."""
    if rule.operator is not None:
        return any(entry["what"] == "claim" and entry["by"] == rule.operator for entry in decisions.entries)
    return any(robot in decisions.standing.robots for robot in rule.robots or ())


def _warn_of_channels(folder: RunFolder, decisions: Decisions, since: float) -> None:
    """No retraction moves what a person has chosen."""
    standing, kept = decisions.standing, Versions(folder.weights, decisions).describe()
    for channel, version in (("stable", (standing.stable or [0])[-1]), ("latest", standing.pinned)):
        if version in kept and kept[version]["time"] > since and kept[version]["updates"]:
            logger.warning(
                f"{channel} stays at version {version}, which may have learned these steps; "
                f"to move it: setfleet weights rollback {folder.path} VERSION --channel {channel}"
            )


def restore(run: PathLike, retraction: int, by: str | None = None) -> None:
    """Undoes a retraction. A learner that was rewound stays so, and learns those steps again."""
    _, decisions = _open(run)
    if retraction not in (standing := decisions.standing.retractions):
        raise InputError(
            f"there is no retraction {retraction}; in force: {', '.join(map(str, standing)) or 'none'}"
        )
    decisions.record("restore", by or getpass.getuser(), retraction=retraction)


def read_decisions(run: PathLike) -> list[dict[str, Any]]:
    """Who did what, oldest first."""
    return _open(run)[1].entries
