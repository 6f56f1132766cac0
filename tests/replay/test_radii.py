from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from setfleet.core.batches import window_dtype
from setfleet.core.codec import encode_segment
from setfleet.replay.contradictions import ContradictionFinder
from setfleet.replay.radii import RadiusRule, RadiusRules, taught_balls
from setfleet.replay.service import Replay
from setfleet.replay.table import MemoryTable
from setfleet.settings import SetSettings
from tests.fakes import SPEC, TINY, cut, make_steps

AUTO = SetSettings(radius_ratio="auto")


def circling(teacher="scripted", noise=0.0, robot=0, episode=0, turn=1, size=4, steps=300):
    """A teacher leads round a circle, 0.1 from what the policy wants, and flips a switch now and then."""
    rows, angles = make_steps([step % 20 < 15 for step in range(steps)]), np.arange(steps) / 50
    place = 0.5 * np.column_stack([np.cos(angles), np.sin(angles)])
    wanted = turn * place + [0.3, 0] * (np.arange(steps)[:, None] // 40 % 2)
    rows["observation"]["state"], rows["proposed"] = place, wanted + np.array([0.1, 0])
    rows["taught"] += wanted - rows["taught"] + np.random.default_rng(robot).normal(0, noise, wanted.shape)
    return [replace(one, teacher=teacher) for one in cut(rows, size, robot, episode)]


def radii_of(corrections, *rule):
    steps = make_steps([True] * len(corrections))
    steps["taught"], steps["proposed"] = [1, 0], [[1 - size, 0] for size in corrections]
    return taught_balls(steps, SPEC.action, [RadiusRule(*rule)] * len(steps)).radii


@pytest.mark.parametrize("size", [1, 4, 300])
def test_each_teacher_gets_the_radius_of_their_own_shake(size):
    rules = RadiusRules(SPEC.action, AUTO)
    hands = [circling("steady", size=size), circling("shaky", 0.03, robot=1, size=size)]
    for segment in (segment for pair in zip(*hands, strict=True) for segment in pair):
        rules.follow(segment)
    corrections = np.array([0.05, 0.1, 2.0])
    np.testing.assert_allclose(radii_of(corrections, *rules.measured["steady"]), 0.1 * corrections, rtol=1e-5)
    shake = 0.03 * np.sqrt(2 * np.log(2))  # the median length of that noise in two dimensions
    small, usual, large = radii_of(corrections, *rules.measured["shaky"])
    assert (small, usual) == (pytest.approx(shake / 2, rel=0.25), pytest.approx(shake, rel=0.25))
    assert large == pytest.approx(0.2)  # a flipped gripper is not excused as noise


@pytest.mark.parametrize("ratio", [0.0, 0.05, 0.6])
def test_a_stated_ratio_is_the_papers_rule(ratio):
    rules = RadiusRules(SPEC.action, SetSettings(radius_ratio=ratio))
    *_, rule = map(rules.follow, circling(noise=0.03))
    np.testing.assert_allclose(radii_of(np.array([0.1, 2.0]), *rule), [0.1 * ratio, 2 * ratio], rtol=1e-5)


@given(st.integers(1, 60))
def test_measured_radii_do_not_depend_on_how_much_of_the_log_is_read_at_once(count):
    robots = [circling(noise=0.05, robot=robot, steps=100) for robot in range(2)]
    payloads = [encode_segment(segment) for pair in zip(*robots, strict=True) for segment in pair]

    def radii(count):
        table = MemoryTable(window_dtype(SPEC, *TINY.window_shape), 1000)
        replay = Replay(table, SPEC, TINY, AUTO, seed=0)
        for first in range(0, len(payloads), count):
            replay.add(payloads[first : first + count])
        return table.sample(200, seed=0)["radius"]

    np.testing.assert_array_equal(radii(count), radii(len(payloads)))


def contradictions_in(*episodes):
    finder = ContradictionFinder(SPEC, tolerance=0.1)
    for segment in (segment for episode in episodes for segment in episode):
        finder.add(segment, RadiusRule(0.1))
    return finder.find()


def test_only_a_teacher_who_does_otherwise_in_the_same_state_is_named():
    agreeing = circling("day"), circling("day", 0.01, episode=1)
    assert contradictions_in(*agreeing) == (450, 0, ())
    assert contradictions_in(agreeing[0]) == contradictions_in() == (0, 0, ())
    night = [circling("night", robot=1, episode=episode, turn=-1) for episode in range(2)]
    found = contradictions_in(*agreeing, *night)  # though each step's nearest twin is its own teacher's
    assert found.found > 0.7 * found.compared > 0
    assert {(one.teacher, other.teacher) for one, other, _ in found.worst} == {("day", "night")}
    assert found.worst[0][2] == pytest.approx(0.98, abs=0.03)
