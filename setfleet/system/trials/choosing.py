"""`setfleet tap headroom` and `tap rerank`: whether choosing among a policy's chunks could help, and does."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from setfleet.core.arrays import Array
from setfleet.core.errors import InputError
from setfleet.core.files import PathLike
from setfleet.policy.bundle import Bundle
from setfleet.system.components import build_robot
from setfleet.system.configuration.config import RunConfig
from setfleet.system.trials.detecting import require_scorer
from setfleet.system.trials.scoring import score_despite_errors, student_interval
from setfleet.system.trials.testing import in_shares, open_for_testing, play, unseen_seeds

if TYPE_CHECKING:
    from setfleet.actors.branching import Decision

_MOST_CANDIDATES, _DECISIONS, _NOTICEABLE = 64, 7, 0.01


def headroom(run: PathLike, episodes: int = 10, candidates: int = 8, seed: int = 0) -> dict[str, Any]:
    """How much more reward the best of several chunks gets than the first, clean and under occlusion."""
    config, bundle = open_for_testing(run)
    seeds = _seeds(episodes, candidates, seed)
    bundle = _drawing(bundle, 1)
    report: dict[str, Any] = {"episodes": episodes, "candidates": candidates}
    for name, occluded in (("clean", False), ("occluded", True)):
        by_episode = in_shares(partial(_branch, config, bundle, candidates, occluded), config, seeds, size=2)
        if sum(map(bool, by_episode)) < 2:
            raise InputError(
                "fewer than two episodes lasted to their third plan, where branching begins; try more"
            )
        if (
            len({float(reward) for decisions in by_episode for one in decisions for reward in one.rewards})
            == 1
        ):
            raise InputError("every branch gets the same reward; headroom needs one that shows progress")
        report[name] = _weigh([decisions for decisions in by_episode if decisions], bundle.settings.scorer)
    return report


def rerank(run: PathLike, episodes: int = 400, candidates: int = 4, seed: int = 0) -> dict[str, Any]:
    """Executing the scorer's choice, against drawing as many on the same seeds and taking the first."""
    from scipy.stats import binomtest

    config, bundle = open_for_testing(run)
    require_scorer(run, bundle)
    seeds = _seeds(episodes, candidates, seed)
    bundle = _drawing(bundle, candidates)
    ranked, first = (
        in_shares(partial(play, config, bundle, ranks=ranks), config, seeds) for ranks in (True, False)
    )
    gains = np.array([ours.success - theirs.success for ours, theirs in zip(ranked, first, strict=True)])
    wins, losses = int((gains > 0).sum()), int((gains < 0).sum())
    chance = binomtest(wins, wins + losses).pvalue if wins + losses else 1.0  # McNemar's exact test
    return {
        "episodes": episodes,
        "candidates": candidates,
        "reranked": score_despite_errors(ranked),
        "control": score_despite_errors(first),
        "gain": _mean_with_interval(gains),
        "wins": wins,
        "losses": losses,
        "p_value": round(float(chance), 4),
        "helps": bool(chance < 0.05 and wins > losses),
    }


def _seeds(episodes: int, candidates: int, seed: int) -> list[int]:
    if episodes < 2 or not 2 <= candidates <= _MOST_CANDIDATES:
        raise InputError(f"it takes at least 2 episodes, and 2 to {_MOST_CANDIDATES} candidates")
    return unseen_seeds(episodes, seed)


def _drawing(bundle: Bundle, candidates: int) -> Bundle:
    return replace(bundle, settings=bundle.settings.model_copy(update={"candidates": candidates}))


def _branch(
    config: RunConfig, bundle: Bundle, candidates: int, occluded: bool, seeds: list[int]
) -> list[list["Decision"]]:
    from setfleet.actors.branching import Brancher
    from setfleet.policy.planner import Planner

    brancher = Brancher(build_robot(config, bundle.spec), Planner(bundle), candidates, occluded)
    return [list(brancher.decisions(seed, _DECISIONS)) for seed in seeds]


def _weigh(by_episode: list[list["Decision"]], has_scorer: bool) -> dict[str, Any]:
    """Decisions of one episode are not independent, so intervals are over episodes."""

    def gains(decision: "Decision") -> tuple[float, ...]:
        rewards, repeats = decision.rewards - decision.rewards[0], decision.repeats - decision.repeats[0]
        return (
            rewards.max(),
            repeats.max(),
            rewards[decision.margins.argmax()],
            rewards.max() > _NOTICEABLE,
            decision.spread,
        )

    best, luck, picked, noticeable, spread = np.array(
        [np.mean(list(map(gains, e)), axis=0) for e in by_episode]
    ).T
    beyond_luck = _mean_with_interval(best - luck)
    return {
        "decisions": sum(map(len, by_episode)),
        "headroom": _mean_with_interval(best),
        "identical": _mean_with_interval(luck),
        "beyond_luck": beyond_luck,
        "scorer": _mean_with_interval(picked) if has_scorer else None,
        "noticeable_share": round(float(noticeable.mean()), 3),
        "spread": round(float(spread.mean()), 4),
        "too_alike": beyond_luck["interval"][0] <= 0,
    }


def _mean_with_interval(values: Array) -> dict[str, Any]:
    interval = [round(end, 4) for end in student_interval(values.tolist())]
    return {"mean": round(float(values.mean()), 4), "interval": interval}
