"""`setfleet tap detect` and `tap calibrate`: how well and how soon alarms foretell a policy's failures."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from setfleet.core import calibrating
from setfleet.core.arrays import Array, Rows
from setfleet.core.calibrating import Trace, conformal_threshold, fit_scale, levels, rank_from_top, signals_of
from setfleet.core.detection import auroc, roc
from setfleet.core.errors import InputError
from setfleet.core.files import PathLike, write_atomically
from setfleet.core.risk import SIGNALS
from setfleet.deploy.monitoring.page import page_path
from setfleet.policy.bundle import Bundle
from setfleet.system.components import build_evaluator
from setfleet.system.configuration.config import RunConfig
from setfleet.system.runs import bundle_path, folder_of
from setfleet.system.trials.roc_page import write_roc_page
from setfleet.system.trials.scoring import score_despite_errors
from setfleet.system.trials.testing import in_shares, open_for_testing, play, unseen_seeds

_EARLY = 0.7  # of a typical success's length
_AT_ONCE = 25  # episodes whose observations are in memory
_OTHERS = ("magnitude", "denoising_loss")
_CALIBRATING = 2**62  # added to the seed, so that no evaluation shares these episodes


class Rollout(NamedTuple):
    trace: Trace
    others: Array  # (plans, len(_OTHERS))


def require_scorer(run: PathLike, bundle: Bundle) -> None:
    if not bundle.settings.scorer:
        raise InputError(f"{run} has no scorer; train on from it with --init and policy.scorer = true")


def calibrate(
    run: PathLike, episodes: int = 100, false_alarms: float | None = None, seed: int = 0
) -> dict[str, Any]:
    """Sets the alarm of the run's policy file from its own unassisted episodes."""
    from scipy.stats import beta

    config, bundle = open_for_testing(run, help={"false_alarms": false_alarms})
    require_scorer(run, bundle)
    seeds = _calibration_seeds(episodes, seed)
    folder = folder_of(run)
    with folder.locked():
        results = in_shares(partial(play, config, bundle), config, seeds)
        score_despite_errors(results)
        traces = _enough([result.trace for result in results if result.trace], episodes)
        found = calibrating.calibrate(traces, config.help.false_alarms, "rollouts", bundle.updates)
        write_atomically(bundle_path(run), replace(bundle, calibration=found).encode())
    above = rank_from_top(found.episodes, config.help.false_alarms)
    return {
        "false_alarms": found.false_alarms,
        "false_alarms_at_most": round(float(beta.ppf(0.95, above, found.episodes + 1 - above)), 4),
        "successes_needed": math.ceil(1 / config.help.false_alarms) - 1,
        "episodes": episodes,
        "successes": found.episodes,
        "weight_version": bundle.version,
    }


def detect(
    run: PathLike,
    episodes: int = 200,
    calibration_episodes: int = 100,
    false_alarms: float | None = None,
    seed: int = 0,
    plot: PathLike | None = None,
) -> dict[str, Any]:
    """Sets each detector's threshold on some unassisted episodes, and scores it on others."""
    page = page_path(plot) if plot else None
    config, bundle = open_for_testing(run, help={"false_alarms": false_alarms})
    require_scorer(run, bundle)
    seeds = unseen_seeds(episodes, seed), _calibration_seeds(calibration_episodes, seed)
    scored, held = (in_shares(partial(roll_out, config, bundle), config, some) for some in seeds)
    _enough([rollout.trace for rollout in held], calibration_episodes)
    if len({rollout.trace.success for rollout in scored}) < 2:
        outcome = "succeeded" if scored[0].trace.success else "failed"
        raise InputError(
            f"all {episodes} episodes {outcome}, so there is nothing to tell apart; try more of them"
        )
    result = compare_detectors(scored, held, config.help.false_alarms, bundle)
    if page:
        write_roc_page(page, result)
    return result


def roll_out(config: RunConfig, bundle: Bundle, seeds: list[int]) -> list[Rollout]:
    from setfleet.policy.planner import Planner

    evaluator = build_evaluator(config, bundle.spec)
    planner = Planner(bundle)
    seen: dict[int, list[Rows]] = defaultdict(list)  # by seed
    rollouts = []
    evaluator.on_plan = lambda episode: seen[episode.seed].append(episode.history.rows.copy())
    for first in range(0, len(seeds), _AT_ONCE):
        results = evaluator.evaluate(bundle, some := seeds[first : first + _AT_ONCE]) or []
        score_despite_errors(results)
        for seed, result in zip(some, results, strict=True):
            if result.trace:
                chunks = np.array([plan.chunk for plan in result.trace.plans])
                others = planner.other_signals(np.array(seen[seed][: len(chunks)]), chunks)
                rollouts.append(Rollout(result.trace, np.column_stack([others[n] for n in _OTHERS])))
        seen.clear()
    return rollouts


def compare_detectors(
    scored: list[Rollout], held: list[Rollout], false_alarms: float, bundle: Bundle
) -> dict[str, Any]:
    """Only `held` decides memories, scales and thresholds."""
    memory, of_held = calibrating.remember([rollout.trace for rollout in held])
    held = [rollout for rollout in held if rollout.trace.success]
    of_held = [np.hstack([signals, r.others]) for signals, r in zip(of_held, held, strict=True)]
    of_scored = [np.hstack([signals_of(r.trace, memory), r.others]) for r in scored]
    lengths = [rollout.trace.length for rollout in held]
    names = (*SIGNALS, *_OTHERS)
    judge = partial(_judge, scored, cut=_EARLY * float(np.median(lengths)))
    importances = {
        "risk": (*calibrating.IMPORTANCE, 0.0, 0.0),
        **dict(zip(names, np.eye(len(names)).tolist(), strict=True)),
    }
    detectors = {}
    for name, importance in importances.items():
        scale = fit_scale(of_held, importance, false_alarms)
        detectors[name] = judge([np.array(levels(scale, signals)) for signals in of_scored], scale.threshold)
    clocks = [np.array([plan.step for plan in rollout.trace.plans]) for rollout in scored]
    detectors["timer"] = judge(clocks, conformal_threshold(lengths, false_alarms))
    if stored := bundle.calibration:
        risks = [np.array(levels(stored.scale, signals_of(r.trace, stored.memory))) for r in scored]
        detectors["stored"] = judge(risks, stored.scale.threshold)
    counts = {"episodes": len(scored), "failures": sum(not rollout.trace.success for rollout in scored)}
    summary = {key: value for key, value in detectors["risk"].items() if key != "roc"}
    return summary | counts | {"early_steps": int(judge.keywords["cut"]), "detectors": detectors}


def _judge(rollouts: list[Rollout], scores: Sequence[Array], threshold: float, cut: float) -> dict[str, Any]:
    """The ROC uses only plans up to step `cut`, so that running long gives nothing away."""
    failed = np.array([not rollout.trace.success for rollout in rollouts])
    peaks = []
    alarms = []
    for rollout, values in zip(rollouts, scores, strict=True):
        steps = np.array([plan.step for plan in rollout.trace.plans])
        peaks.append(values[steps <= cut].max())
        alarms.append(np.append(steps[values > threshold], np.inf)[0])
    peak, alarm, lengths = np.array(peaks), np.array(alarms), np.array([r.trace.length for r in rollouts])
    caught = failed & np.isfinite(alarm)
    return {
        "auroc": round(auroc(peak[failed], peak[~failed]), 4),
        "detected": round(float(caught[failed].mean()), 4),
        "detected_early": round(float((alarm[failed] <= cut).mean()), 4),
        "false_alarms": round(float(np.isfinite(alarm[~failed]).mean()), 4),
        "alarm_step": float(np.median(alarm[caught])) if caught.any() else None,
        "lead_steps": float(np.median((lengths - alarm)[caught])) if caught.any() else None,
        "roc": roc(peak[failed], peak[~failed]),
    }


def _calibration_seeds(episodes: int, seed: int) -> list[int]:
    return unseen_seeds(episodes, seed if seed < 0 else _CALIBRATING + seed)


def _enough(traces: list[Trace], episodes: int) -> list[Trace]:
    if (successes := sum(trace.success for trace in traces)) < calibrating.FEWEST_EPISODES:
        raise InputError(f"only {successes} of {episodes} episodes succeeded, too few to set a threshold on")
    return traces
