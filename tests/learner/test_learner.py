from types import SimpleNamespace

import numpy as np
import pytest

from setfleet.core.batches import Position
from setfleet.core.errors import RunError
from setfleet.learner.learner import learning_rate
from setfleet.learner.pacing import unspent_credit
from setfleet.system.configuration.config import resolve
from tests.fakes import batches_after, make_learner, make_windows, same_weights

PAPER = resolve({"task": "can", "preset": "paper"})


def poisoned():
    windows = make_windows(8)
    windows["centre"][0] = np.nan
    return windows


@pytest.mark.parametrize("average", [0.99, 0.0])
@pytest.mark.parametrize("saved_after", [0, 3])
def test_a_restored_learner_goes_on_exactly_as_the_original(average, saved_after):
    original, restored = make_learner(average=average), make_learner(average=average)
    original.train(batches_after(original, [make_windows(8)] * saved_after))
    restored.train(batches_after(restored, [make_windows(8, seed=9)]))
    restored.restore(original.save())
    later = batches_after(original, [make_windows(8, seed=seed) for seed in range(3)])
    assert same_weights(original.train(later).bundle.weights, restored.train(later).bundle.weights)


def test_a_repeated_call_trains_once():
    learner = make_learner()
    batches = batches_after(learner, [make_windows(8)] * 2)
    first, again = learner.train(batches), learner.train(batches)
    assert again.position.updates == 2
    assert same_weights(first.bundle.weights, again.bundle.weights)


def test_a_non_finite_loss_is_skipped_and_publishes_nothing():
    learner = make_learner()
    before = learner.export().weights
    report = learner.train(batches_after(learner, [poisoned()]))
    assert (report.skipped, report.bundle) == (1, None)
    assert same_weights(learner.export().weights, before)


def test_repeated_non_finite_losses_end_the_run():
    learner = make_learner()
    learner.train(batches_after(learner, [*[poisoned()] * 9, make_windows(8), *[poisoned()] * 9]))
    with pytest.raises(RunError, match="not finite"):
        learner.train(batches_after(learner, [poisoned()]))


def test_the_papers_learning_rate_rises_falls_and_restarts():
    rates = [learning_rate(PAPER.learner, update) for update in (0, 10, 48_605, 97_199, 97_210)]
    assert rates == pytest.approx([1e-5, 2e-4, 1.05e-4, 1e-5, 2e-4])


def test_the_papers_credit():
    def credit(position, windows):
        return unspent_credit(PAPER.pacing, position, steps=400, windows=windows, episodes=2)

    assert credit(Position(), windows=63) == (0, 0)
    assert credit(Position(), windows=70) == (90, 200)
    assert credit(Position(updates=150, episode_updates=100), windows=70) == (40, 100)
    assert credit(Position(forgiven=50), windows=70) == (40, 200)
    assert credit(Position(forgiven=150), windows=70) == (0, 140)
    assert credit(Position(updates=9999, episode_updates=999), windows=70) == (0, 0)


def test_batches_that_were_meant_for_a_learner_further_on_are_left_alone():
    learner = make_learner()
    assert learner.train(batches_after(learner, [make_windows(8)] * 3)[1:]).position == Position()


def test_weights_are_exported_less_often_the_longer_that_takes(monkeypatch):
    learner, clock = make_learner(), [0.0]
    export = learner.export
    monkeypatch.setattr("setfleet.learner.learner.time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(learner, "export", lambda: clock.__setitem__(0, clock[0] + 1) or export())
    exports = 0
    for _ in range(200):
        clock[0] += 1
        exports += bool(learner.train(batches_after(learner, [make_windows(2)]), always_export=False).bundle)
    assert exports == 3
