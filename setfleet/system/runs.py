"""What can be done with a run from outside it: load its policy and log, watch it, steer it."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from setfleet.core.errors import InputError, RunError
from setfleet.core.files import PathLike, read_json, read_toml, write_json
from setfleet.deploy.decisions import Decisions
from setfleet.deploy.versions import Versions
from setfleet.policy.bundle import Bundle
from setfleet.replay.log import LogReader
from setfleet.settings import Compute, Precision
from setfleet.system.configuration.config import MAX_ROBOTS, RunConfig, resolve_stored
from setfleet.system.configuration.presets import HUMAN
from setfleet.system.storage.run_folder import RunFolder

if TYPE_CHECKING:
    from setfleet.policy.planner import Planner

_POLL_SECONDS = 0.1


def bundle_path(run: PathLike) -> Path:
    """A bundle file itself, or a run's policy. Weights that were rolled back or rejected are not that."""
    if (path := Path(run).expanduser()).is_file():
        return path
    folder = RunFolder.existing(run)
    decisions = Decisions(folder.decisions)
    if decisions.standing.holds_back_weights:
        versions = Versions(folder.weights, decisions)
        return versions.path(versions.latest())
    if not folder.policy.exists():
        raise InputError(f"{folder.path} has no {folder.policy.name}; --resume writes it from a checkpoint")
    return folder.policy


def folder_of(run: PathLike) -> RunFolder:
    """A run folder itself, or the one that a bundle file is in."""
    path = Path(run).expanduser()
    around = path.absolute().parents[:2] if path.is_file() else ()
    return RunFolder.existing(next((one for one in around if RunFolder(one).log.is_file()), path))


def read_config(folder: RunFolder, **here: Any) -> RunConfig:
    """For use on this machine, which may not be the one that the run was trained on."""
    return resolve_stored(read_toml(folder.config), {"device": "auto", "precision": "auto", **here})


def read_bundle(run: PathLike) -> Bundle:
    return Bundle.read(bundle_path(run))


def load_policy(
    run: PathLike, device: str = "cpu", precision: Precision = "fp32", compile: bool = False
) -> "Planner":
    """The trained policy of a run folder or bundle file. Call its `plan` with a list of observations."""
    bundle = read_bundle(run)
    from setfleet.policy.planner import Planner

    return Planner(bundle, Compute(device, precision, compile))


def read_mentor(folder: RunFolder) -> Bundle | None:
    """The trained policy that teaches in this run, if one does."""
    return Bundle.read(folder.mentor) if folder.mentor.exists() else None


def read_log(run: PathLike) -> LogReader:
    """The segments of a run folder or log file, in the order of writing."""
    folder = RunFolder(run)
    return LogReader(folder.path if folder.path.is_file() else folder.log)


def status(run: PathLike) -> dict[str, Any]:
    """The run's summary. Its `state` is "killed" if it died without writing a last one."""
    folder = RunFolder.existing(run)
    running = folder.is_running()  # first, since a run writes its last summary before it lets go
    summary: dict[str, Any] | None = read_json(folder.summary, default=None)
    if summary is None:
        raise InputError(f"{folder.path} has no summary yet")
    if summary["state"] in ("running", "stopping") and not running:
        summary["state"] = "killed"
    return summary


def scale(run: PathLike, robots: int) -> None:
    """Asks a running run to go on with this many robots."""
    if not 1 <= robots <= MAX_ROBOTS:
        raise InputError(f"robots must be from 1 to {MAX_ROBOTS}")
    folder = _running(run)
    config = read_config(folder)
    if config.is_offline:
        raise InputError(f"{folder.path} learns from data alone; to add robots, start a run with --init")
    if config.spec or config.teacher.name == HUMAN:
        raise InputError(
            f"the robots of {folder.path} join through its gateway; start one with `setfleet robot`"
        )
    write_json(folder.robots_request, int(robots))


def stop(run: PathLike) -> dict[str, Any]:
    """Asks a running run to save and end, waits for that, and returns its summary."""
    folder = _running(run)
    while folder.is_running():
        try:
            folder.stop_request.touch()
        except OSError as error:
            raise RunError(
                f"cannot write to {folder.path}: {error.strerror}; press Ctrl-C in the run"
            ) from error
        if blocked := read_json(folder.summary, default={}).get("cannot_write"):
            raise RunError(f"the run cannot write {blocked[0]}; it will end once it can, or on Ctrl-C")
        time.sleep(_POLL_SECONDS)
    folder.stop_request.unlink(missing_ok=True)
    return status(run)


def _running(run: PathLike) -> RunFolder:
    folder = RunFolder.existing(run)
    if not folder.is_running():
        raise InputError(f"{folder.path} is not running")
    return folder
