"""Unassisted success during a run, and the decision that it is high enough to stop."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from setfleet.actors.messages import Result
from setfleet.core.calibrating import calibrate
from setfleet.core.seeds import Stream, derive_seed
from setfleet.policy.bundle import Bundle
from setfleet.system.components import build_evaluator
from setfleet.system.loop.context import RunContext
from setfleet.system.trials.scoring import score

EVALUATOR = "evaluator"
_FEWEST_ROLLOUTS = 10
_CALL_SECONDS = 0.5  # so that lockstep, which waits for each call, still answers Ctrl-C


@dataclass
class Trial:
    """One frozen version of the weights, and how its episodes went."""

    bundle: Bundle
    shared: Any  # the layout's stand-in for the bundle
    effort: dict[str, float]  # what the run had spent when these weights were published
    final: bool
    results: list[Result] = field(default_factory=list)
    handed_out: int = 0  # episodes
    shares: dict[str, range] = field(default_factory=dict)  # by worker: the episodes that it still owes

    @property
    def score(self) -> dict[str, Any]:
        return score(self.results)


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
        if run.config.has_simulator:
            run.supervisor.add(EVALUATOR, lambda: (build_evaluator, run.config, run.spec), steady=False)

    @property
    def confirming(self) -> bool:
        """A first look went well. More teaching may well be wasted, so simulated robots wait."""
        return bool(self._trial and self._trial.results)

    @property
    def busy(self) -> bool:
        return self._trial is not None

    def calibrated(self, trial: Trial) -> Bundle:
        """Its own unassisted episodes say more about false alarms than the log's, if enough succeeded."""
        traces = [result.trace for result in trial.results if result.trace]
        if sum(trace.success for trace in traces) < _FEWEST_ROLLOUTS:
            return trial.bundle
        found = calibrate(traces, self._run.config.help.false_alarms, "rollouts", trial.bundle.updates)
        return replace(trial.bundle, calibration=found)

    def begin_again(self, updates: int) -> None:
        """After the learner has gone back to so many updates."""
        self._trial = self.passed = None
        self.evaluated_updates = updates

    def begin_final(self) -> None:
        """Drops any trial in progress for one of the newest weights."""
        config = self._run.config
        self._trial = (
            self._new_trial(final=True) if config.evaluation.final_episodes and config.has_simulator else None
        )

    def dispatch(self, helpers: list[str]) -> bool:
        """`helpers` are workers that may share the episodes of a trial that robots are waiting for."""
        run, bundle, every = self._run, self._run.broadcast.bundle, self._run.config.evaluation.every
        is_due = (
            bundle and run.config.has_simulator and bundle.updates // every > self.evaluated_updates // every
        )
        if is_due and not self._trial and run.supervisor.is_idle(EVALUATOR):
            self._trial = self._new_trial(final=False)
        if not (trial := self._trial):
            return False
        workers = [EVALUATOR, *(helpers if trial.results or trial.final else [])]
        return sum(self._hand_out(trial, name) for name in workers if run.supervisor.is_idle(name)) > 0

    def _hand_out(self, trial: Trial, worker: str) -> bool:
        run, first = self._run, trial.handed_out
        if worker not in trial.shares:
            wanted = self._episodes_wanted(trial)
            trial.handed_out = max(first, min(first + run.config.evaluation.episodes, wanted))
            if trial.handed_out == first:
                return False
            trial.shares[worker] = range(first, trial.handed_out)
        updates = trial.bundle.updates
        seeds = [derive_seed(Stream.STOPPING, run.config.seed, updates, n) for n in trial.shares[worker]]
        then = partial(self._scored, trial, worker)
        run.supervisor.submit(worker, "evaluate", trial.shared, seeds, _CALL_SECONDS, then=then)
        return True

    def _new_trial(self, final: bool) -> Trial:
        broadcast = self._run.broadcast
        assert broadcast.bundle
        return Trial(broadcast.bundle, broadcast.shared, self._effort(), final)

    def _episodes_wanted(self, trial: Trial) -> int:
        config = self._run.config
        if trial.final:
            return config.evaluation.final_episodes
        return config.evaluation.confirm_episodes if self._could_pass(trial) else config.evaluation.episodes

    def _could_pass(self, trial: Trial) -> bool:
        target, episodes = self._run.config.stop_at_success, self._run.config.evaluation.confirm_episodes
        failures = sum(not result.success for result in trial.results)
        likely_at_most = trial.score["interval"][1] if trial.results else 1.0
        return target is not None and min((episodes - failures) / episodes, likely_at_most) >= target

    def _scored(self, trial: Trial, worker: str, results: list[Result] | None) -> None:
        journal = self._run.journal
        for problem in {result.problem for result in results or [] if result.problem}:
            journal.warn(f"an evaluation episode counts as failed: {problem.summary}", problem.details)
        if trial is not self._trial or results is None:
            return
        del trial.shares[worker]
        trial.results += results
        if len(trial.results) < self._episodes_wanted(trial):
            return
        self._trial, self.latest = None, trial
        if not trial.final:
            if self._could_pass(trial):
                self.passed = trial
            else:
                self.evaluated_updates = trial.bundle.updates
        result = trial.score
        row = {
            **trial.effort,
            "updates": trial.bundle.updates,
            "weight_version": trial.bundle.version,
            "success": result["success"],
            "success_low": result["interval"][0],
            "success_high": result["interval"][1],
            "evaluated_episodes": result["episodes"],
            **result["scores"],
        }
        journal.attempt("the results", lambda: journal.add_result(row))
