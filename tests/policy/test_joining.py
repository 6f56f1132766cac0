import numpy as np
import pytest

from setfleet.policy.joining import Join, join_weights
from setfleet.policy.planner import Planner
from setfleet.settings import PolicySettings
from tests.fakes import batches_after, make_learner, make_windows

SEEN = {"state": [0.0, 0.0]}


def test_the_weights_are_the_papers():
    left = np.array([3, 2, 1]) / 4
    np.testing.assert_allclose(join_weights(2, 5), [1, 1, *(left * np.expm1(left) / (np.e - 1))])


@pytest.mark.parametrize(
    "kind", [{}, {"prediction": "epsilon", "anchored": False, "past_actions": 1, "spacing": "leading"}]
)
def test_a_new_chunk_continues_the_one_that_is_playing(kind):
    settings = PolicySettings(widths=(64, 64), horizon=8, **kind)
    learner, windows = make_learner(settings, method="dp"), make_windows(64, settings)
    windows["observation"]["state"], windows["centre"] = 0, np.resize([-0.5, 0.5], 64)[:, None, None]
    planner = Planner(learner.train(batches_after(learner, [windows] * 600)).bundle)
    (history := planner.new_history()).push(SEEN)
    committed = np.full((4, 2), 0.5, np.float32)
    joins = [Join(committed, delay=2)] * 50 + [None] * 50
    plans = np.array(
        [plan.actions for plan in planner.plan_batch([history] * 100, range(100), [0] * 100, joins)]
    )
    np.testing.assert_allclose(plans[:50, :2], 0.5, atol=1e-5)
    np.testing.assert_allclose(plans[50], planner.plan([SEEN], 50), atol=1e-3)
    if not kind:  # this little network cannot learn to predict noise
        assert (plans[:50, -1, 0] > 0).mean() > 0.9
        assert 0.2 < (plans[50:, -1, 0] > 0).mean() < 0.8
