"""The safety rules, tick by tick."""

import threading
from dataclasses import replace

import numpy as np
import pytest

from setfleet.core.records import Mode, Outcome
from setfleet.core.rotations import from_vector, to_6d
from setfleet.deploy.robot.attendance import LOST
from tests.deploy.rig import AT_HOME, LIMITS
from tests.processes import eventually

FORWARDS = (0.5, 0, 0, 0, 0, 0)


def teach(bench, ticks, **fields):
    for _ in range(ticks):
        bench.steer(**fields)
        assert bench.tick() == "TAKEOVER"


def test_with_the_planner_frozen_it_plays_its_unexpired_actions_and_holds_on_the_next_tick(bench):
    assert [bench.tick() for _ in range(8)] == ["AUTONOMOUS"] * 6 + ["HOLD"] * 2
    assert bench.controller.starved == 2


def test_a_limit_on_a_plans_age_holds_it_within_300_ms(make_bench):
    bench = make_bench(limits=replace(LIMITS, max_plan_age=0.3)).begin()
    bench.answer()
    assert [bench.tick() for _ in range(3)] == ["AUTONOMOUS", "AUTONOMOUS", "HOLD"]


def test_the_actions_of_missed_ticks_are_dropped(bench):
    bench.tick(seconds=0.4)
    assert bench.arm.commands[-1][1] == pytest.approx(0.006)
    assert bench.tick(seconds=0.5) == "HOLD"


@pytest.mark.parametrize("delay", [1, 2, 3])
def test_no_tick_starves_with_answers_up_to_300_ms_late(bench, delay):
    for _ in range(100):
        if bench.now - bench.asks[-1]["observed_at"] > 0.1 * (delay - 1) - 1e-6:
            bench.answer(sideways=0)
        assert bench.tick() == "AUTONOMOUS"
    assert bench.asks[-1]["delay"] == delay
    assert len(bench.asks[-1]["committed"]) >= delay


def test_late_repeated_reordered_and_misshapen_chunks_never_run(bench):
    first = bench.asks[-1]
    bench.tick(4)
    second = bench.asks[-1]
    bench.answer(first, sideways=-1)
    bench.answer(second, actions=np.zeros((8, 3), np.float32))
    bench.tick(3)
    third = bench.asks[-1]
    bench.answer(second, sideways=-1)
    bench.tick(10)
    bench.answer(third, sideways=-1)
    assert bench.tick(2) == "HOLD"
    assert min(command[1] for command in bench.arm.commands) > 0


def test_a_plan_with_nan_means_hold(make_bench):
    bench = make_bench().begin()
    bench.answer(sideways=np.nan)
    assert (bench.tick(), bench.arm.commands) == ("HOLD", [])


def test_after_a_takeover_only_a_plan_from_a_fresh_observation_runs(bench):
    bench.claim()
    teach(bench, 1)
    in_flight = bench.asks[-1]
    teach(bench, 10, twist=(-0.7, 0, 0, 0, 0, 0))
    moved_to = bench.arm.pose[0]
    assert moved_to < AT_HOME[0] - 0.19
    bench.steer(engaged=False)
    bench.answer()  # a shadow plan
    assert bench.tick() == "HOLD"
    bench.answer(in_flight)
    assert (bench.tick(), bench.asks[-1]["committed"]) == ("HOLD", None)
    bench.answer()
    assert (bench.tick(), bench.arm.pose[0]) == ("AUTONOMOUS", moved_to)


def test_a_takeover_records_what_the_policy_wanted_and_the_command_after_limits(bench):
    bench.claim()
    teach(bench, 2, twist=(1, 0, 0, 0, 0, 0))
    segment = bench.segments()[1]
    assert (segment.teacher, list(segment.steps["mode"])) == ("day shift", [Mode.TAKEOVER] * 2)
    np.testing.assert_allclose(segment.steps["proposed"][:, :2], [[0.45, 0.003], [0.45, 0.004]], atol=1e-6)
    np.testing.assert_allclose(
        segment.steps["taught"][:, :2], [[0.475, 0.002], [0.5, 0.002]], atol=1e-6
    )  # speed
    np.testing.assert_array_equal(segment.steps["taught"], bench.arm.commands[-2:])


def test_a_safety_clip_is_no_correction(make_bench):
    bench = make_bench().begin()
    bench.answer(sideways=0.1)
    bench.tick(3)
    assert (set(bench.steps()["mode"]), bench.controller.guard.clips) == ({Mode.AUTONOMOUS}, 3)


def test_absent_watching_and_engaged_at_zero_are_three_states(make_bench):
    bench = make_bench(attended=True)
    assert (bench.tick(3), bench.controller.holding, bench.arm.resets) == ("HOLD", "waits for an operator", 0)
    bench.claim()
    eventually(lambda: bench.steer(engaged=False) or (bench.tick() and bench.asks))
    bench.answer()
    assert bench.tick() == "AUTONOMOUS"
    before = bench.arm.pose.copy()
    teach(bench, 2)
    np.testing.assert_allclose(bench.steps()["taught"][-1][:9], before, atol=1e-7)


def test_engaging_far_off_target_moves_nothing(bench):
    bench.claim()
    before = bench.arm.pose.copy()
    teach(bench, 3, drag=(1, 0.3, 0.0))
    np.testing.assert_allclose(bench.arm.pose, before, atol=1e-7)
    teach(bench, 1, drag=(1, 0.31, 0.0))
    teach(bench, 1, drag=(2, 0.0, 0.0))  # let go and pressed again between two ticks
    assert bench.arm.pose[0] == pytest.approx(before[0] + 0.01)


def test_with_the_tool_turned_a_stored_correction_replays_as_the_same_motion(make_bench):
    bench = make_bench()
    start = bench.arm.pose[3:] = to_6d(from_vector(np.array([0, 0, np.pi / 2])) @ np.diag([1, -1, -1]))
    bench.begin().claim()
    teach(bench, 5, twist=(0.5, 0, 0, 0.5, 0, 0))
    taught, reached = bench.steps()["taught"], bench.arm.pose
    assert reached[:3] == pytest.approx(np.add(AT_HOME[:3], [0.075, 0, 0]))
    again = make_bench()
    again.arm.pose[3:] = start
    again.begin().answer(actions=np.vstack([AT_HOME, taught]))
    again.tick(5)
    np.testing.assert_allclose(again.arm.pose, reached, atol=1e-6)


def test_each_press_of_the_gripper_counts_once_and_holding_keeps_the_grip(bench):
    bench.claim()
    teach(bench, 3, grips=1)
    bench.tick(3)
    assert list(bench.steps()["sent"][-5:, -1]) == [1] * 5


@pytest.mark.parametrize(("engaged", "ticks"), [(True, 2), (False, 11)])
def test_a_silent_operator_means_hold_until_a_person_says_otherwise(bench, engaged, ticks):
    bench.claim()
    bench.steer(engaged=engaged, twist=FORWARDS)
    for _ in range(ticks):
        bench.answer(sideways=0)
        bench.tick()
    assert (bench.controller.mode, bench.controller.holding) == (Mode.HOLD, LOST)
    for late in (True, True, False, False):  # input that was held up, and then a heartbeat
        bench.steer(engaged=late, twist=FORWARDS)
        bench.answer()
        assert bench.tick() == "HOLD"
    bench.tell("order", order="resume")
    bench.tick()
    bench.answer()
    assert bench.tick() == "AUTONOMOUS"


def test_only_the_current_lease_and_a_rising_sequence_count(bench):
    bench.claim(lease=2)
    bench.steer(lease=1)
    bench.steer(lease=2, sequence=1)
    assert bench.tick() == "AUTONOMOUS"


def test_a_frozen_sensor_in_mid_takeover_means_hold_within_300_ms(bench):
    bench.claim()
    teach(bench, 1, twist=FORWARDS)
    bench.arm.frozen_at = bench.now
    for _ in range(5):
        bench.steer(twist=FORWARDS)
        bench.tick()
    assert bench.arm.holds[-4] - bench.arm.frozen_at < 0.3
    assert bench.arm.commanded_at < bench.arm.holds[-4]
    assert "'goal_offset' is older" in bench.controller.holding


@pytest.mark.parametrize(("age", "cause"), [(0.12, "lags the other sensors"), (-1e9, "in the future")])
def test_skewed_and_wrongly_clocked_sensors_are_named(bench, age, cause):
    bench.arm.frozen_at = bench.now + 0.1 - age
    assert (bench.tick(), cause in bench.controller.holding) == ("HOLD", True)


@pytest.mark.parametrize("cause", ["stop", "driver", "pushed away"])
def test_a_stop_or_a_fault_is_latched_across_restarts_until_it_is_armed(bench, make_bench, cause):
    if cause == "stop":
        bench.tell("stop", by="day shift")
    elif cause == "driver":
        bench.arm.command = lambda action: action * np.nan
    else:
        bench.arm.pose[2] = 0.0
    bench.tick(3)
    assert len(bench.arm.commands) == 1
    assert bench.arm.holds[-1] >= bench.arm.commanded_at
    bench.close()
    again = make_bench(armed=True)
    again.tick(10)
    assert (again.arm.commands, again.arm.resets, again.controller.holding) == (
        [],
        0,
        bench.controller.holding,
    )
    again.tell("order", order="arm")
    again.begin()


def test_outside_its_workspace_it_refuses_to_arm_and_does_not_arm_later_by_itself(make_bench):
    bench = make_bench()
    bench.arm.pose[0] = 0.66
    bench.tick()
    assert "outside the workspace" in bench.controller.holding
    bench.arm.pose[0] = 0.45
    bench.tick(5)
    assert (bench.arm.commands, bench.arm.resets, bench.controller.arming.armed) == ([], 0, False)


def test_nothing_crosses_a_reset(bench):
    bench.tick(4)
    late = bench.asks[-1]
    bench.tell("order", order="success")
    bench.asks.clear()
    bench.arm.pose[0] = 0.3
    bench.begin().answer(late)
    assert (bench.tick(), bench.asks[0]["committed"]) == ("HOLD", None)
    seen = np.frombuffer(bench.asks[0]["observations"], np.float32).reshape(2, -1)
    assert seen[:, 0] == pytest.approx([0.3, 0.3])
    assert bench.segments()[-1].outcome is Outcome.SUCCESS


@pytest.mark.parametrize(
    ("activity", "mode", "predicts"),
    [("shadow", Mode.TAKEOVER, True), ("demonstration", Mode.TAKEOVER, False), ("play", Mode.PLAY, False)],
)
def test_in_other_activities_only_a_person_moves_it(make_bench, activity, mode, predicts):
    bench = make_bench().begin()
    bench.tell("order", order=activity)
    bench.tick()
    bench.answer()
    bench.tick(2)
    assert not bench.arm.commands
    bench.claim()
    bench.steer(twist=FORWARDS)
    bench.tick()
    [step] = bench.steps()
    assert (step["mode"], np.isfinite(step["proposed"]).all()) == (mode, predicts)


def test_a_long_pause_is_recorded_only_until_the_windows_before_it_are_whole(bench):
    bench.tick(100)
    assert list(bench.steps()["mode"]) == [Mode.AUTONOMOUS] * 7 + [Mode.HOLD] * 9


def test_a_full_spool_means_hold(bench):
    bench.spool._max_bytes = 1
    bench.tick()
    eventually(lambda: bench.spool.problem)
    assert (bench.tick(), bench.controller.holding) == ("HOLD", "the spool is full")


def test_a_hold_that_fails_is_tried_again_and_only_then_confirms_the_stop(bench):
    hold, bench.arm.hold = bench.arm.hold, lambda: 1 / 0
    bench.tell("stop", by="day shift")
    bench.tick()
    assert not bench.controller.status()["stopped"]
    bench.arm.hold, bench.arm.holds = hold, []
    bench.tick(3)
    assert (bench.controller.status()["stopped"], len(bench.arm.holds)) == (True, 1)


def test_nothing_expired_runs_after_the_driver_has_blocked(bench):
    observe = bench.arm.observe
    bench.arm.observe = lambda: setattr(bench, "now", bench.now + 5) or observe()
    assert (bench.tick(), len(bench.arm.commands)) == ("HOLD", 1)


def test_asking_for_a_person_cuts_a_reset_short_and_only_resume_starts_another(bench):
    cut = threading.Event()
    bench.tell("order", order="success")
    bench.arm.reset, bench.arm.hold = lambda: cut.wait(5), cut.set
    bench.tick(2)
    assert (bench.controller.holding, cut.is_set()) == ("resetting", False)
    bench.tell("order", order="needs_reset")
    eventually(lambda: bench.tick() and not bench.controller.arming.resetting, seconds=2)
    del bench.arm.reset
    bench.tell("order", order="failure")
    bench.tick(3)
    assert (bench.arm.resets, "needs a person" in bench.controller.holding) == (1, True)
    bench.tell("order", order="resume")
    eventually(lambda: bench.tick() and bench.arm.resets == 2)


def test_a_lease_ends_with_its_connection_so_that_the_robot_can_be_resumed(bench):
    bench.claim()
    bench.tick(15)
    bench.tell("connected")
    bench.tell("order", order="resume")
    bench.tick()
    bench.answer()
    assert bench.tick() == "AUTONOMOUS"


def test_no_window_joins_the_steps_on_both_sides_of_a_gap(bench):
    bench.claim()
    teach(bench, 2)
    bench.arm.frozen_at = bench.now - 1
    for _ in range(50):
        bench.steer()
        bench.tick()
    bench.arm.frozen_at = None
    teach(bench, 1)
    assert list(bench.steps()["mode"][1:]) == [Mode.TAKEOVER] * 2 + [Mode.HOLD] * 9 + [Mode.TAKEOVER]
