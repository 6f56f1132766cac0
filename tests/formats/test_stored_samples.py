"""Each folder here is a run as a released version wrote it. They are never rewritten."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import setfleet
from setfleet.system.storage.checkpoints import Checkpoint

SAMPLES = sorted(Path(__file__).parent.glob("v*/"))
pytestmark = pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)


def expected(sample):
    return json.loads((sample / "expected.json").read_text())


def test_the_log_opens_whole(sample):
    log = setfleet.read_log(sample)
    steps = np.concatenate([segment.steps for segment in log])
    assert (len(steps), log.problems) == (expected(sample)["steps"], [])
    for column, total in expected(sample)["sums"].items():
        assert np.nansum(steps[column], dtype=np.float64) == pytest.approx(total)


def test_the_bundle_plans_as_it_did(sample):
    plan = setfleet.load_policy(sample).plan([expected(sample)["observation"]], seed=0)
    np.testing.assert_allclose(plan, expected(sample)["plan"], atol=1e-5)


def test_the_checkpoint_opens_and_the_run_goes_on(sample, tmp_path):
    checkpoint = Checkpoint.read(max((sample / "checkpoints").iterdir()))
    assert checkpoint.learner.position.updates == expected(sample)["updates"]
    assert checkpoint.bookmarks
    run = shutil.copytree(sample, tmp_path / "run")
    summary = setfleet.train(out=run, resume=True, max_updates=expected(sample)["updates"] + 20)
    assert summary["env_steps"] > expected(sample)["steps"]


def test_any_scorer_and_calibration_are_as_they_were(sample):
    policy, stored = setfleet.load_policy(sample), expected(sample)
    assert (policy.calibration and policy.calibration.scale.threshold) == stored.get("threshold")
    assert policy.settings.scorer == ("margin" in stored)
    if policy.settings.scorer:
        assert policy.score([stored["observation"]], stored["plan"]) == pytest.approx(
            stored["margin"], abs=1e-3
        )
