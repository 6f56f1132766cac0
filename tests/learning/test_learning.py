import shutil

import pytest

import setfleet
from tests.fakes import REACH


def test_the_default_recipe_learns_can_and_the_stock_simulator_agrees(tmp_path):
    summary = setfleet.train("can", out=tmp_path / "run", lockstep=True)
    assert summary["state"] == "stop_at_success"
    assert summary["teacher_steps"] <= 3000
    assert setfleet.load_policy(tmp_path / "run").weight_version == summary["evaluated_version"]
    assert setfleet.evaluate(tmp_path / "run", episodes=20, stock=True)["success"] >= 0.9


def test_with_learning_switched_off_success_stays_near_zero(tmp_path):
    frozen = {"learner": {"learning_rate": 0}, "pacing": {"batch_size": 8}}
    summary = setfleet.train("lift", out=tmp_path / "run", lockstep=True, max_updates=600, **frozen)
    assert summary["teacher_steps"] > 500  # enough to learn lift, had it been on
    assert summary["success"] <= 0.05


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        ("tests.toys:awkward", {}),
        (REACH, {"teacher": {"name": "examples.teacher:WrongWayTeacher"}}),
        (REACH, {"method": "examples.loss:huber_sdp"}),
    ],
    ids=["awkward units", "own teacher", "own loss"],
)
def test_a_users_own_code_learns_with_no_tuning(tmp_path, task, settings):
    setfleet.train(task, out=tmp_path / "run", lockstep=True, **settings)
    assert setfleet.evaluate(tmp_path / "run")["success"] >= 0.95


def test_a_trained_policy_can_teach_another_and_survives_being_started_from(tmp_path):
    first, pupil, heir = tmp_path / "first", tmp_path / "pupil", tmp_path / "heir"
    setfleet.train(REACH, out=first, lockstep=True)
    setfleet.train(REACH, out=heir, lockstep=True, init=first, max_updates=30)
    assert setfleet.evaluate(heir)["success"] >= 0.95

    setfleet.train(
        "tests.toys:broken_expert", out=pupil, lockstep=True, teacher={"name": first}, max_updates=9
    )
    shutil.rmtree(first)
    setfleet.train(out=pupil, resume=True, stop_at_success=0.95, max_episodes=150)
    assert {segment.teacher for segment in setfleet.read_log(pupil)} == {"policy"}
    assert setfleet.evaluate(pupil)["success"] >= 0.9
