"""Unassisted success during a run, and the decision that it is high enough to stop."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from setfleet.core.seeds import Stream, derive_seed
from setfleet.policy.bundle import Bundle
from setfleet.system.components import build_evaluator
from setfleet.system.context import RunContext

EVALUATOR = "evaluator"
_Z = 1.959964  # 95% of a normal distribution lies within this many standard deviations


def wilson_interval(successes: int, episodes: int) -> tuple[float, float]:
    # SciPy has this too, but scipy.stats takes a second to import.
    centre = (successes + _Z**2 / 2) / (episodes + _Z**2)
    spread = _Z * math.sqrt(successes * (episodes - successes) / episodes + _Z**2 / 4) / (episodes + _Z**2)
    return round(max(0.0, centre - spread), 4), round(min(1.0, centre + spread), 4)


@dataclass
class Trial:
    """One frozen version of the weights, and how its episodes went."""

    bundle: Bundle
    effort: dict[str, float]  # what the run had spent when these weights were published
    final: bool
    outcomes: list[bool] = field(default_factory=list)

    @property
    def success(self) -> float:
        return sum(self.outcomes) / len(self.outcomes)

    @property
    def interval(self) -> tuple[float, float]:
        return wilson_interval(sum(self.outcomes), len(self.outcomes))


class Evaluation:
    """Looks at a few episodes every so many updates, and at more while they could meet the target."""

    def __init__(
        self, run: RunContext, evaluated_updates: int, effort: Callable[[], dict[str, float]]
    ) -> None:
        self.evaluated_updates = evaluated_updates
        self.latest: Trial | None = None
        self.passed: Trial | None = None
        self._run = run
        self._effort = effort
        self._trial: Trial | None = None
        run.supervisor.add(EVALUATOR, lambda: (build_evaluator, run.config), steady=False)

    @property
    def confirming(self) -> bool:
        """A first look went well. More teaching may well be wasted, so simulated robots wait."""
        return bool(self._trial and self._trial.outcomes)

    @property
    def busy(self) -> bool:
        return self._trial is not None

    def begin_final(self) -> None:
        """Drops any trial in progress for one of the newest weights."""
        bundle, wanted = self._run.broadcast.bundle, self._run.config.evaluation.final_episodes
        self._trial = Trial(bundle, self._effort(), final=True) if bundle and wanted else None

    def dispatch(self) -> bool:
        run, bundle, every = self._run, self._run.broadcast.bundle, self._run.config.evaluation.every
        if not bundle or not run.supervisor.is_idle(EVALUATOR):
            return False
        if not self._trial and bundle.updates // every > self.evaluated_updates // every:
            self._trial = Trial(bundle, self._effort(), final=False)
        if not (trial := self._trial):
            return False
        done = len(trial.outcomes)
        episodes = range(done, min(done + run.config.evaluation.episodes, self._episodes_wanted(trial)))
        seeds = [derive_seed(Stream.STOPPING, run.config.seed, trial.bundle.updates, n) for n in episodes]
        run.supervisor.submit(EVALUATOR, "evaluate", trial.bundle, seeds, then=partial(self._scored, trial))
        return True

    def _episodes_wanted(self, trial: Trial) -> int:
        config = self._run.config
        if trial.final:
            return config.evaluation.final_episodes
        return config.evaluation.confirm_episodes if self._could_pass(trial) else config.evaluation.episodes

    def _could_pass(self, trial: Trial) -> bool:
        target, episodes = self._run.config.stop_at_success, self._run.config.evaluation.confirm_episodes
        return target is not None and (episodes - trial.outcomes.count(False)) / episodes >= target

    def _scored(self, trial: Trial, outcomes: list[bool]) -> None:
        trial.outcomes += outcomes
        if trial is not self._trial or len(trial.outcomes) < self._episodes_wanted(trial):
            return
        self._trial, self.latest = None, trial
        if not trial.final:
            if self._could_pass(trial):
                self.passed = trial
            else:
                self.evaluated_updates = trial.bundle.updates
        low, high = trial.interval
        row = {
            **trial.effort,
            "updates": trial.bundle.updates,
            "weight_version": trial.bundle.version,
            "success": round(trial.success, 4),
            "success_low": low,
            "success_high": high,
            "evaluated_episodes": len(trial.outcomes),
        }
        self._run.journal.attempt("the results", lambda: self._run.journal.add_result(row))
