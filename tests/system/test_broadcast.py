import weakref
from dataclasses import replace

import pytest
from scipy.stats import binomtest

from setfleet.system.loop.broadcast import Broadcast, EffectMeter
from setfleet.system.processes.layout import Lockstep
from setfleet.system.trials.scoring import wilson_interval
from tests.fakes import make_learner


def test_versions_rise_across_crashes_and_only_the_newest_bundle_is_held(tmp_path):
    bundle, versions, published = make_learner().export(), [], []
    for publications in (1, 100, 1000):
        broadcast = Broadcast(Lockstep(), tmp_path / "counter", at_least=0)
        for updates in range(publications):
            broadcast.publish(broadcast.stamp(replace(bundle, updates=updates)))
            versions.append(broadcast.bundle.version)
            published.append(weakref.ref(broadcast.bundle))
    assert versions == sorted(set(versions))
    assert [reference().version for reference in published if reference()] == versions[-1:]


def test_correction_to_effect_ends_at_the_first_plan_from_weights_that_know_the_window():
    meter = EffectMeter()
    meter.planned(1, {0: 100.0})
    meter.trained(3, [(0, 50.0), (0, 101.0)])  # the first is from before this start
    meter.planned(2, {0: 101.2})
    assert meter.p95() is None
    meter.planned(4, {0: 101.5})
    meter.planned(5, {0: 109.0})
    assert meter.p95() == 0.5
    meter.trained(6, [(0, 110.0)])
    meter.forget(0)  # it goes on to record demonstrations
    meter.trained(7, [(0, 120.0)])
    meter.planned(7, {0: 200.0})
    assert meter.p95() == 0.5


@pytest.mark.parametrize(("successes", "episodes"), [(0, 10), (9, 10), (93, 100), (60, 60)])
def test_the_interval_is_wilsons(successes, episodes):
    expected = binomtest(successes, episodes).proportion_ci(method="wilson")
    assert wilson_interval(successes, episodes) == pytest.approx(tuple(expected), abs=1e-4)
