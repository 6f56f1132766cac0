import math

import numpy as np
import pytest

from setfleet.settings import TeacherSettings
from setfleet.tasks.arms.can import CAN
from setfleet.teachers.mistakes import distort
from setfleet.teachers.simulated import SimulatedTeacher
from tests.fakes import SPEC

WANTED, CLOSE, FAR = np.zeros(2), np.array([0.04, 0]), np.array([0.5, 0])


def teacher_with(**settings):
    teacher = SimulatedTeacher(lambda: WANTED, SPEC, TeacherSettings(threshold=0.05, **settings))
    teacher.reset(0)
    return teacher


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


def test_a_slow_teacher_comes_late_and_vouches_for_nothing_meanwhile():
    teacher, driving = teacher_with(reaction_steps=3, takeover_steps=2), []
    for proposed in (FAR, CLOSE, CLOSE, CLOSE, CLOSE):
        driving.append(teacher.correct({}, proposed) is not None)
        assert teacher.tolerance == math.inf
    assert driving == [False, False, False, True, True]


def test_a_lapsing_teacher_misses_its_share_of_looks():
    teacher = teacher_with(lapses=0.25, lapse_steps=1, takeover_steps=1)
    assert np.mean([teacher.correct({}, FAR) is None for _ in range(2000)]) == pytest.approx(0.25, abs=0.03)


def corrections(count, proposed=FAR, **settings):
    teacher = teacher_with(**settings)
    return np.array([teacher.correct({}, proposed).action - proposed for _ in range(count)])


def test_a_direction_error_keeps_the_size_and_goes_to_either_side():
    given = corrections(100, direction_error=45)
    np.testing.assert_allclose(np.abs(given), 0.5 / math.sqrt(2), rtol=1e-5)
    assert (set(np.sign(given[:, 0])), set(np.sign(given[:, 1]))) == ({-1}, {-1, 1})


def test_a_magnitude_error_keeps_the_direction():
    given = corrections(2000, max_scale=2)
    assert not given[:, 1].any()
    np.testing.assert_allclose(np.percentile(-given[:, 0], [0, 50, 100]), [0, 0.5, 1], atol=0.04)


def test_a_partial_teacher_corrects_the_worst_part_and_the_gripper():
    settings, random = TeacherSettings(partial=True), np.random.default_rng(0)
    wrong = np.array([0.1] * 3 + [0.2] * 6 + [0.01])
    np.testing.assert_array_equal(distort(wrong, CAN.make_spec(), settings, random), [0] * 3 + [*wrong[3:]])
    np.testing.assert_allclose(corrections(1, np.array([0.2, 0.5]), partial=True), [[0, -0.5]], atol=1e-7)
