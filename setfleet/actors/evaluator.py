"""Measures unassisted success: no teacher, and nothing recorded."""

from collections.abc import Callable

from setfleet.actors.episode import Episode, plan_together
from setfleet.core.protocols import Robot
from setfleet.core.records import Outcome
from setfleet.policy.bundle import Bundle
from setfleet.policy.planner import Planner


class Evaluator:
    def __init__(self, make_robot: Callable[[], Robot], robots: int) -> None:
        self._robots = [make_robot() for _ in range(robots)]
        self._planner: Planner | None = None

    def evaluate(self, bundle: Bundle, seeds: list[int]) -> list[bool]:
        """Whether each seed's episode succeeds."""
        planner = self._planner = self._planner or Planner(bundle)
        planner.swap(bundle)
        successes: list[bool] = []
        for first in range(0, len(seeds), len(self._robots)):
            wave = [Episode(r, planner, seed) for r, seed in zip(self._robots, seeds[first:], strict=False)]
            while running := [episode for episode in wave if episode.outcome is Outcome.RUNNING]:
                plan_together(planner, running)
                for episode in running:
                    episode.tick()
            successes += [episode.outcome is Outcome.SUCCESS for episode in wave]
        return successes
