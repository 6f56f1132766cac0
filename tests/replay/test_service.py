from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from setfleet.core.batches import Position, window_dtype
from setfleet.core.codec import encode_segment
from setfleet.core.records import Outcome
from setfleet.replay.service import Order, Replay
from setfleet.replay.table import MemoryTable
from setfleet.settings import SetSettings
from tests.fakes import SPEC, TINY, cut, make_steps


def new_replay(capacity=1000):
    return Replay(MemoryTable(window_dtype(SPEC, *TINY.window_shape), capacity), SPEC, TINY, SetSettings(), 0)


def taught_episode(robot, steps, size=4, episode=0, outcome=Outcome.SUCCESS):
    segments = cut(make_steps([True] * steps, seed=robot + 10 * episode), size, robot, episode, outcome)
    return [encode_segment(segment) for segment in segments]


def test_a_busy_robot_cannot_crowd_out_a_quiet_one():
    replay = new_replay()
    replay.add(taught_episode(0, 200) + taught_episode(1, 4, episode=7))
    _, [batch] = replay.sample(Position(), [Order(32, False)])
    assert len(batch.windows) == 32
    assert Counter(robot for robot, _ in batch.first_uses) == {0: 4, 1: 4}


def test_every_window_takes_the_reserved_share_exactly_once():
    replay = new_replay()
    assert replay.add(taught_episode(0, 30)).windows == 30
    position, batches = replay.sample(Position(), [Order(16, False)] * 9 + [Order(8, True)])
    assert [len(batch.first_uses) for batch in batches] == [4] * 7 + [2, 0, 0]
    fresh = {window.tobytes() for batch in batches for window in batch.windows[: len(batch.first_uses)]}
    assert len(fresh) == 30
    assert (position.updates, position.episode_updates) == (10, 1)


@given(st.randoms(), st.integers(1, 20))
def test_a_rebuilt_replay_gives_the_same_batches(random, block):
    lives = [
        taught_episode(robot, 9, robot + 1, 0, random.choice(list(Outcome))) + taught_episode(robot, 7, 2, 1)
        for robot in range(3)
    ]
    log = []
    while any(lives):
        log.append(random.choice([life for life in lives if life]).pop(0))
    following, rebuilt = new_replay(capacity=20), new_replay(capacity=20)
    for end in range(1, len(log) + 1):
        status = following.add(log[max(0, end - 3) : end])  # with repeats
    assert [rebuilt.add(log[first : first + block]) for first in range(0, len(log), block)][-1] == status
    drawn = [replay.sample(Position(), [Order(16, False)] * 3)[1] for replay in (following, rebuilt)]
    assert [batch.windows.tobytes() for batch in drawn[0]] == [batch.windows.tobytes() for batch in drawn[1]]
