import json
import os
import pathlib

import psutil
import pytest

import setfleet
from setfleet.system.storage.checkpoints import Checkpoint, CheckpointStore
from tests.fakes import REACH, batches_after, make_learner, make_windows
from tests.processes import QUICK_FLAGS, background, eventually, learning, summary_when
from tests.processes import setfleet as command


def test_robots_wait_while_the_disk_is_full_and_the_run_can_be_resumed(tmp_path):
    run = tmp_path / "run"
    with background(
        "train", REACH, "--out", run, "--lockstep", "--max-seconds", 200, *QUICK_FLAGS
    ) as process:

        def fill_the_disk():
            limit = (run / "episodes.log").stat().st_size + 5000
            psutil.Process(process.pid).rlimit(psutil.RLIMIT_FSIZE, (limit, psutil.RLIM_INFINITY))
            eventually(lambda: "the log" in json.loads((run / "summary.json").read_text())["cannot_write"])
            return setfleet.status(run)

        summary_when(run, learning)
        stalled = fill_the_disk()
        later = summary_when(run, lambda summary: summary["seconds"] > stalled["seconds"] + 1)
        assert later["logged"] == stalled["logged"]

        psutil.Process(process.pid).rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY,) * 2)
        summary_when(run, lambda summary: summary["env_steps"] > stalled["env_steps"])
        stalled = fill_the_disk()
        process.kill()
    assert setfleet.status(run)["state"] == "killed"
    log = setfleet.read_log(run)
    assert sum(len(segment.steps) for segment in log) == stalled["env_steps"]
    assert (log.ledger.totals.aborted_episodes, log.ledger.set_aside) == (0, {})

    resumed = command("train", "--resume", "--out", run, "--max-episodes", stalled["episodes"] + 2, "--json")
    assert json.loads(resumed.stdout)["weight_version"] > stalled["weight_version"]


@pytest.mark.parametrize(
    ("owner", "stage"), [(os, "fsync"), (pathlib.Path, "replace"), (pathlib.Path, "unlink")]
)
def test_a_saver_killed_at_any_stage_leaves_a_checkpoint(tmp_path, monkeypatch, owner, stage):
    def die(*args, **kwargs):
        raise SystemExit  # which no handler of ours catches

    store, learner = CheckpointStore(tmp_path, keep=2, notify=pytest.fail), make_learner()
    for _ in range(2):
        store.save(Checkpoint(learner.save()))
    learner.train(batches_after(learner, [make_windows(4)]))
    with monkeypatch.context() as patch:
        patch.setattr(owner, stage, die)
        with pytest.raises(SystemExit):
            store.save(Checkpoint(learner.save()))
    assert store.newest().learner.position.updates == (stage == "unlink")
    store.save(Checkpoint(learner.save()))
    assert len(list(tmp_path.iterdir())) == 2
