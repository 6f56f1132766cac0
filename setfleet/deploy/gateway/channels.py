"""Keeps loaded the versions that the channels point at. Loading has a thread of its own, so plans go on."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from setfleet.core.arrays import Array, Rows
from setfleet.core.errors import FormatError, describe
from setfleet.core.spec import TaskSpec
from setfleet.deploy.decisions import Decisions
from setfleet.deploy.gateway.gate import objection, probe
from setfleet.deploy.versions import Versions
from setfleet.policy.bundle import Bundle
from setfleet.policy.planner import Planner
from setfleet.settings import Compute

_LOOK_SECONDS = 0.05
_KEEP_SECONDS = 10.0
_UNUSED_SECONDS = 60.0


@dataclass
class Loaded:
    planner: Planner
    lock: threading.Lock = field(default_factory=threading.Lock)
    used_at: float = field(default_factory=time.monotonic)


class Pinned:
    """One version for every channel, for good."""

    def __init__(self, bundle: Bundle, compute: Compute) -> None:
        self._loaded = Loaded(Planner(bundle, compute))

    def find(self, channel: str, in_use: int | None) -> Loaded | str:
        return self._loaded

    def describe(self) -> dict[str, object]:
        return {"latest": self._loaded.planner.weight_version, "fixed": True}

    def close(self) -> None:
        pass


class Channels:
    def __init__(
        self,
        spec: TaskSpec,
        compute: Compute,
        max_drift: float,
        decisions: Decisions,
        versions: Versions,
        notify: Callable[[str], None],
    ) -> None:
        self.rejected = 0
        self.probes: Rows | None = None
        self._spec, self._compute, self._max_drift = spec, compute, max_drift
        self._decisions, self._versions, self._notify = decisions, versions, notify
        self._offered: Bundle | None = None
        self._judged = 0  # the last version to be
        self._accepted: Bundle | None = None
        self._latest: Loaded | None = None
        self._spare: Loaded | None = None  # takes each new version, until that has passed
        self._chosen: dict[int, Loaded | str] = {}  # by version; or why it cannot be loaded
        self._probed: tuple[Rows, Array] | None = None  # the accepted version's plans on those windows
        self._kept, self._next_keep, self._problem = 0, 0.0, ""
        self._wake = threading.Event()
        self._closed = False
        self._retractions = set(decisions.standing.retractions)
        self._start_from_kept()
        self._load_chosen()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def offer(self, bundle: Bundle) -> None:
        self._offered = bundle
        self._wake.set()

    def find(self, channel: str, in_use: int | None) -> Loaded | str:
        """The planner for a robot, or why there is none.

        On `stable`, a robot keeps the version `in_use` to the end of its episode, unless it was rolled back.
        """
        standing, stable = self._decisions.standing, self._decisions.standing.stable
        if channel == "latest" and standing.pinned is None:
            return self._latest or "has no weights yet"
        if channel == "stable" and not stable:
            return "follows stable, to which no version has been promoted"
        if channel == "latest":
            wanted = standing.pinned
        else:
            wanted = in_use if in_use in stable and in_use in self._chosen else stable[-1]
        found = self._chosen.get(wanted or 0, "waits for its weights to load")
        if isinstance(found, Loaded):
            found.used_at = time.monotonic()
        return found

    @property
    def accepted_version(self) -> int | None:
        return self._accepted.version if self._accepted else None

    def describe(self) -> dict[str, object]:
        standing = self._decisions.standing
        return {
            "latest": standing.pinned or self.accepted_version,
            "pinned": standing.pinned is not None,
            "stable": standing.stable[-1] if standing.stable else None,
            "withdrawn": [
                v for v in (standing.pinned, *standing.stable[-1:]) if v and standing.is_withdrawn(v)
            ],
            "rejected": self.rejected,
            "gate_is_shut": standing.gate_is_shut,
        }

    def keep_accepted(self) -> None:
        if (bundle := self._accepted) and bundle.version != self._kept:
            self._kept = bundle.version
            started = time.monotonic()
            self._versions.keep(bundle)
            self._next_keep = started + max(_KEEP_SECONDS, 20 * (time.monotonic() - started))

    def close(self) -> None:
        self._closed = True
        self._thread.join()

    def _work(self) -> None:
        while not self._closed:
            self._wake.wait(_LOOK_SECONDS)
            self._wake.clear()
            for step in (self._follow_retractions, self._load_chosen, self._judge, self._keep_if_due):
                try:
                    step()
                except Exception as error:  # the robots keep the weights that they have
                    if (problem := f"weight channels: {describe(error)}") != self._problem:
                        logging.getLogger("setfleet").debug(problem, exc_info=True)
                        self._notify(problem)
                    self._problem = problem

    def _start_from_kept(self) -> None:
        """So that the first version after a restart or a rewind is judged too."""
        bundle = self._versions.newest_kept()
        self._latest = self._load(bundle) if bundle else None
        self._accepted = bundle
        self._probed = None
        self._kept = bundle.version if bundle else 0

    def _follow_retractions(self) -> None:
        """Neither retracted corrections nor the weights that learned them may judge new versions."""
        self._decisions.refresh()
        standing = self._decisions.standing
        if self._retractions != (retractions := set(standing.retractions)):
            self._retractions, self.probes = retractions, None
        if self._accepted and standing.is_withdrawn(self._accepted.version):
            self._latest = None
            self._start_from_kept()

    def _keep_if_due(self) -> None:
        if time.monotonic() >= self._next_keep:
            self.keep_accepted()

    def _load(self, bundle: Bundle) -> Loaded:
        bundle.verify(self._spec)
        return Loaded(Planner(bundle, self._compute))

    def _load_chosen(self) -> None:
        standing = self._decisions.standing
        wanted = {version for version in (standing.pinned, *standing.stable[-1:]) if version is not None}
        for version in wanted - self._chosen.keys():
            try:
                self._chosen[version] = self._load(self._versions.read(version))
            except FormatError as error:  # robots hold, rather than run what a person has turned away from
                self._chosen[version] = f"cannot load version {version}"
                self._notify(str(error))
        for version in self._chosen.keys() - wanted:
            found = self._chosen[version]
            if isinstance(found, str) or time.monotonic() - found.used_at > _UNUSED_SECONDS:
                del self._chosen[version]

    def _judge(self) -> None:
        bundle, windows = self._offered, self.probes
        is_known = bundle and self._accepted and bundle.checksum == self._accepted.checksum
        if (
            not bundle
            or bundle.version == self._judged
            or (self._latest and windows is None and not is_known)
        ):
            return
        self._judged = bundle.version
        if self._decisions.standing.is_withdrawn(bundle.version):
            return
        try:
            self._spare = spare = self._spare or self._load(bundle)
            with spare.lock:
                spare.planner.swap(bundle)
                plans = None if windows is None else probe(spare.planner, windows)
            if self._latest and windows is not None and plans is not None:
                scale = bundle.settings.offset_scale
                if reason := objection(
                    self._present_plans(self._latest, windows), plans, windows, scale, self._max_drift
                ):
                    raise FormatError(f"weight version {bundle.version}: {reason}")
        except FormatError as error:
            self.rejected += 1
            if not self._decisions.standing.gate_is_shut:
                self._notify(f"real robots keep their weights; {error}")
                self._decisions.record("reject", "gate", version=bundle.version, reason=str(error))
            return
        self._latest, self._spare, self._accepted = spare, self._latest, bundle
        self._probed = None if windows is None or plans is None else (windows, plans)
        if self._decisions.standing.gate_is_shut:
            self._notify(f"weight version {bundle.version} has passed the gate")
            self._decisions.record("accept", "gate", version=bundle.version)

    def _present_plans(self, latest: Loaded, windows: Rows) -> Array:
        if not self._probed or self._probed[0] is not windows:
            with latest.lock:
                self._probed = windows, probe(latest.planner, windows)
        return self._probed[1]
