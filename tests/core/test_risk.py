import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import mannwhitneyu

from setfleet.core.calibrating import Trace, calibrate, conformal_threshold
from setfleet.core.detection import auroc, roc
from setfleet.core.risk import Alarm, Assessment, Memory, Scale


def walk(seed, stray_from=99):
    """Ten plans along a line, which the robot may leave."""
    random, plans = np.random.default_rng(seed), []
    for number in range(10):
        place = np.array([min(number, stray_from), max(0, number - stray_from)]) + random.normal(0, 0.1, 2)
        plans.append(Assessment(2 * number, random.normal(0, 0.1, (4, 2)), place, random.normal()))
    return Trace(plans, 20, success=stray_from > 9)


def raises_alarm(trace, calibration):
    alarm, reasons = Alarm(), []
    for plan in trace.plans:
        [novelty], [to_go], [peril] = calibration.memory.recall(plan.features[None])
        alarm.update(plan._replace(novelty=novelty, steps_to_go=to_go, peril=peril, scale=calibration.scale))
        reasons.append(alarm.reason)
    return any(reasons)


@pytest.mark.parametrize(("rate", "failures"), [(0.05, 0), (0.05, 20), (0.3, 20)])
def test_new_successes_raise_the_alarm_at_the_stated_rate_and_straying_always_does(rate, failures):
    known = [walk(seed) for seed in range(200)] + [
        walk(seed, stray_from=6) for seed in range(500, 500 + failures)
    ]
    calibration = calibrate(known, rate, "rollouts", 0)
    flagged = np.mean([raises_alarm(walk(seed), calibration) for seed in range(1000, 1600)])
    assert flagged == pytest.approx(rate, rel=0.5)
    assert all(raises_alarm(walk(seed, stray_from=6), calibration) for seed in range(20))


def test_memory_finds_the_nearest_success_and_the_nearest_failure():
    memory = Memory(np.array([[0.0, 0], [3, 0]]), np.array([7.0, 2]), np.array([[3.0, 6], [9, 9]]))
    assert np.array(memory.recall(np.array([[3.0, 4]]))).ravel() == pytest.approx([4, 2, np.log(4 / 2)])


def test_too_few_episodes_promise_no_more_than_they_can():
    assert calibrate([walk(seed) for seed in range(4)], 0.01, "log", 0).false_alarms == 0.2
    assert conformal_threshold(range(1, 20), 0.05) == 19
    assert conformal_threshold(range(1, 20), 0.1) == 18


def test_a_request_outlasts_a_dip_below_the_threshold():
    alarm, only_tap, seen = Alarm(), Scale((0,) * 5, (1, 0, 0, 0, 0), 1.0), []
    for step, suspicion in enumerate([0.85] * 40 + [2] * 2 + [0.85] * 40 + [0] * 2):
        alarm.update(Assessment(step, np.zeros((4, 2)), np.array([step]), -suspicion, scale=only_tap))
        seen.append((round(alarm.risk, 2), alarm.reason))
    assert (seen[39], seen[81]) == ((0.85, None), (0.85, "is at risk"))
    assert seen[-1][1] is None


def test_a_stalled_robot_asks_even_without_a_calibration():
    alarm = Alarm()
    for step, place, reason in [(0, 0, None), (36, 0.01, None), (40, 0, "is stalled"), (44, 0.5, None)]:
        alarm.update(Assessment(step, np.zeros((4, 2)), np.array([place]), 0.0))
        assert (alarm.risk, alarm.reason) == (None, reason)


scores = st.lists(st.integers(0, 5), min_size=1, max_size=20).map(np.array)


@given(scores, scores)
def test_auroc_is_the_area_under_the_curve_and_scipys_statistic(failures, successes):
    area = mannwhitneyu(failures, successes, method="asymptotic").statistic / (len(failures) * len(successes))
    false_alarms, detected = np.array(roc(failures, successes)).T
    assert auroc(failures, successes) == pytest.approx(area)
    assert np.diff(false_alarms) @ (detected[1:] + detected[:-1]) / 2 == pytest.approx(area, abs=1e-3)
