"""`setfleet serve`: one version of a policy behind a gateway, with no Ray, no learner and no log."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from setfleet.core.errors import InputError
from setfleet.core.files import PathLike
from setfleet.core.tokens import ROLES
from setfleet.deploy.gateway.access import Keys, base_url, listen
from setfleet.deploy.gateway.news import Opening
from setfleet.policy.bundle import Bundle
from setfleet.system.components import build_gateway
from setfleet.system.configuration.config import resolve
from setfleet.system.processes.interrupts import Interrupts
from setfleet.system.runs import read_bundle
from setfleet.system.shifts.weights import open_versions
from setfleet.system.storage.journal import logger
from setfleet.system.storage.run_folder import RunFolder


def _state_folder(run: PathLike) -> RunFolder:
    """A bundle file has its keys and stops in a folder beside it."""
    path = RunFolder(run).path
    return RunFolder(f"{path}.gateway") if path.is_file() else RunFolder.existing(run)


def _keys(folder: RunFolder) -> Keys:
    try:
        folder.path.mkdir(exist_ok=True)
        return Keys.of(folder.keys)
    except OSError as error:
        raise InputError(f"cannot keep the gateway's keys in {folder.path}: {error.strerror}") from error


def tokens(run: PathLike) -> dict[str, str]:
    """By role. Whoever can read the run folder can have them."""
    keys = _keys(_state_folder(run))
    return {role: keys.token(role) for role in ROLES}


def _chosen_bundle(run: PathLike, version: int | None) -> Bundle:
    if RunFolder(run).path.is_file():
        if version is not None:
            raise InputError("a bundle file holds one version, so it takes no --version")
        return read_bundle(run)
    versions, decisions = open_versions(run)
    stable = decisions.standing.stable
    if version is None and not stable and decisions.standing.pinned is None and not decisions.standing.robots:
        return read_bundle(run)
    return versions.load(version if version is not None else stable[-1] if stable else versions.latest())


@contextmanager
def serving(
    run: PathLike, port: int = 8000, version: int | None = None, device: str = "auto", **gateway: Any
) -> Iterator[dict[str, Any]]:
    """Serves while the block runs, and yields its `url`, `port`, `weight_version` and `tokens`.

    By default the version is that of `stable`, else the pinned one, else the run's policy. `gateway` takes
    the keys of `[gateway]`.
    """
    folder = _state_folder(run)
    bundle = _chosen_bundle(run, version)
    given = {"task": "served", "port": port, "device": device, "gateway": gateway}
    config = resolve(given | {"policy": bundle.settings.model_dump(), "learner": {"target_time": 0}})
    listen(config.gateway, port).close()  # refuses before torch is loaded
    opening = Opening(
        spec=bundle.spec,
        policy=bundle.settings,
        settings=config.gateway,
        port=port,
        keys=_keys(folder),
        decisions=folder.decisions,
        versions=folder.weights,
        compute=config.planner_compute._replace(compile=False),
    )
    with closing(build_gateway(opening, bundle)) as server:
        url = base_url(config.gateway, server.port)
        yield {"url": url, "port": server.port, "weight_version": bundle.version, "tokens": tokens(run)}


def serve(run: PathLike, **options: Any) -> None:
    """`serving`, until Ctrl-C or SIGTERM."""
    with Interrupts() as interrupts, serving(run, **options) as served:
        logger.info(f"serving version {served['weight_version']} at {served['url']}")
        logger.info(f"console: {served['url']}/#token={served['tokens']['operator']}")
        logger.info(f"for robots and openpi clients: setfleet tokens {run}")
        while not interrupts.received():
            time.sleep(0.1)
