"""A scripted stand-in for a person: it watches the policy, and takes over when the policy strays."""

import math
from collections.abc import Callable

import numpy as np

from setfleet.core.arrays import Array, Observation
from setfleet.core.records import Correction
from setfleet.core.spec import TaskSpec
from setfleet.settings import TeacherSettings
from setfleet.teachers.mistakes import distort, is_accurate


class SimulatedTeacher:
    """With a* the expert's action: takes over when |a* - a-| passes the threshold, in normalised units."""

    name = "scripted"

    def __init__(self, expert: Callable[[], Array], spec: TaskSpec, settings: TeacherSettings) -> None:
        self._expert = expert
        self._spec = spec
        self._settings = settings

    def reset(self, seed: int) -> None:
        self.tolerance = math.inf
        self._random = np.random.default_rng([seed, 2])  # not the stream of the simulator
        self._step = -1
        self._takeover = range(0)  # the steps of the latest, which may still lie ahead
        self._watch_from = 0

    def correct(self, observation: Observation, proposed: Array | None) -> Correction | None:
        self._step += 1
        wanted = None
        if self._step < self._watch_from:
            self.tolerance = math.inf
        elif (self._step - self._watch_from) % self._settings.watch_every == 0 and proposed is not None:
            wanted = self._look(proposed)
        if self._step not in self._takeover:
            return None
        return self._teach(self._expert() if wanted is None else wanted, proposed)

    def _look(self, proposed: Array) -> Array | None:
        """Decides on a takeover. Returns the expert's action, if it had to ask for it."""
        settings = self._settings
        if self._random.random() < settings.lapses:
            self.tolerance, self._watch_from = math.inf, self._step + settings.lapse_steps
            return None
        wanted = self._expert()
        if math.hypot(*(wanted - proposed) / self._spec.action.half_range) <= settings.threshold:
            self.tolerance = settings.threshold
        else:
            first = self._step + settings.reaction_steps
            self._takeover = range(first, first + settings.takeover_steps)
            self.tolerance, self._watch_from = math.inf, self._takeover.stop + settings.rest_steps
        return wanted

    def _teach(self, wanted: Array, proposed: Array | None) -> Correction:
        if proposed is None or is_accurate(self._settings):
            return Correction(wanted)
        box = self._spec.action
        correction = distort((wanted - proposed) / box.half_range, self._spec, self._settings, self._random)
        given = box.clip(proposed + correction * box.half_range)
        return Correction(given) if self._settings.execute_noise else Correction(wanted, label=given)
