"""Writes `summary.json`, which is all that the outside sees of a run in progress."""

import shutil
import time
from contextlib import suppress
from pathlib import Path

from setfleet.core.errors import FormatError
from setfleet.core.files import read_json, write_json
from setfleet.system.loop.context import RunContext
from setfleet.system.loop.evaluation import Evaluation
from setfleet.system.loop.fleet import Fleet
from setfleet.system.loop.learning import Learning
from setfleet.system.loop.real_fleet import RealFleet
from setfleet.system.loop.saving import Saving
from setfleet.system.storage.run_folder import Summary

# These take a while to be known again after a resume, so their last values stand until then.
_CARRIED_OVER: Summary = {
    "windows": 0,
    "success": None,
    "interval": None,
    "scores": {},
    "evaluated_episodes": 0,
    "evaluated_version": None,
}


def _free_bytes(folder: Path) -> int | None:
    with suppress(OSError):
        return shutil.disk_usage(folder).free
    return None


class Summariser:
    def __init__(
        self,
        run: RunContext,
        learning: Learning,
        fleet: Fleet,
        evaluation: Evaluation,
        saving: Saving,
        real: RealFleet | None,
    ) -> None:
        self._run, self._learning, self._fleet = run, learning, fleet
        self._evaluation, self._saving, self._real = evaluation, saving, real
        try:
            earlier = read_json(run.folder.summary, default={})
        except FormatError:
            earlier = {}  # it is not synced while a run goes on, so a power cut can empty it
        self._known = {key: earlier.get(key, default) for key, default in _CARRIED_OVER.items()}

    def write(self, state: str, effort: dict[str, float], durable: bool) -> Summary:
        run, learning, passed = self._run, self._learning, self._evaluation.passed
        bundle = passed.bundle if passed else run.broadcast.bundle
        self._known["windows"] = max(
            self._known["windows"], learning.replay.windows + learning.replay.stored_windows
        )
        if trial := self._evaluation.latest:
            score = trial.score
            self._known |= {key: score[key] for key in ("success", "interval", "scores")}
            self._known |= {
                "evaluated_episodes": score["episodes"],
                "evaluated_version": trial.bundle.version,
            }
        watcher = self._real if self._real and not self._fleet.robots else self._fleet.operators
        summary = {
            "run": str(run.folder.path),
            "task": run.config.task,
            "state": state,
            "engine": run.supervisor.layout.name,
            "replay": run.table,
            "robots": self._fleet.robots + (self._real.connected if self._real else 0),
            **effort,
            "successful_episodes": run.log.ledger.totals.successes,
            "aborted_episodes": run.log.ledger.totals.aborted_episodes,
            "takeover_share": self._fleet.takeover_share,
            "risk": watcher.mean_risk,
            "operators": self._fleet.operators.describe(self._fleet.robots),
            **self._known,
            "updates": learning.position.updates,
            "dropped_windows": {
                "evicted": max(0, learning.replay.windows - run.config.sets.capacity),
                "retracted": learning.replay.hidden,
                "after_a_gap": run.log.ledger.set_aside.total(),
            },
            "updates_since_start": learning.made,
            "skipped_updates": learning.skipped,
            "checkpoint_updates": self._saving.saved_updates,
            "backlog": learning.backlog,
            "forgiven_updates": learning.position.forgiven,
            "learner_seconds": {cause: round(seconds, 3) for cause, seconds in learning.seconds.items()},
            "loss": learning.loss,
            "set_radius": learning.set_radius,
            "inside_share": learning.inside_share,
            "weight_version": bundle.version if bundle else 0,
            "weight_updates": bundle.updates if bundle else 0,
            "weight_age": round(time.monotonic() - run.broadcast.published_at, 2) if bundle else None,
            "correction_to_effect_p95": run.effects.p95(),
            "logged": {str(robot): list(cursor) for robot, cursor in run.log.ledger.cursors.items()},
            "log_bytes": run.log.length,
            "disk_free_bytes": _free_bytes(run.folder.path),
            "metrics": run.metrics.url if run.metrics else None,
            "cannot_write": sorted(run.journal.failing),
            "retracted_steps": learning.replay.hidden,
            "gateway": self._real.summary if self._real else None,
            "workers": run.supervisor.describe(),
        }
        run.journal.attempt("the summary", lambda: write_json(run.folder.summary, summary, durable))
        return summary
