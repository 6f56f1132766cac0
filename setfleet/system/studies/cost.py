"""What a study's remaining runs will cost: bounds from their budgets, and a time from measurements."""

import math
import tempfile
import time
from statistics import fmean
from typing import Any, NamedTuple

from setfleet.core.errors import SetfleetError, describe
from setfleet.system.configuration.config import LIMITS, RunConfig
from setfleet.system.storage.journal import logger
from setfleet.system.storage.run_folder import Summary
from setfleet.system.studies.folder import Outcome
from setfleet.system.studies.job import budgets
from setfleet.system.studies.plan import PlannedRun
from setfleet.system.training import train
from setfleet.system.trials.testing import evaluate

_PILOT_SECONDS, _PILOT_EPISODES, _ALL_PILOTS_SECONDS = 4.0, 5, 45.0
_COUNTS = ("teacher_steps", "operator_steps", "episodes", "updates", "seconds")
_MEASURED = "the time that other seeds took"
_PILOTED = (
    f"a {_PILOT_SECONDS:g} s pilot on this machine, scaled to the whole budget; a run changes pace as it "
    "learns, and may stop early, so this can be off by a factor of two or more"
)


class _Pace(NamedTuple):
    per_second: dict[str, float]  # by the summary's keys
    start_seconds: float
    episode_seconds: float  # of evaluation


def estimate_cost(runs: list[PlannedRun], finished: dict[str, Outcome], jobs: int | None) -> dict[str, Any]:
    """The times cover the `estimated_runs` only. `basis` counts the runs by what their time rests on."""
    import joblib

    to_do = [run for run in runs if run.entry.name not in finished]
    taken: dict[str, list[float]] = {}
    for run in runs:
        if outcome := finished.get(run.entry.name):
            taken.setdefault(run.entry.place.label, []).append(outcome.seconds)
    pilots = _Pilots()
    times = []
    basis = dict[str, int]()
    for run in to_do:
        others = taken.get(run.entry.place.label)
        seconds, reason = (fmean(others), _MEASURED) if others else pilots.estimate(run)
        basis[reason] = basis.get(reason, 0) + 1
        times += [] if seconds is None else [seconds]
    jobs = jobs or max(1, joblib.cpu_count() // max(run.config.threads or 1 for run in runs))
    limits = [budgets(run.recipe.settings) for run in to_do]
    shared = [key for key in LIMITS if limits and all(key in own for own in limits)]
    return {
        "runs": len(to_do),
        "budgets": {key: sum(own[key] for own in limits) for key in shared},
        "evaluation_episodes": sum(map(_evaluation_episodes, to_do)),
        "estimated_runs": len(times),
        "core_seconds": round(sum(times)),
        "jobs": jobs,
        "seconds": round(max([sum(times) / jobs, *times])),
        "basis": basis,
    }


def _evaluation_episodes(run: PlannedRun) -> int:
    protocol = run.recipe.protocol
    return protocol.eval_episodes + (protocol.points - 1) * protocol.point_episodes


class _Pilots:
    """One for each kind of run, for as long as a user will wait."""

    def __init__(self) -> None:
        self._paces: dict[str, _Pace | str] = {}
        self._deadline = time.monotonic() + _ALL_PILOTS_SECONDS

    def estimate(self, run: PlannedRun) -> tuple[float | None, str]:
        kind = _kind(run.config)
        if kind not in self._paces:
            self._paces[kind] = self._measure(run)
        if isinstance(pace := self._paces[kind], str):
            return None, f"nothing: {pace}"
        rates = {f"max_{key}": rate for key, rate in pace.per_second.items() if rate}
        limits = budgets(run.recipe.settings).items()
        training = min((limit / rates[key] for key, limit in limits if key in rates), default=math.inf)
        if training == math.inf:
            return None, "nothing: the pilot made no progress towards a budget"
        return pace.start_seconds + training + pace.episode_seconds * _evaluation_episodes(run), _PILOTED

    def _measure(self, run: PlannedRun) -> _Pace | str:
        if run.config.policy.is_large or not run.config.lockstep:
            return "a large network, or a run that is not lockstep, takes too long to pilot"
        if time.monotonic() > self._deadline:
            return f"the {_ALL_PILOTS_SECONDS:g} s for pilots were spent"
        logger.info(f"timing {run.entry.place.label}")
        was_disabled, logger.disabled = logger.disabled, True
        try:
            return _pilot({key: value for key, value in run.recipe.settings.items() if key not in LIMITS})
        except SetfleetError as error:
            return f"the pilot failed: {describe(error)}"
        finally:
            logger.disabled = was_disabled


def _kind(config: RunConfig) -> str:
    """Runs of one kind go at about one pace."""
    alike = {"task", "obs", "method", "robots", "policy", "pacing", "lockstep"}
    return config.teacher.name + config.model_dump_json(include=alike)


def _pilot(settings: dict[str, Any]) -> _Pace:
    """A first run finds how long starting takes, and the second is timed from its first update on."""
    seen: list[Summary] = []
    with tempfile.TemporaryDirectory(prefix="setfleet-pilot-") as out:
        starting = train(out=out, **settings, max_updates=1, max_seconds=_ALL_PILOTS_SECONDS)["seconds"]
        last = train(out=out, resume=True, max_seconds=2 * starting + _PILOT_SECONDS, on_progress=seen.append)
        started = time.monotonic()
        evaluate(out, _PILOT_EPISODES)
        episode_seconds = (time.monotonic() - started) / _PILOT_EPISODES
    first = next((summary for summary in seen if summary["updates_since_start"]), last)
    seconds = max(last["seconds"] - first["seconds"], 1e-3)
    return _Pace({key: (last[key] - first[key]) / seconds for key in _COUNTS}, starting, episode_seconds)
