"""Tries several chunks from one simulator state, to see how much the choice between them matters."""

import copy
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from setfleet.core.arrays import Array, Rows
from setfleet.core.errors import RunError
from setfleet.core.history import History
from setfleet.core.protocols import SimulatedRobot
from setfleet.core.records import Outcome, Plan
from setfleet.policy.planner import Planner
from setfleet.settings import CameraSettings
from setfleet.tasks.perturbations import perturb

FIRST_CALL, EVERY_CALLS, LOOK_AHEAD_CALLS = 2, 5, 5
_OCCLUSION = 0.5  # of plans


class Decision(NamedTuple):
    rewards: Array  # (K,): the best of each candidate's branch. The episode goes on with the first
    repeats: Array  # (K,): the same when all start with the first candidate, so that only luck differs
    margins: Array  # (K,): the scorer's, or zeros
    spread: float  # how far the candidates' executed actions are from their mean, in typical offsets


@dataclass
class _Moment:
    history: History
    actions: list[Array]  # since the reset
    calls: int = 0
    before: Rows | None = None  # the history at the plan before
    simulator: Any = None  # if the robot can save its state


class Brancher:
    def __init__(self, robot: SimulatedRobot, planner: Planner, candidates: int, occluded: bool) -> None:
        self._robot, self._planner, self._candidates, self._occluded = robot, planner, candidates, occluded

    def begin(self, seed: int) -> None:
        self._seed, self._now = seed, _Moment(self._planner.new_history(), [])
        self._robot.reset(seed)
        self._now.history.push(self._robot.observation)

    def step(self, action: Array) -> None:
        if self._robot.outcome is Outcome.RUNNING:
            self._robot.step(action)
            self._now.actions.append(action)
            self._now.history.push(self._robot.observation)

    def decisions(self, seed: int, most: int) -> Iterator[Decision]:
        self.begin(seed)
        self._go_on(FIRST_CALL, luck=0)
        for _ in range(most):
            if self._robot.outcome is not Outcome.RUNNING:
                return
            saved = self.save()
            plans = self._plan(range(self._candidates))
            branches = [self._branch(saved, plan, luck) for luck, plan in enumerate(plans)]
            repeats = [self._branch(saved, plans[0], luck) for luck in range(self._candidates)]
            if repeats[0][1] != branches[0][1]:  # not by reward: gym-pusht sums its areas in any order
                raise RunError(
                    "the simulator does not repeat itself from a seed and actions, so it cannot branch"
                )
            yield Decision(
                np.array([reward for reward, _ in branches]),
                np.array([reward for reward, _ in repeats]),
                np.array([plan.assessment.margin if plan.assessment else 0.0 for plan in plans]),
                self._spread(plans),
            )
            self.restore(saved)
            self._go_on(EVERY_CALLS, luck=0)

    def _branch(self, saved: _Moment, first: Plan, luck: int) -> tuple[float, bytes]:
        """Its highest reward, and where it ends."""
        self.restore(saved)
        rewards = [self._execute(first), *self._go_on(LOOK_AHEAD_CALLS, luck)]
        return max(rewards), self._now.history.rows.tobytes()

    def _go_on(self, calls: int, luck: int) -> list[float]:
        running = (self._robot.outcome is Outcome.RUNNING for _ in range(calls))
        return [self._execute(self._plan([luck])[0]) for is_running in running if is_running]

    def _plan(self, draws: Iterable[int]) -> list[Plan]:
        seeds = [self._seed + (draw << 32) for draw in draws]
        return self._planner.plan_batch(
            [self._seen()] * len(seeds), seeds, [len(self._now.actions)] * len(seeds)
        )

    def _execute(self, plan: Plan) -> float:
        """Returns the reward at its end."""
        now = self._now
        now.calls, now.before = now.calls + 1, now.history.rows.copy()
        for action in plan.actions[: self._planner.settings.execute_steps]:
            self.step(action)
        return self._robot.reward()

    def _seen(self) -> History:
        """Occluded, pictures get a black patch. Without cameras, all but the own pose is a plan old."""
        now, spec = self._now, self._planner.spec
        random = np.random.default_rng([self._seed, now.calls])
        if not self._occluded or now.before is None or random.random() >= _OCCLUSION:
            return now.history
        seen = copy.deepcopy(now.history)
        for key in spec.images:
            seen.rows[key] = [
                perturb(frame, CameraSettings(occlusion=1.0), random) for frame in seen.rows[key]
            ]
        for key in () if spec.images else spec.observations.keys() - spec.anchors.keys():
            seen.rows[key] = now.before[key]
        return seen

    def save(self) -> _Moment:
        saved = copy.deepcopy(self._now)
        saved.simulator = self._robot.save() if hasattr(self._robot, "save") else None
        return saved

    def restore(self, saved: _Moment) -> None:
        """Without a saved state, by playing the episode again, which also restores caches of contacts."""
        if hasattr(self._robot, "restore"):
            self._robot.restore(saved.simulator)
        else:
            self._robot.reset(self._seed)
            for action in saved.actions:
                self._robot.step(action)
        self._now = _Moment(copy.deepcopy(saved.history), list(saved.actions), saved.calls, saved.before)

    def _spread(self, plans: list[Plan]) -> float:
        settings = self._planner.settings
        chunks = self._planner.spec.action.normalise(
            np.array([p.actions[: settings.execute_steps] for p in plans])
        )
        return float(np.linalg.norm(chunks - chunks.mean(axis=0), axis=2).mean() / settings.offset_scale)
