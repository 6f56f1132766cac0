from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from setfleet.core.allocation import Allocator, Need

LEASE, SWITCH, TICKS = 16, 4, 4


def shift(allocator, needs_at, rounds, robots=6):
    """Who is attended in each round."""
    attended = []
    for number in range(rounds):
        allocator.assign(range(robots))
        attended.append(allocator.attended)
        for robot in range(robots):
            allocator.note(robot, needs_at(number).get(robot, Need()), TICKS)
    return attended


def allocator(operators=1, rule="risk", audits=0.0):
    return Allocator(operators, rule, LEASE, SWITCH, audits, seed=0, triage=True)


@given(st.sampled_from(["risk", "random", "round-robin"]), st.integers(1, 7), st.integers(0, 100))
def test_no_lease_is_short_no_takeover_is_cut_and_no_operator_is_in_two_places(rule, operators, seed):
    random = np.random.default_rng(seed)
    needs = [
        {r: Need(3 * random.random(), *(random.random(2) < 0.4).tolist()) for r in range(6)}
        for _ in range(60)
    ]
    attended = shift(one := allocator(operators, rule, audits=0.1), needs.__getitem__, 60)
    assert max(map(len, attended)) <= operators
    assert TICKS * sum(map(len, attended)) <= one.tally.operator_steps <= TICKS * 60 * operators
    for robot in range(6):
        starts, stops = (
            np.flatnonzero(np.diff([False, *(robot in now for now in attended), False])).reshape(-1, 2).T
        )
        for start, stop in zip(starts, stops, strict=True):
            assert stop == 60 or (TICKS * (stop - start) >= LEASE and not needs[stop - 1][robot].is_taught)


def test_the_riskiest_that_can_be_saved_is_served_first_and_waiting_gets_the_others_their_turn():
    attended = shift(allocator(), lambda _: {1: Need(1.1, True), 4: Need(1.7, True), 5: Need(4, True)}, 400)
    assert attended[:3] == [set(), set(), {4}]  # a round to hear of it, and one to get there
    turns = Counter(robot for now in attended for robot in now)
    assert turns[4] > turns[1] > turns[5] > 0
    assert turns.keys() == {1, 4, 5}


def test_while_nobody_asks_operators_only_audit_and_the_controls_stay_busy():
    def busy_share(one):
        shift(one, lambda _: {}, 2000)
        return one.tally.operator_steps / (2000 * TICKS)

    assert busy_share(allocator()) == 0
    assert busy_share(allocator(audits=0.05)) == pytest.approx(0.05, rel=0.1)
    assert busy_share(allocator(rule="random")) == 1
    (failing := allocator()).note_episodes(successes=90, failures=10)
    assert busy_share(failing) == pytest.approx(0.3, rel=0.1)
    visited = [robot for now in shift(allocator(rule="round-robin"), lambda _: {}, 35)[1::5] for robot in now]
    assert visited == [0, 1, 2, 3, 4, 5, 0]


def test_audits_go_to_robots_that_do_not_ask_and_leave_the_rest_of_the_time_to_those_that_do():
    asking = dict.fromkeys(range(4), Need(1.2, True))
    turns = Counter(r for now in shift(allocator(audits=0.3), lambda _: asking, 2000) for r in now)
    assert (turns[4] + turns[5]) / turns.total() == pytest.approx(0.3, abs=0.1)


def test_a_request_that_ends_before_anybody_comes_is_unanswered():
    shift(one := allocator(), lambda number: {0: Need(3, True), 1: Need(1, number in (2, 3))}, 10)
    assert (one.tally.requests, one.tally.unanswered) == (2, 1)
    assert one.tally.waiting_steps == SWITCH + 2 * TICKS


def test_robots_whose_requests_end_with_their_episodes_all_get_a_turn():
    attended = shift(
        allocator(2), lambda number: dict.fromkeys(range(16), Need(0, number % 15 > 0)), 600, robots=16
    )
    turns = Counter(robot for now in attended for robot in now)
    assert len(turns) == 16
    assert min(turns.values()) > max(turns.values()) / 2
