"""What a run keeps learning from when it starts from another, since a few corrections would erase it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from setfleet.deploy.decisions import Decisions
from setfleet.system.configuration.config import RunConfig
from setfleet.system.data.files import data_info
from setfleet.system.runs import read_config
from setfleet.system.storage.journal import logger
from setfleet.system.storage.run_folder import RunFolder


def inherited_sources(config: RunConfig) -> list[dict[str, Any]]:
    """Each taught step is as likely as any other. Together they weigh as much as the new corrections."""
    origin = RunFolder(config.init or "")
    if not config.init or not origin.config.is_file():
        return []
    earlier = read_config(origin)
    logs = list(_trusted_recordings(origin, earlier))
    if config.port is not None:  # simulated teachers soon give new corrections, but people do not
        if _is_in_doubt(origin, earlier):
            logger.warning(f"the corrections of {origin.path} are left out, since some are in doubt")
        else:
            logs.append(origin.log)
    infos = {str(log.absolute()): data_info(log) for log in logs if log.exists()}
    steps = {path: info["demonstrated_steps"] + info["corrected_steps"] for path, info in infos.items()}
    return [{"path": path, "weight": count / sum(steps.values())} for path, count in steps.items() if count]


def _trusted_recordings(run: RunFolder, config: RunConfig) -> Iterator[Path]:
    for number, source in enumerate(config.data):
        if source.path and source.weight and not (source.is_restricted or source.play):
            original = Path(source.path)
            is_whole_log = original.name == run.log.name and not (source.mapping or source.episodes)
            # Unlike the run's copy, an earlier run's own log follows later retractions.
            yield original if is_whole_log and original.exists() else run.source_log(number)


def _is_in_doubt(run: RunFolder, config: RunConfig) -> bool:
    has_poor_teacher = any(one.teacher and (one.is_restricted or not one.weight) for one in config.data)
    return Decisions(run.decisions).standing.holds_back_weights or has_poor_teacher
