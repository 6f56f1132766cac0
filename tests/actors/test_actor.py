from dataclasses import replace

import numpy as np
import pytest

from setfleet.actors.actor import Actor
from setfleet.core.errors import RunError
from setfleet.core.records import START, Correction, Cursor, Mode, Outcome
from setfleet.settings import TeacherSettings
from setfleet.tasks.catalogue import find_task
from setfleet.tasks.options import TaskOptions
from tests.fakes import REACH, TINY, make_learner


class Scripted:
    """A teacher whose answer is a function of the step."""

    name, tolerance = "scripted", 0.1

    def __init__(self, answer):
        self._answer = answer

    def reset(self, seed):
        self._step = -1

    def correct(self, observation, proposed):
        self._step += 1
        return self._answer(self._step)


def actor_with(answer=lambda step: None, max_steps=60):
    return Actor(
        lambda: (find_task(REACH).make_robot(TaskOptions(max_steps=max_steps)), Scripted(answer)),
        0,
        TeacherSettings(),
    )


def weights(version):
    policy = TINY.model_copy(update={"horizon": 8, "execute_steps": 8})
    return replace(
        make_learner(policy, spec=find_task(REACH).make_spec(), seed=version).export(), version=version
    )


def test_a_takeover_records_both_actions_and_zeros_count_as_a_correction():
    actor = actor_with(lambda step: Correction(np.zeros(2)) if 2 <= step < 6 else None)
    [segment] = actor.run({0: START}, weights(1), ticks=8).segments
    steps, taught = segment.steps, segment.steps["mode"] == Mode.TAKEOVER
    assert np.flatnonzero(taught).tolist() == [2, 3, 4, 5]
    assert not steps["taught"][taught].any()
    assert not steps["sent"][taught].any()
    assert steps["proposed"].all()
    assert np.isnan(steps["taught"][~taught]).all()
    np.testing.assert_array_equal(steps["sent"][~taught], steps["proposed"][~taught])


def test_new_weights_wait_for_the_next_chunk():
    actor = actor_with()
    actor.run({0: START}, weights(1), ticks=3)
    [segment] = actor.run({0: Cursor(0, 3)}, weights(2), ticks=7).segments
    assert segment.steps["weight_version"].tolist() == [1] * 5 + [2] * 2


def test_no_action_crosses_a_reset():
    actor = actor_with(max_steps=3)
    actor.run({0: START}, weights(1), ticks=8)
    [segment] = actor.run({0: Cursor(1, 0)}, weights(2), ticks=2).segments
    assert (segment.start, segment.steps["weight_version"].tolist()) == (Cursor(1, 0), [2, 2])


def test_steps_are_sent_until_they_are_acknowledged():
    actor, bundle = actor_with(), weights(1)
    actor.run({0: START}, bundle, 2)
    assert [s.first_step for s in actor.run({0: START}, bundle, 2).segments] == [0, 2]
    assert [s.first_step for s in actor.run({0: Cursor(0, 2)}, bundle, 2).segments] == [2, 4]


def test_a_new_actor_leaves_half_logged_episodes_alone_and_gives_each_robot_its_own_start():
    first, second = actor_with().run({0: Cursor(3, 5), 1: Cursor(4, 0)}, weights(1), 1).segments
    assert first.start == second.start == Cursor(4, 0)
    assert first.steps["observation"] != second.steps["observation"]


def test_bad_weights_are_reported_and_the_robots_go_on():
    actor = actor_with()
    actor.run({0: START}, weights(1), 1)
    report = actor.run({0: Cursor(0, 1)}, replace(weights(2), checksum=0), 1)
    assert (report.weight_version, len(report.segments)) == (1, 1)
    assert "checksum" in report.problems[0].summary


@pytest.mark.parametrize(
    "bad", [lambda: 1 / 0, lambda: Correction(np.array([0, np.nan])), lambda: Correction([0])]
)
def test_a_failing_teacher_aborts_one_episode_and_adds_no_pair(bad):
    actor, bundle = actor_with(lambda step: bad() if step == 2 else None), weights(1)
    report = actor.run({0: START}, bundle, 8)
    [segment] = report.segments
    assert (segment.outcome, segment.steps["mode"].tolist()) == (Outcome.ABORTED, [Mode.AUTONOMOUS] * 2)
    assert "aborted robot 0, episode 0" in report.problems[0].summary
    assert actor.run({0: segment.end}, bundle, 1).segments[0].outcome is Outcome.RUNNING


def test_a_teacher_that_always_fails_ends_the_run():
    actor, bundle = actor_with(lambda step: 1 / 0), weights(1)
    with pytest.raises(RunError, match="ZeroDivisionError"):
        [actor.run({0: START}, bundle, 1) for _ in range(10)]
