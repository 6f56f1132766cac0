"""Finds corrections that no policy can satisfy together: the same situation, and sets that do not meet.

They are either two valid ways to do the task, which a diffusion policy can keep apart, or a mistake.
"""

from collections import deque
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from setfleet.core.arrays import Array
from setfleet.core.records import Mode, Segment
from setfleet.core.spec import TaskSpec
from setfleet.replay.radii import RadiusRule, taught_balls

_STEPS = 2048  # the latest taught ones; each is compared with all the others
_SLACK_STEPS = 2  # a teacher who does the same a moment sooner or later does not disagree
_STEEPEST = 0.9  # the quantile of steps that shows how fast actions change with the state; above it are jumps
_LISTED = 10


class TaughtStep(NamedTuple):
    robot: int
    episode: int
    step: int
    teacher: str


class Contradictions(NamedTuple):
    compared: int = 0  # taught steps with a twin: one of another episode, within a typical step's motion
    found: int = 0
    worst: tuple[tuple[TaughtStep, TaughtStep, float], ...] = ()  # with the gap between their balls


class ContradictionFinder:
    """Compares states, and so finds nothing for a task with cameras, whose state tells only a part."""

    def __init__(self, spec: TaskSpec, tolerance: float) -> None:
        """Balls that miss each other by less than `tolerance` agree."""
        self._spec, self._tolerance = spec, tolerance
        self._recent: deque[tuple[Segment, RadiusRule]] = deque(maxlen=_STEPS)

    def add(self, segment: Segment, rule: RadiusRule) -> None:
        if not self._spec.images and segment.taught_steps:
            self._recent.append((segment, rule))

    def find(self) -> Contradictions:
        if not self._recent:
            return Contradictions()
        names, states, centres, radii = self._latest()
        episodes = np.unique([name[:2] for name in names], axis=0, return_inverse=True)[1].ravel()
        steps = np.array([name.step for name in names])
        follows = (np.diff(episodes) == 0) & (np.diff(steps) == 1)
        if not follows.any():
            return Contradictions()
        from scipy.spatial.distance import cdist  # slow to import, and every run ends with a report

        moves, changes = (np.linalg.norm(np.diff(x, axis=0), axis=1)[follows] for x in (states, centres))
        # States that differ a little rightly get actions that differ a little.
        motion = np.median(moves)
        slope = np.quantile(changes / np.maximum(moves, 1e-6), _STEEPEST)
        has_twin = np.zeros(len(names), bool)
        disagrees = np.zeros(len(names), bool)
        worst = []
        for first, stop in pairwise([0, *np.flatnonzero(np.diff(episodes)) + 1]):
            distances = cdist(states[stop:], states[first:stop])  # each later step, to this episode's
            near = np.flatnonzero(distances.min(axis=1) <= motion)
            own = stop + near
            twins = first + distances[near].argmin(axis=1)
            around = (twins[:, None] + np.arange(-_SLACK_STEPS, _SLACK_STEPS + 1)).clip(first, stop - 1)
            apart = np.linalg.norm(centres[own, None] - centres[around], axis=2)
            gaps = (apart - radii[own, None] - radii[around]).min(axis=1)
            wide = gaps > self._tolerance + slope * distances[near].min(axis=1)
            has_twin[own] = has_twin[twins] = disagrees[own[wide]] = disagrees[twins[wide]] = True
            if wide.any():
                widest = np.argmax(gaps * wide)
                worst.append((names[twins[widest]], names[own[widest]], float(gaps[widest])))
        worst.sort(key=lambda pair: -pair[2])
        return Contradictions(int(has_twin.sum()), int(disagrees.sum()), tuple(worst[:_LISTED]))

    def _latest(self) -> tuple[list[TaughtStep], Array, Array, Array]:
        """Their names, normalised states, centres and radii, episode by episode."""
        spec, box = self._spec, self._spec.action
        taught = [
            (TaughtStep(one.robot, one.episode, one.first_step + n, one.teacher), one.steps[n], rule)
            for one, rule in self._recent
            for n in np.flatnonzero(one.steps["mode"] == Mode.TAKEOVER.value)[-_STEPS:].tolist()
        ]
        names, rows, rules = zip(*sorted(taught[-_STEPS:], key=lambda step: step[0]), strict=True)
        steps = np.array(rows)
        states = np.concatenate([steps["observation"][key] for key in spec.observations], axis=1)
        centres, _, radii = taught_balls(steps, box, rules)
        return list(names), spec.state.normalise(states), centres, np.nan_to_num(radii)
