"""A scripted stand-in for a person: it watches the policy, and takes over when the policy strays."""

import math
from collections.abc import Callable

import numpy as np

from setfleet.core.arrays import Array, Observation
from setfleet.core.records import Correction
from setfleet.core.spec import TaskSpec
from setfleet.settings import TeacherSettings

_NOISE_CAP = 0.04  # normalised; the paper caps its noise under absolute control only


class SimulatedTeacher:
    """With a* the expert's action: takes over when |a* - a-| passes the threshold, in normalised units."""

    name = "scripted"

    def __init__(self, expert: Callable[[], Array], spec: TaskSpec, settings: TeacherSettings) -> None:
        self._expert = expert
        self._box = spec.action
        self._noise_cap = math.inf if spec.control == "velocity" else _NOISE_CAP
        self._settings = settings
        self.reset(0)

    def reset(self, seed: int) -> None:
        self.tolerance = math.inf
        self._random = np.random.default_rng(seed)
        self._step = -1
        self._release_step = 0  # the first step after the latest takeover
        self._watch_from = 0

    def correct(self, observation: Observation, proposed: Array | None) -> Correction | None:
        self._step += 1
        settings = self._settings
        if self._step < self._release_step:
            return self._teach(self._expert(), proposed)
        watching = self._step >= self._watch_from
        self.tolerance = settings.threshold if watching else math.inf
        if not watching or (self._step - self._watch_from) % settings.watch_every or proposed is None:
            return None
        wanted = self._expert()
        if self._distance(wanted, proposed) <= settings.threshold:
            return None
        self._release_step = self._step + settings.takeover_steps
        self._watch_from = self._release_step + settings.rest_steps
        return self._teach(wanted, proposed)

    def _teach(self, wanted: Array, proposed: Array | None) -> Correction:
        """Adds the paper's Gaussian noise: half the size of the correction, on every coordinate."""
        if not self._settings.noise or proposed is None:
            return Correction(wanted)
        spread = self._settings.noise * min(self._distance(wanted, proposed) / 2, self._noise_cap)
        noisy = self._box.clip(wanted + self._random.normal(0, spread, len(wanted)) * self._box.half_range)
        return Correction(noisy) if self._settings.execute_noise else Correction(wanted, label=noisy)

    def _distance(self, a: Array, b: Array) -> float:
        return math.hypot(*(a - b) / self._box.half_range)
