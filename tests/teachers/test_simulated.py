import math

import numpy as np
import pytest

from setfleet.settings import TeacherSettings
from setfleet.teachers.simulated import SimulatedTeacher
from tests.fakes import SPEC

WANTED, CLOSE, FAR = np.zeros(2), np.array([0.04, 0]), np.array([0.5, 0])


def teacher_with(**settings):
    return SimulatedTeacher(lambda: WANTED, SPEC, TeacherSettings(threshold=0.05, **settings))


def test_it_looks_every_two_steps_and_then_drives_for_the_whole_takeover():
    teacher = teacher_with(takeover_steps=3)
    proposals = [CLOSE, FAR, FAR, CLOSE, CLOSE, CLOSE, FAR, FAR]
    driving = [teacher.correct({}, proposed) is not None for proposed in proposals]
    assert driving == [False, False, True, True, True, False, False, True]


def test_it_does_not_vouch_for_steps_while_it_rests():
    teacher, tolerances = teacher_with(takeover_steps=1, rest_steps=2), []
    teacher.correct({}, FAR)
    for proposed in (FAR, FAR, CLOSE):
        assert teacher.correct({}, proposed) is None
        tolerances.append(teacher.tolerance)
    assert tolerances == [math.inf, math.inf, 0.05]


def test_a_takeover_does_not_cross_a_reset():
    teacher = teacher_with()
    teacher.correct({}, FAR)
    teacher.reset(0)
    assert teacher.correct({}, CLOSE) is None


@pytest.mark.parametrize(("noise", "gap", "spread"), [(1, 0.06, 0.03), (1, 0.5, 0.04), (2, 0.5, 0.08)])
def test_noise_is_half_the_correction_up_to_a_cap(noise, gap, spread):
    teacher = teacher_with(noise=noise)
    actions = [teacher.correct({}, np.array([gap, 0])).action for _ in range(2000)]
    np.testing.assert_allclose(np.std(actions, axis=0), spread, rtol=0.06)


def test_noise_can_be_recorded_without_being_executed():
    correction = teacher_with(noise=1, execute_noise=False).correct({}, FAR)
    np.testing.assert_array_equal(correction.action, WANTED)
    assert correction.label.any()
