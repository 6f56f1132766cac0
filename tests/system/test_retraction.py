import time

import numpy as np
import pytest

import setfleet
from setfleet.core.errors import InputError
from setfleet.core.records import Mode
from setfleet.system import components
from setfleet.system.runs import read_bundle
from setfleet.system.storage.checkpoints import Checkpoint
from tests.fakes import QUICK, REACH, same_weights
from tests.processes import setfleet as command


def train(run, **limits):
    return (
        setfleet.train(out=run, resume=True, **limits)
        if run.exists()
        else setfleet.train(REACH, out=run, lockstep=True, robots=2, **QUICK, **limits)
    )


def steps_of(run, robot):
    return np.concatenate([segment.steps for segment in setfleet.read_log(run) if segment.robot == robot])


def test_retracted_steps_are_not_trained_on_stay_in_the_log_and_can_be_restored(tmp_path, monkeypatch):
    train(run := tmp_path / "run", max_updates=60)
    logged, hidden = (run / "episodes.log").read_bytes(), steps_of(run, 1)
    taught = hidden[hidden["mode"] == Mode.TAKEOVER]
    result = setfleet.retract(run, robot=1, by="lead")
    assert (result["steps"], result["teacher_steps"]) == (len(hidden), len(taught))
    seen, sample = set(), components.Replay.sample

    def watching(self, position, orders):
        position, batches = sample(self, position, orders)
        seen.update(
            point.tobytes() for batch in batches for point in batch.windows["observation"]["point"][:, -1]
        )
        return position, batches

    monkeypatch.setattr(components.Replay, "sample", watching)
    points = {point.tobytes() for point in taught["observation"]["point"]}
    assert train(run, max_updates=120)["retracted_steps"] == len(taught)
    assert seen
    assert not seen & points
    assert (run / "episodes.log").read_bytes().startswith(logged)
    assert command("data", "restore", run, result["id"]).returncode == 0
    assert train(run, max_updates=180)["retracted_steps"] == 0
    assert seen & points
    assert "lead: retract" in command("decisions", run).stdout


def test_a_rewind_returns_once_to_the_last_checkpoint_that_never_saw_the_steps(tmp_path, monkeypatch):
    monkeypatch.setattr("setfleet.system.storage.checkpoints._MILESTONE_SECONDS", 0)
    train(run := tmp_path / "run", max_updates=40)
    clean, since = read_bundle(run), time.time()
    for updates in (50, 60, 70):  # the ordinary checkpoints move on
        train(run, max_updates=updates)
    setfleet.retract(run, since=f"{time.time() - since:.4f}s", rewind=True)
    assert train(run, max_updates=40)["updates"] == 40
    assert same_weights(read_bundle(run).weights, clean.weights)
    train(run, max_updates=55)
    assert train(run, max_updates=1)["updates"] == 55

    second = setfleet.retract(run, robot=0, episode=0, rewind=True)
    assert train(run, max_updates=0)["updates"] == 0
    assert Checkpoint.read(max((run / "checkpoints").glob("*.safetensors"))).rewound == second["id"]
    assert {one["updates"] for one in setfleet.list_weights(run)["versions"] if not one["withdrawn"]} == {0}


def test_simulated_robots_follow_a_rollback(tmp_path):
    before = train(run := tmp_path / "run", max_updates=40)
    old = setfleet.rollback(run)
    assert f"{old:8}" in next(
        line for line in command("weights", "list", run).stdout.splitlines() if "pinned" in line
    )
    train(run, max_updates=80)
    assert steps_of(run, 0)["weight_version"][-1] == old < before["weight_version"]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({}, "say what to retract"),
        ({"operator": "scriptd"}, "did you mean 'scripted'"),
        ({"robot": "left"}, "unknown robot"),
        ({"episode": 0}, "needs --robot"),
        ({"since": "yesterday"}, "is no time"),
        ({"until": "2001-01-01"}, "no logged step matches"),
    ],
)
def test_a_retraction_that_hits_nothing_is_refused(tmp_path, given, cause):
    train(run := tmp_path / "run", max_updates=1)
    with pytest.raises(InputError, match=cause):
        setfleet.retract(run, **given)


def test_weights_that_were_rolled_back_are_not_the_runs_policy(tmp_path):
    run = tmp_path / "run"
    setfleet.train(REACH, out=run, lockstep=True, max_updates=20, **QUICK)
    newest, pinned = setfleet.load_policy(run).weight_version, setfleet.rollback(run)
    setfleet.train(REACH, out=tmp_path / "next", init=run, lockstep=True, max_updates=0)
    assert setfleet.load_policy(run).weight_version == pinned < newest
    assert read_bundle(tmp_path / "next").checksum == read_bundle(run).checksum
    assert setfleet.load_policy(run / "policy.safetensors").weight_version == newest
    setfleet.unpin(run)
    assert setfleet.load_policy(run).weight_version == newest


def test_a_promoted_version_that_learned_the_steps_is_named_and_any_version_can_be_evaluated(
    tmp_path, caplog
):
    train(run := tmp_path / "run", max_updates=10)
    promoted = setfleet.promote(run)
    train(run, max_updates=20)
    setfleet.retract(run, robot=0)
    assert f"stable stays at version {promoted}" in caplog.text
    [kept] = (run / "weights").iterdir()
    assert (
        setfleet.evaluate(kept, 1)["weight_version"] == promoted < setfleet.evaluate(run, 1)["weight_version"]
    )
