"""`setfleet weights`: points a run's channels at versions, whether or not it is running."""

import getpass
from typing import Any

from setfleet.core.files import PathLike, read_json
from setfleet.deploy.decisions import Decisions
from setfleet.deploy.versions import Versions
from setfleet.policy.bundle import Bundle
from setfleet.system.storage.checkpoints import Checkpoint, CheckpointStore
from setfleet.system.storage.run_folder import RunFolder


def open_versions(run: PathLike) -> tuple[Versions, Decisions]:
    """Once a real robot has joined, only versions that have passed its gate can be chosen."""
    folder = RunFolder.existing(run)
    decisions = Decisions(folder.decisions)
    store = CheckpointStore(folder.checkpoints, 2, print)
    others: list[Any] = []
    if not decisions.standing.robots:
        others += [
            (path, lambda path: Checkpoint.read(path).learner.bundle)
            for path in (*store.milestones(), *store.paths())
        ]
        others.append((folder.policy, Bundle.read))
    return Versions(folder.weights, decisions, others), decisions


def list_weights(run: PathLike) -> dict[str, Any]:
    """`latest` is null unless it is pinned, and then follows the learner."""
    versions, decisions = open_versions(run)
    standing = decisions.standing
    return {
        "versions": [{"version": version, **described} for version, described in versions.describe().items()],
        "latest": standing.pinned,
        "stable": standing.stable[-1] if standing.stable else None,
    }


def promote(run: PathLike, version: int | None = None, by: str | None = None) -> int:
    """Points `stable` at a version, by default the newest or the pinned one, and returns that."""
    return open_versions(run)[0].promote(by or getpass.getuser(), version)


def rollback(
    run: PathLike, version: int | None = None, channel: str = "latest", by: str | None = None
) -> int:
    """Moves a channel back, by default by one kept version, and returns that. `latest` stays there."""
    versions = open_versions(run)[0]
    summary = read_json(RunFolder(run).summary, default={})
    in_use = (
        summary["gateway"]["weights"]["latest"] if summary.get("gateway") else summary.get("weight_version")
    )
    return versions.rollback(by or getpass.getuser(), version, channel, in_use)


def unpin(run: PathLike, by: str | None = None) -> None:
    """Lets `latest` follow the learner again."""
    open_versions(run)[0].unpin(by or getpass.getuser())
