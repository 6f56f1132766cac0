"""Finds corrections that no policy can satisfy together: the same situation, and sets that do not meet.

They are either two valid ways to do the task, which a diffusion policy can keep apart, or a mistake.
"""

from collections import deque
from typing import NamedTuple

import numpy as np

from setfleet.core.arrays import Array
from setfleet.core.records import Mode, Segment
from setfleet.core.spec import TaskSpec
from setfleet.replay.radii import RadiusRule, radii_of

_STEPS = 2048  # the latest taught ones; each is compared with all the others
_SLACK_STEPS = 2  # a teacher who does the same a moment sooner or later does not disagree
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
        from scipy.spatial.distance import cdist

        if not self._recent:
            return Contradictions()
        names, states, centres, radii = self._latest()
        episodes = np.unique([name[:2] for name in names], axis=0, return_inverse=True)[1].ravel()
        steps = np.array([name.step for name in names])
        follows = (np.diff(episodes) == 0) & (np.diff(steps) == 1)
        if not follows.any():
            return Contradictions()
        motion = np.median(np.linalg.norm(np.diff(states, axis=0), axis=1)[follows])
        distances = np.where(episodes[:, None] == episodes, np.inf, cdist(states, states))
        own = np.flatnonzero(distances.min(axis=1) <= motion)
        twins = distances[own].argmin(axis=1)
        around = (twins[:, None] + np.arange(-_SLACK_STEPS, _SLACK_STEPS + 1)).clip(0, len(names) - 1)
        around = np.where(episodes[around] == episodes[twins, None], around, twins[:, None])
        apart = np.linalg.norm(centres[own, None] - centres[around], axis=2)
        gaps = (apart - radii[own, None] - radii[around]).min(axis=1)
        found = [n for n in np.argsort(-gaps).tolist() if gaps[n] > self._tolerance]
        worst: dict[frozenset[int], tuple[TaughtStep, TaughtStep, float]] = {}  # of each pair of episodes
        for n in found:
            pair = frozenset(episodes[[own[n], twins[n]]].tolist())
            worst.setdefault(pair, (names[own[n]], names[twins[n]], float(gaps[n])))
        return Contradictions(len(own), len(found), tuple(worst.values())[:_LISTED])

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
        centres = box.normalise(steps["taught"])
        corrections = np.nan_to_num(np.linalg.norm(centres - box.normalise(steps["proposed"]), axis=1))
        return list(names), spec.state.normalise(states), centres, radii_of(corrections, *np.array(rules).T)
