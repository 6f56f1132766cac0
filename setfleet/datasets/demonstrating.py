"""Records a task's scripted expert."""

from functools import partial

import numpy as np

from setfleet.core.protocols import SimulatedRobot
from setfleet.core.records import Mode, Outcome
from setfleet.core.spec import TaskSpec
from setfleet.datasets.recording import RecordedEpisode


def demonstrate(robot: SimulatedRobot, spec: TaskSpec, seed: int) -> RecordedEpisode:
    robot.reset(seed)
    rows, actions = [], []
    keys = (*spec.observations, *spec.images)
    while robot.outcome is Outcome.RUNNING:
        rows.append(tuple(robot.observation[key] for key in keys))
        actions.append(robot.step(robot.expert_action()))
    seen, sent = np.array(rows, spec.observation_dtype), np.array(actions, np.float32)
    return RecordedEpisode(
        vectors={key: seen[key] for key in spec.observations},
        images={key: partial(iter, seen[key]) for key in spec.images},
        sent=sent,
        taught=sent,
        proposed=np.full_like(sent, np.nan),
        modes=np.full(len(sent), Mode.TAKEOVER.value),
        outcome=robot.outcome,
        demonstrated=True,
    )
