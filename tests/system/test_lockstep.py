import csv
import json
import os
import shutil
import signal

import numpy as np
import pytest

import setfleet
from setfleet.core.errors import FormatError, InputError
from setfleet.core.records import Mode
from setfleet.learner.learner import Learner
from setfleet.policy.bundle import Bundle
from setfleet.system.configuration.config import merged
from setfleet.system.loop.broadcast import Broadcast
from setfleet.system.runs import read_bundle
from setfleet.system.storage.checkpoints import Checkpoint
from setfleet.system.storage.run_folder import RunFolder
from tests.fakes import QUICK, REACH, same_weights

PAPER = {
    "preset": "paper",
    "policy": {"widths": [8, 16], "horizon": 16},
    "learner": {"targets_per_window": 2},
    "pacing": {"updates_per_episode": 3, "episode_batch_size": 8, "min_windows": 8},
    "max_steps": 40,
}


def train(out, task=REACH, **settings):
    return setfleet.train(task, out=out, lockstep=True, **merged(QUICK, settings))


def weights(run):
    return read_bundle(run).weights


def checkpoints(run):
    return sorted((run / "checkpoints").iterdir())


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    run = tmp_path_factory.mktemp("finished") / "run"
    train(run, max_updates=50)
    setfleet.train(out=run, resume=True, max_updates=120)
    return run


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


def test_the_run_folder(finished):
    summary = json.loads((finished / "summary.json").read_text())
    assert setfleet.status(finished) == summary
    assert (summary["engine"], summary["replay"], summary["robots"]) == ("lockstep", "memory", 4)
    assert (summary["state"], summary["updates"]) == ("max_updates", 120)
    assert summary["weight_version"] == summary["evaluated_version"] == read_bundle(finished).version
    steps = np.concatenate([segment.steps for segment in setfleet.read_log(finished)])
    assert (summary["env_steps"], summary["teacher_steps"]) == (
        len(steps),
        sum(steps["mode"] == Mode.TAKEOVER),
    )
    assert "torch" in json.loads((finished / "packages.json").read_text())[0]
    with (finished / "results.csv").open() as file:
        assert [int(row["updates"]) // 50 for row in csv.DictReader(file)] == [1, 2, 2]
    assert len(checkpoints(finished)) == 3


def test_the_same_seed_gives_the_same_weights_and_another_does_not(tmp_path):
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        train(tmp_path / name, "lift", seed=seed, max_updates=60, evaluation={"final_episodes": 0})
    assert same_weights(weights(tmp_path / "a"), weights(tmp_path / "b"))
    assert not same_weights(weights(tmp_path / "a"), weights(tmp_path / "c"))


@pytest.mark.parametrize(
    ("task", "settings", "stops"),
    [
        (REACH, {"teacher": {"noise": 1}, "sets": {"capacity": 50}}, (0, 1, 37, 101, 230)),
        ("lift", {}, (33, 90)),
        (REACH, PAPER, (20, 75)),
    ],
)
def test_a_stopped_and_resumed_run_ends_as_one_never_stopped(tmp_path, task, settings, stops):
    settings = merged(settings, {"evaluation": {"final_episodes": 0}})
    whole = train(tmp_path / "whole", task, max_updates=stops[-1], **settings)
    train(tmp_path / "parts", task, max_updates=stops[0], **settings)
    for stop in stops[1:]:
        parts = setfleet.train(out=tmp_path / "parts", resume=True, max_updates=stop)
    assert same_weights(weights(tmp_path / "whole"), weights(tmp_path / "parts"))
    assert (parts["logged"], parts["aborted_episodes"]) == (whole["logged"], 0)


def test_ctrl_c_saves_exactly_too(tmp_path):
    def interrupt(summary):
        if summary["updates"] and summary["state"] == "running":
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        setfleet.train(
            REACH, out=tmp_path / "a", lockstep=True, max_updates=10**6, on_progress=interrupt, **QUICK
        )
    end = setfleet.status(tmp_path / "a")["updates"] + 40
    setfleet.train(out=tmp_path / "a", resume=True, max_updates=end)
    train(tmp_path / "b", max_updates=end)
    assert same_weights(weights(tmp_path / "a"), weights(tmp_path / "b"))


def test_a_correction_changes_a_robots_weights_before_its_episode_ends(tmp_path):
    """Two runs differ only in the teacher's labels, so only learning can make their proposals differ."""
    proposals = []
    for noise in (0, 1):
        run = tmp_path / str(noise)
        train(run, "can", robots=1, max_updates=40, teacher={"noise": noise, "execute_noise": False})
        segments = list(setfleet.read_log(run))
        assert {(segment.episode, segment.outcome) for segment in segments} == {(0, 0)}
        proposals.append(np.concatenate([segment.steps for segment in segments])[:40])
    first_learned = np.argmax(proposals[0]["weight_version"] > 1)
    assert first_learned > 0
    changed = (proposals[0]["proposed"] != proposals[1]["proposed"]).any(axis=1)
    assert np.argmax(changed) == first_learned


@pytest.mark.parametrize(
    ("limit", "key"), [("max_episodes", "episodes"), ("max_teacher_steps", "teacher_steps")]
)
def test_a_data_limit_stops_the_robots_and_spends_the_credit(tmp_path, limit, key):
    summary = train(tmp_path / "run", robots=1, **{limit: 3 if key == "episodes" else 40})
    assert (summary["state"], summary["backlog"]) == (limit, 0)
    assert summary[key] == 3 or 40 <= summary[key] < 44


def test_evaluating_twice_gives_the_same_output(finished):
    result = setfleet.evaluate(finished, episodes=13)
    assert result == setfleet.evaluate(finished, episodes=13)
    assert result["interval"][0] <= result["success"] <= result["interval"][1]


def test_init_starts_from_the_other_runs_weights_with_an_empty_log(finished, tmp_path):
    summary = setfleet.train(REACH, out=tmp_path / "new", init=finished, lockstep=True, max_updates=0)
    assert same_weights(weights(tmp_path / "new"), weights(finished))
    assert summary["env_steps"] == 0
    with pytest.raises(FormatError, match="differs from 'can'"):
        setfleet.train("can", out=tmp_path / "other", init=finished)
    with pytest.raises(InputError, match=r"policy\.horizon"):
        setfleet.train(REACH, out=tmp_path / "other", init=finished, policy={"horizon": 4})
    assert not (tmp_path / "other").exists()


@pytest.mark.parametrize(
    "harm", [lambda path: path.unlink(), lambda path: path.write_bytes(path.read_bytes()[:-1])]
)
def test_a_lost_checkpoint_is_a_reported_fall_back(copy, harm, caplog):
    *_, before, newest = checkpoints(copy)
    harm(newest)
    setfleet.train(out=copy, resume=True, max_updates=0)
    assert "update 120 is missing or damaged" in caplog.text
    assert same_weights(weights(copy), Checkpoint.read(before).learner.bundle.weights)


@pytest.mark.parametrize("harm", [lambda path: path.unlink(), lambda path: path.write_bytes(b"")])
def test_without_any_checkpoint_resuming_is_an_error_and_changes_no_weights(copy, finished, harm):
    for path in checkpoints(copy):
        harm(path)
    with pytest.raises(FormatError, match="no checkpoint"):
        setfleet.train(out=copy, resume=True)
    assert same_weights(weights(copy), weights(finished))


def test_a_damaged_log_is_reported_and_the_run_goes_on(copy, caplog):
    content = bytearray((copy / "episodes.log").read_bytes())
    content[len(content) // 2] ^= 1
    (copy / "episodes.log").write_bytes(content + content[-200:-100])
    assert setfleet.train(out=copy, resume=True, max_updates=150)["updates"] == 150
    assert "set aside" in caplog.text


def test_two_processes_cannot_write_one_folder(copy):
    with RunFolder(copy).locked(), pytest.raises(InputError, match="in use"):
        setfleet.train(out=copy, resume=True)


def test_a_used_folder_is_refused_and_left_alone(tmp_path):
    (tmp_path / "thesis.tex").write_text("precious")
    with pytest.raises(InputError, match="not an empty folder"):
        train(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_run_that_could_not_start_leaves_its_folder_free(tmp_path):
    with pytest.raises(InputError, match="cuda:99"):
        train(tmp_path / "run", device="cuda:99")
    assert train(tmp_path / "run", max_updates=0)["updates"] == 0


def test_a_learner_that_fails_in_the_last_save_is_trained_up_to_the_limit_again(tmp_path, monkeypatch):
    real_save, failures = Learner.save, [OSError("lost")]

    def save(learner):
        if learner.position.updates and failures:
            raise failures.pop()
        return real_save(learner)

    monkeypatch.setattr(Learner, "save", save)
    summary = train(tmp_path / "run", max_updates=40, recovery={"checkpoint_seconds": 600})
    assert summary["workers"]["learner"]["restarts"] == 1
    assert read_bundle(tmp_path / "run").updates == summary["checkpoint_updates"] == 40


def test_a_run_does_not_end_before_its_policy_is_on_disk(tmp_path, monkeypatch):
    real_encode, failures = Bundle.encode, [OSError(28, "No space left on device")] * 3

    def encode(bundle):
        if bundle.updates and failures:
            raise failures.pop()
        return real_encode(bundle)

    monkeypatch.setattr(Bundle, "encode", encode)
    train(tmp_path / "run", max_updates=40, recovery={"checkpoint_seconds": 600})
    assert (read_bundle(tmp_path / "run").updates, failures) == (40, [])


def test_a_task_that_sometimes_raises_costs_only_those_episodes(tmp_path, caplog):
    summary = train(tmp_path / "run", "tests.toys:flaky", max_updates=300, evaluation={"final_episodes": 20})
    assert summary["aborted_episodes"] > 0
    assert not any(worker["restarts"] for worker in summary["workers"].values())
    assert "an evaluation episode counts as failed: ValueError: flaky" in caplog.text
    assert 'toys.py", line' in (tmp_path / "run" / "events.txt").read_text()
    assert setfleet.evaluate(tmp_path / "run", episodes=20)["success"] < 1


def test_a_run_without_corrections_ends_and_says_why(tmp_path, caplog):
    summary = train(tmp_path / "run", max_updates=10, max_steps=4, teacher={"threshold": 10})
    assert (summary["state"], summary["updates"]) == ("no_corrections", 0)
    assert "hardly ever takes over" in caplog.text


def test_resuming_at_the_limit_says_so_and_keeps_the_summary(copy, finished, caplog):
    (copy / "packages.json").write_text("{")
    before, after = setfleet.status(finished), setfleet.train(out=copy, resume=True)
    assert "raise --max-updates" in caplog.text
    for key in ("windows", "success", "updates", "env_steps"):
        assert after[key] == before[key]


def test_the_policy_is_the_last_even_if_its_publication_had_failed(tmp_path, monkeypatch):
    real_stamp, failures = Broadcast.stamp, [OSError(28, "No space left on device")]

    def stamp(broadcast, bundle):
        if bundle.updates == 20 and failures:
            raise failures.pop()
        return real_stamp(broadcast, bundle)

    monkeypatch.setattr(Broadcast, "stamp", stamp)
    train(tmp_path / "run", max_updates=20)
    assert (read_bundle(tmp_path / "run").updates, failures) == (20, [])
