import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from setfleet.core.records import Mode, Plan
from setfleet.core.takeover import Takeover


def plan_from(step, length=8):
    """Each action is (the step it was planned from, the step it is meant for)."""
    return Plan(step, np.array([[step, step + offset] for offset in range(length)]), 1)


def test_holds_until_the_first_plan_and_when_it_runs_out():
    takeover = Takeover(execute_steps=2, shadow_steps=2)
    assert takeover.advance(False) is Mode.HOLD
    takeover.offer(plan_from(1, length=2))
    assert [takeover.advance(False) for _ in range(3)] == [Mode.AUTONOMOUS, Mode.AUTONOMOUS, Mode.HOLD]


def test_a_plan_in_flight_during_a_takeover_is_never_executed():
    takeover = Takeover(execute_steps=8, shadow_steps=2)
    takeover.advance(True)
    takeover.advance(True)
    takeover.offer(plan_from(1))
    assert takeover.advance(False) is Mode.HOLD
    assert takeover.wants_plan()
    takeover.offer(plan_from(3))
    assert takeover.advance(False) is Mode.AUTONOMOUS


def test_plans_come_every_chunk_alone_and_every_two_steps_in_a_takeover():
    takeover, planned = Takeover(execute_steps=8, shadow_steps=2), []
    for step in range(27):
        if takeover.wants_plan():
            takeover.offer(plan_from(step))
            planned.append(step)
        assert takeover.advance(12 <= step < 18) is not Mode.HOLD
    assert planned == [0, 8, 14, 16, 18, 26]


def test_a_fault_is_latched():
    takeover = Takeover(8, 2)
    takeover.offer(plan_from(0))
    takeover.fault()
    assert {takeover.advance(engaged) for engaged in (True, False)} == {Mode.FAULT}


@given(st.lists(st.tuples(st.booleans(), st.none() | st.integers(0, 10)), max_size=60))
def test_whenever_plans_arrive_the_teacher_wins_and_no_stale_action_runs(ticks):
    takeover, last_taught = Takeover(4, 2), -1
    for step, (engaged, delay) in enumerate(ticks):
        if delay is not None and delay <= step:
            takeover.offer(plan_from(step - delay))
        proposal = takeover.proposal()
        assert proposal is None or proposal[1] == step
        mode = takeover.advance(engaged)
        assert (mode is Mode.TAKEOVER) == engaged
        if mode is Mode.AUTONOMOUS:
            assert proposal[0] > last_taught
        last_taught = step if engaged else last_taught
