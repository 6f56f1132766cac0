"""A trained policy in the place of the scripted expert."""

from setfleet.core.arrays import Array, Observation
from setfleet.core.records import Correction
from setfleet.core.spec import TaskSpec
from setfleet.policy.planner import Planner
from setfleet.settings import TeacherSettings
from setfleet.teachers.simulated import SimulatedTeacher


class TrainedTeacher(SimulatedTeacher):
    """Takes over when the scripted teacher would. It may see other observations than its pupil."""

    name = "policy"

    def __init__(self, planner: Planner, spec: TaskSpec, settings: TeacherSettings) -> None:
        super().__init__(self._own_action, spec, settings)
        self._planner = planner

    def reset(self, seed: int) -> None:
        super().reset(seed)
        self._seed, self._history = seed, self._planner.new_history()

    def correct(self, observation: Observation, proposed: Array | None) -> Correction | None:
        self._history.push(observation)
        return super().correct(observation, proposed)

    def _own_action(self) -> Array:
        # The same noise all episode, so that it does not jump between modes from one step to the next.
        [plan] = self._planner.plan_batch([self._history], [self._seed], [0])
        return self._spec.action.clip(plan.actions[0])
