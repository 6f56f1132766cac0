import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from setfleet.core.batches import Position, window_dtype
from setfleet.core.codec import encode_segment
from setfleet.core.records import Segment
from setfleet.replay.mixture import NoiseWindows, StoredPool
from setfleet.replay.service import Order, Replay
from setfleet.replay.table import MemoryTable
from setfleet.settings import DataSource, SetSettings
from tests.fakes import SPEC, TINY, cut, make_learner, make_steps, same_weights

STEPS = 200


def episode(source, teacher="scripted", robot=0):
    """Each observation names its source and its step."""
    steps = make_steps([True] * STEPS)
    steps["observation"]["state"] = np.column_stack([np.full(STEPS, source), np.arange(STEPS)])
    parts = cut(steps, 64, robot)
    return [encode_segment(Segment(**vars(segment) | {"teacher": teacher})) for segment in parts]


def replay_of(data, annotations=None):
    table = MemoryTable(window_dtype(SPEC, *TINY.window_shape), 1000)
    replay = Replay(table, SPEC, TINY, SetSettings(), 0, (), data, annotations)
    for number in (number for number, source in enumerate(data) if source.path):
        replay.add_stored(number, episode(number))
    return replay


def drawn(replay, batches=100):
    """The time, source and step of every window."""
    sampled = replay.sample(Position(), [Order(1000, False)] * batches)[1]
    names = np.concatenate([batch.windows["observation"]["state"][:, -1] for batch in sampled]).astype(int)
    return np.concatenate([batch.times for batch in sampled]), *names.T


def test_times_stay_uniform_and_no_sample_is_used_outside_its_windows():
    t_min, t_max = np.arange(STEPS) % 101, np.arange(STEPS) % 7
    replay = replay_of(
        [
            DataSource(path="jittery", weight=20, t_min=60),
            DataSource(path="wrong goal", weight=3, t_max=10),
            DataSource(path="mixed", weight=5, annotation="file"),
            DataSource(teacher="novice", weight=2, t_min=80, t_max=5),
        ],
        {2: NoiseWindows(t_min, t_max)},
    )
    replay.add(episode(9) + episode(3, "novice", robot=1))
    times, sources, steps = drawn(replay)

    assert stats.chisquare(np.bincount(times, minlength=100)).pvalue > 0.01
    assert set(times[sources == 0]) == set(range(60, 100))
    assert set(times[sources == 1]) == set(range(10))
    assert set(times[sources == 3]) == {*range(5), *range(80, 100)}
    assert set(times[sources == 9]) == set(range(100))
    assert ((times >= t_min[steps]) | (times < t_max[steps]))[sources == 2].all()
    # At time 90, each source is drawn by its weight, and the annotated one by its admissible share of that.
    weights = np.array([20, 5 * np.mean(t_min <= 90), 2, 1])
    counts = [np.count_nonzero((times == 90) & (sources == source)) for source in (0, 2, 3, 9)]
    assert stats.chisquare(counts, weights / weights.sum() * sum(counts)).pvalue > 0.01


@given(st.lists(st.tuples(st.integers(0, 10), st.integers(0, 10)), min_size=1, max_size=8), st.integers(0, 9))
def test_a_pool_gives_exactly_the_samples_that_are_admissible(edges, time):
    windows = NoiseWindows.of(DataSource(path="any"), 10, NoiseWindows(*np.array(edges).T))
    pool = StoredPool(np.arange(len(edges)), windows, 10)
    admissible = {number for number, (t_min, t_max) in enumerate(edges) if time >= t_min or time < t_max}
    assert pool.shares()[time] == pytest.approx(len(admissible) / len(edges))
    if admissible:
        assert set(pool.take(np.full(300, time), 0)) == admissible


def test_nothing_is_sampled_until_every_time_has_a_source():
    replay = replay_of([DataSource(path="poor", t_min=30)])
    assert not replay.add([]).can_sample
    assert replay.add(episode(9)).can_sample


def test_stored_data_that_is_sent_twice_counts_once_and_demonstrations_get_the_fixed_radius():
    replay, steps = replay_of([]), make_steps([True] * 30)
    steps["proposed"] = np.nan
    replay = Replay(
        replay._table, SPEC, TINY, SetSettings(demonstration_radius=0.25), 0, (), [DataSource(path="x")]
    )
    payloads = list(map(encode_segment, cut(steps, 8)))
    assert replay.add_stored(0, payloads) == replay.add_stored(0, payloads) == 30
    assert set(replay.examples(100, 0)["radius"][:, 0]) == {0.25}


def test_the_learner_trains_at_the_times_that_replay_chose():
    [batch] = replay_of([DataSource(path="any")]).sample(Position(), [Order(16, False)])[1]
    learner, used = make_learner(method="dp"), []
    learner._live.register_forward_pre_hook(lambda _, inputs: used.append(inputs[1].numpy()))
    learner.train([batch])
    assert np.array_equal(used[0], batch.times)
    assert not same_weights(learner.export().weights, make_learner().export().weights)
