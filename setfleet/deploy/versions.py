"""The versions of the weights that a channel can be pointed at."""

import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from setfleet.core.errors import FormatError, InputError, unknown_name
from setfleet.core.files import thin_out, write_atomically
from setfleet.deploy.decisions import Decisions
from setfleet.deploy.wire import CHANNELS
from setfleet.policy import tensor_file
from setfleet.policy.bundle import Bundle

_MAX_KEPT = 64


class Versions:
    """The gateway keeps some of the versions that pass its gate. `others` are more files to choose from."""

    def __init__(
        self, folder: Path, decisions: Decisions, others: Iterable[tuple[Path, Callable[[Path], Bundle]]] = ()
    ) -> None:
        self._folder = folder
        self._decisions = decisions
        self._others = dict(others)

    def keep(self, bundle: Bundle) -> None:
        self._folder.mkdir(exist_ok=True)
        write_atomically(new := self.path(bundle.version), bundle.encode())
        self._decisions.refresh()
        standing = self._decisions.standing
        chosen = {self.path(version) for version in (standing.pinned or 0, *standing.stable)}
        thin_out([path for path in self._kept() if path not in chosen and path != new], _MAX_KEPT)

    def read(self, version: int) -> Bundle:
        return Bundle.read(self.path(version))

    def newest_kept(self) -> Bundle | None:
        for path in reversed(self._kept()):
            with suppress(FormatError):
                if not self._decisions.standing.is_withdrawn(int(path.stem)):
                    return Bundle.read(path)
        return None

    def describe(self) -> dict[int, dict[str, Any]]:
        """By version, oldest first."""
        found = {}
        for path in (*self._others, *self._kept()):
            with suppress(FormatError, FileNotFoundError):
                stored = tensor_file.peek(path)
                found[stored["version"]] = {
                    "updates": stored["updates"],
                    "time": path.stat().st_mtime,
                    "file": str(path),
                    "withdrawn": self._decisions.standing.is_withdrawn(stored["version"]),
                }
        return dict(sorted(found.items()))

    def promote(self, by: str, version: int | None = None) -> int:
        """By default, what `latest` points at."""
        version = self._secured(version if version is not None else self.latest())
        return int(self._decisions.record("promote", by, version=version)["version"])

    def rollback(self, by: str, version: int | None, channel: str, in_use: int | None) -> int:
        """By default, to the version before the one that the channel points at, or before `in_use`."""
        if channel not in CHANNELS:
            raise InputError(unknown_name("channel", channel, CHANNELS))
        if version is None:
            standing = self._decisions.standing
            present = standing.pinned or in_use or self.latest()
            earlier = (
                standing.stable[:-1] if channel == "stable" else [v for v in self._sound() if v < present]
            )
            if not earlier:
                raise InputError(f"{channel} has no earlier version to go back to")
            version = earlier[-1]
        return int(
            self._decisions.record("rollback", by, channel=channel, version=self._secured(version))["version"]
        )

    def unpin(self, by: str) -> None:
        if self._decisions.standing.pinned is None:
            raise InputError("latest is not pinned")
        self._decisions.record("unpin", by)

    def latest(self) -> int:
        """The pinned version, or else the newest."""
        if not (version := self._decisions.standing.pinned or max(self._sound(), default=0)):
            raise InputError("the run has no weights to choose from yet")
        return version

    def _sound(self) -> list[int]:
        return [version for version, described in self.describe().items() if not described["withdrawn"]]

    def load(self, version: int) -> Bundle:
        """Any that `describe` lists."""
        if not (described := self.describe().get(version)):
            raise InputError(f"version {version} is not kept; `setfleet weights list` shows those that are")
        path = Path(described["file"])
        bundle = self._others.get(path, Bundle.read)(path)
        bundle.verify(bundle.spec)
        if bundle.version != version:
            raise InputError(f"the run has just replaced version {version}; try again")
        return bundle

    def _secured(self, version: int) -> int:
        """Once it is known to be whole, and is among the kept ones."""
        bundle = self.load(version)
        if not self.path(version).exists():
            self.keep(bundle)
        if self._decisions.standing.is_withdrawn(version):
            logging.getLogger("setfleet").warning(f"version {version} has learned steps that are retracted")
        return version

    def _kept(self) -> list[Path]:
        return sorted(self._folder.glob("[0-9]" * 10 + ".safetensors"))

    def path(self, version: int) -> Path:
        return self._folder / f"{version:010d}.safetensors"
