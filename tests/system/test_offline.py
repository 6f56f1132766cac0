import shutil
import sys
import types
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest

import setfleet
from examples import reach
from setfleet.system.data.sources import Annotation
from setfleet.system.preflight import plan_new_run
from setfleet.system.runs import read_bundle
from tests.fakes import QUICK, REACH, same_weights

FAST = {**QUICK, "lockstep": True}


@pytest.fixture(scope="module")
def demonstrations(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(__file__.partition("/tests/")[0])
        return setfleet.generate_data(REACH, tmp_path_factory.mktemp("data") / "reach", episodes=60)["out"]


@pytest.fixture(scope="module")
def mazes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("maze")
    for name, variant, seed in (("smooth", None, 0), ("also-smooth", None, 1), ("jittery", "rrt", 0)):
        assert setfleet.generate_data("maze", folder / name, 40, variant, seed)["successes"] == 40
    return folder


def test_demonstrations_alone_teach_the_task_and_corrections_can_follow(tmp_path, demonstrations):
    summary = setfleet.train(
        REACH, out=tmp_path / "offline", data=demonstrations, max_updates=400, lockstep=True
    )
    assert (summary["robots"], summary["env_steps"], summary["updates"]) == (0, 0, 400)
    assert summary["success"] >= 0.9
    mixed = setfleet.train(
        REACH,
        out=tmp_path / "on",
        init=tmp_path / "offline",
        data=[demonstrations],
        robots=2,
        max_episodes=4,
        lockstep=True,
    )
    assert mixed["windows"] >= summary["windows"]
    assert mixed["env_steps"] > 0
    assert mixed["success"] >= 0.9


def test_a_run_keeps_learning_from_what_its_init_learned_from(tmp_path, demonstrations):
    poor = {"path": demonstrations, "t_min": 50}
    settings = {**FAST, "robots": 1, "data": [{"path": demonstrations, "weight": 3}, poor]}
    setfleet.train(REACH, out=(run := tmp_path / "first"), max_updates=20, **settings)

    def sources(**given):
        config = plan_new_run({"task": REACH, "init": str(run), **given}).config
        assert config.robots == 4
        return [(Path(source.path).name, source.weight) for source in config.data]

    assert sources() == [("0.log", 1)]
    shown, taught = setfleet.data_info(demonstrations)["steps"], setfleet.status(run)["teacher_steps"]
    assert dict(sources(port=0)) == {
        "0.log": shown / (shown + taught),
        "episodes.log": taught / (shown + taught),
    }
    assert sources(init=str(run / "policy.safetensors")) == sources(data=[]) == []
    setfleet.rollback(run, setfleet.status(run)["weight_version"])
    assert sources(port=0) == [("0.log", 1)]
    setfleet.unpin(run)

    inherited = plan_new_run({"task": REACH, "init": str(run), "port": 0}).config.model_dump()["data"]
    setfleet.train(
        REACH, out=(next_day := tmp_path / "next"), init=run, data=inherited, max_updates=1, lockstep=True
    )
    assert sources(init=str(next_day), port=0) == sources(port=0)
    setfleet.retract(run, robot=0)
    assert sources(init=str(next_day), port=0) == sources(port=0) == [("0.log", 1)]
    second = setfleet.train(REACH, out=tmp_path / "second", init=run, max_updates=1, lockstep=True)
    assert second["windows"] >= setfleet.data_info(demonstrations)["steps"]


def test_without_a_simulator_a_resumed_run_equals_an_unbroken_one_though_its_data_is_gone(
    tmp_path, demonstrations
):
    shutil.copytree(demonstrations, data := tmp_path / "data")
    settings = {**FAST, "data": [data], "learner": {"decay_updates": 60}}
    assert setfleet.train(out=tmp_path / "whole", max_updates=60, **settings)["success"] is None
    setfleet.train(out=tmp_path / "halves", max_updates=25, **settings)
    shutil.rmtree(data)
    setfleet.train(out=tmp_path / "halves", resume=True, max_updates=60)
    assert same_weights(read_bundle(tmp_path / "whole").weights, read_bundle(tmp_path / "halves").weights)
    shutil.rmtree(tmp_path / "halves/checkpoints")
    with pytest.raises(setfleet.InputError, match="no checkpoint to resume from"):
        setfleet.train(out=tmp_path / "halves", resume=True, max_updates=70)
    with pytest.raises(setfleet.InputError, match="no simulator"):
        setfleet.evaluate(tmp_path / "whole")


def test_a_poor_teacher_can_be_a_source_of_its_own(tmp_path, demonstrations):
    data = [demonstrations, {"teacher": "scripted", "t_min": 50}]
    summary = setfleet.train(
        REACH, out=tmp_path / "run", data=data, teacher={"noise": 2}, max_updates=30, **FAST
    )
    assert summary["teacher_steps"] > 0
    assert summary["updates"] == 30
    with pytest.raises(setfleet.InputError, match="times 0 to 49"):
        setfleet.train(REACH, out=tmp_path / "alone", data=data[1:], robots=1, **FAST)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ({"t_min": 30, "t_max": 5}, "no source is admissible at diffusion times 5 to 29"),
        ({"play": True}, "needs a task with images"),
        ({"weight": 0}, "no source is admissible"),
        ({"t_min": 101}, "cannot exceed policy.diffusion_steps"),
        ({"tmin": 3}, "did you mean 't_min'"),
        ({"episodes": 61}, "has 60 episodes, not 61"),
        ({"teacher": "scripted"}, "either a path or a teacher"),
        ({"control": "delta"}, "must be 'absolute' or 'velocity'"),
    ],
)
def test_a_source_that_cannot_be_used_is_refused_and_leaves_the_name_free(
    tmp_path, demonstrations, source, cause
):
    with pytest.raises(setfleet.InputError, match=cause):
        setfleet.train(REACH, out=tmp_path / "run", data=[{"path": demonstrations, **source}], **FAST)
    assert not list(tmp_path.glob("run/*"))


def test_without_a_task_a_second_source_in_other_units_is_refused(tmp_path, demonstrations):
    setfleet.export_data(demonstrations, path := tmp_path / "scaled.hdf5", format="robomimic")
    with h5py.File(path, "r+") as file:
        file["data"].attrs.clear()
        file.attrs.clear()
        for demo in file["data"].values():
            demo["actions"][:] *= 1000
    with pytest.raises(setfleet.InputError, match=r"scaled\.hdf5.*outside the bounds"):
        setfleet.train(out=tmp_path / "run", data=[demonstrations, path], **FAST)


def test_data_of_another_task_is_refused_by_name(tmp_path, demonstrations):
    with pytest.raises(setfleet.InputError, match=f"{demonstrations}.*mapping"):
        setfleet.train("maze", out=tmp_path / "run", data=[demonstrations], **FAST)


def test_annotation_keeps_jitter_from_low_noise_and_admits_good_data_everywhere(tmp_path, mazes, monkeypatch):
    monkeypatch.setattr("setfleet.learner.annotation._UPDATES", 200)
    notes = tmp_path / "notes.safetensors"
    poor = setfleet.annotate(mazes / "jittery", mazes / "smooth", out=notes)
    same = setfleet.annotate(mazes / "also-smooth", mazes / "smooth")
    assert poor["accuracy"] > 0.7 > 0.6 > same["accuracy"]
    assert poor["t_min"] > same["t_min"] == 0
    assert len(np.unique(Annotation.read(notes).windows.t_min)) > 1

    with pytest.raises(setfleet.InputError, match="is no annotation"):
        setfleet.annotate(mazes / "jittery", mazes / "smooth", out=mazes / "smooth/episodes.log")

    def train(name, **policy):
        data = [mazes / "smooth", {"path": mazes / name, "annotation": notes, "episodes": 20}]
        return setfleet.train(out=tmp_path / "run", data=data, max_updates=3, **FAST | {"policy": policy})

    with pytest.raises(setfleet.InputError, match="annotates other data"):
        train("also-smooth")
    with pytest.raises(setfleet.InputError, match="annotate again"):
        train("jittery", offset_scale=0.5)
    assert train("jittery")["task"] == "maze"


def test_a_tasks_own_steps_are_data_however_far_outside_its_bounds(tmp_path, monkeypatch):
    tight = replace(reach.task(), bounds={"point": (-0.01, 0.01)})
    monkeypatch.setitem(sys.modules, "mylab", types.SimpleNamespace(task=tight))
    steps = setfleet.generate_data("mylab:task", tmp_path / "own", episodes=3)["steps"]
    assert setfleet.import_data(tmp_path / "own", tmp_path / "again", task="mylab:task")["steps"] == steps
