import numpy as np
import pytest

from setfleet.learner.learner import Learner
from setfleet.learner.losses import sdp_loss
from setfleet.policy.planner import Planner
from setfleet.settings import Compute, LearnerSettings
from tests.fakes import SPEC, TINY, batches_after, make_learner, make_windows
from tests.processes import eventually

COMPILED = Compute(compile=True)


def test_training_goes_on_while_it_is_compiled_and_then_gives_the_same_losses(require_programs):
    require_programs("g++")
    learner, plain = Learner(SPEC, TINY, LearnerSettings(), sdp_loss, 0, COMPILED), make_learner()

    def agree():
        first, second = (one.train(batches_after(one, [make_windows(12)])).loss for one in (learner, plain))
        assert first == pytest.approx(second, rel=1e-3)
        return not learner.compiler.pending

    assert not agree()
    eventually(lambda: learner.compiler._rehearsal.poll() is not None, seconds=240)
    assert agree() and agree()  # noqa: PT018
    assert learner.compiler.compiled


def test_a_failed_compilation_leaves_the_policy_working(monkeypatch, caplog):
    monkeypatch.setattr("sys.executable", "false")
    bundle, seen = make_learner().export(), [{"state": [0.1, 0.2]}]
    planner = Planner(bundle, COMPILED)
    eventually(lambda: planner.plan(seen) is not None and not planner.compiler.pending)
    assert "compiling failed" in caplog.text
    np.testing.assert_array_equal(planner.plan(seen, 0), Planner(bundle).plan(seen, 0))
