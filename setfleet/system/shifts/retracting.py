"""`setfleet data retract`: hides steps from learning, and leaves them in the log."""

import getpass
import re
import time
from dataclasses import asdict, replace
from datetime import datetime
from typing import Any

from setfleet.core.errors import InputError, unknown_name
from setfleet.core.files import PathLike
from setfleet.core.records import Mode
from setfleet.core.retraction import Retraction
from setfleet.deploy.decisions import Decisions
from setfleet.replay.log import LogReader
from setfleet.system.storage.run_folder import RunFolder

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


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
    steps = taught = 0
    log = LogReader(folder.log)
    teachers = set()
    steps_before = None
    newest = time.time()
    for segment in log:
        teachers.add(segment.teacher)
        if len(hidden := segment.steps[["mode", "time"]][rule.hides(segment)]):
            steps_before = (
                log.ledger.totals.steps - len(segment.steps) if steps_before is None else steps_before
            )
            steps = steps + len(hidden)
            taught = taught + int((hidden["mode"] == Mode.TAKEOVER.value).sum())
            newest = max(newest, float(hidden["time"].max()))  # a robot's clock may be ahead
    people = {entry["by"] for entry in decisions.entries if entry["what"] == "claim"}
    is_real = operator in people or (
        operator is None and bool(decisions.standing.robots.keys() & set(robots or ()))
    )
    if not steps and not is_real:  # a real robot's steps may still be in its spool
        unknown = operator is not None and operator not in teachers and teachers - {""}
        raise InputError(
            unknown_name("operator", operator or "", unknown) if unknown else "no logged step matches"
        )
    if (
        rule.until is None and episode is None
    ):  # this hides steps that are still in a spool, and no later ones
        rule = replace(rule, until=newest)
    counts = {"steps": steps, "teacher_steps": taught}
    if dry_run:
        return {"id": None, **counts}
    rewind_to = steps_before if rewind else None
    return decisions.record(
        "retract", by or getpass.getuser(), rule=asdict(rule), rewind_to=rewind_to, **counts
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
