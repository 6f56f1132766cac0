from pathlib import Path

import pytest

import setfleet
from setfleet.core.files import read_toml
from setfleet.system.runs import read_bundle
from setfleet.system.studies import cost as study_cost
from setfleet.system.studies import job as study_job
from tests.fakes import same_weights

pytestmark = pytest.mark.usefixtures("without_ray")


def weights(run):
    return read_bundle(run["folder"]).weights


def test_snapshots_on_the_way_do_not_change_the_weights(tmp_path, study_file):
    settings = {"max_teacher_steps": 90, "max_updates": 10_000}
    [whole] = setfleet.sweep(study_file(settings=settings), tmp_path / "whole")["runs"]
    [parts] = setfleet.sweep(study_file(settings=settings, points=3, point_episodes=1), tmp_path / "parts")[
        "runs"
    ]
    assert same_weights(weights(whole), weights(parts))
    points = setfleet.compare(tmp_path / "parts")["runs"][0]["points"]
    assert [(p["effort"]["teacher_steps"] // 30, p["episodes"]) for p in points] == [(1, 1), (2, 1), (3, 2)]
    assert len(list(Path(parts["folder"], "snapshots").iterdir())) == 2

    offline = {"data": [{"path": whole["folder"]}]}  # whose learning rate follows from its budget
    [once] = setfleet.sweep(study_file(settings=offline), tmp_path / "once")["runs"]
    [twice] = setfleet.sweep(study_file(settings=offline, points=2), tmp_path / "twice")["runs"]
    assert read_toml(Path(twice["folder"], "config.toml")) == read_toml(Path(once["folder"], "config.toml"))
    assert same_weights(weights(once), weights(twice))


@pytest.mark.parametrize("shares_disk", [True, False])
def test_after_starts_from_the_policy_of_the_same_seed(tmp_path, study_file, without_ray, shares_disk):
    without_ray.shares_disk = shares_disk
    study = study_file(seeds=[3, 4], lines={"tuned": {"after": "first", "max_updates": 0}, "first": {}})
    first, tuned, other, other_tuned = map(weights, setfleet.sweep(study, tmp_path / "out")["runs"])
    assert same_weights(first, tuned)
    assert same_weights(other, other_tuned)
    assert not same_weights(first, other)


def test_resume_skips_retries_adds_and_refuses_changes(tmp_path, study_file, monkeypatch):
    def fail_dp(**given):
        return 1 / 0 if given["method"] == "dp" else setfleet.train(**given)

    out, lines = tmp_path / "out", {"a": {}, "b": {"method": "dp"}, "c": {"after": "b"}}
    with monkeypatch.context() as patch:
        patch.setattr(study_job, "train", fail_dp)
        a, b, c = setfleet.sweep(study_file(lines=lines), out)["runs"]
    assert [run["state"] for run in (a, b, c)] == ["finished", "failed", "unfinished"]
    assert "ZeroDivisionError" in setfleet.compare(out)["rows"][1]["problems"][0]
    with pytest.raises(setfleet.InputError, match="add --resume"):
        setfleet.sweep(study_file(lines=lines), out)

    (marker := Path(a["folder"], "marker")).touch()
    again = setfleet.sweep(study_file(lines=lines | {"d": {}}), out, resume=True)
    assert (again["finished"], again["skipped"], marker.exists()) == (4, 1, True)
    for changes, message in [
        ({"settings": {"max_updates": 9}}, "max_updates was 8 and is now 9"),
        ({"eval_episodes": 3}, "eval_episodes was 2"),
        ({"lines": lines | {"c": {"after": "a"}}}, "comes after, method was 'dp'"),
    ]:
        with pytest.raises(setfleet.InputError, match=message):
            setfleet.sweep(study_file(**{"lines": lines, **changes}), out, resume=True)


def test_all_runs_get_the_same_episodes_in_batches_that_need_no_pool(tmp_path, study_file, monkeypatch):
    calls = []

    def evaluate(run, episodes, seed, **options):
        calls.append((episodes, seed))
        return {"success": float(episodes == 5), "scores": {"coverage": episodes}}

    monkeypatch.setattr(study_job, "evaluate", evaluate)
    setfleet.sweep(study_file(seeds=[0, 1], eval_episodes=30), tmp_path / "out")
    assert calls == [(25, 0), (5, 1)] * 2
    [row] = setfleet.compare(tmp_path / "out")["rows"]
    assert (row["success"]["mean"], row["scores"]["coverage"]["mean"]) == pytest.approx(
        (5 / 30, 650 / 30), 1e-3
    )


def test_a_dry_run_writes_nothing_and_says_what_its_estimate_rests_on(tmp_path, study_file, monkeypatch):
    monkeypatch.setattr(study_cost, "_PILOT_SECONDS", 0.7)
    lines = {"small": {}, "large": {"policy": {"widths": [1024]}}}
    study = study_file(seeds=[0, 1], lines=lines, settings={"max_updates": 100_000})
    cost = setfleet.sweep(study, tmp_path / "out", dry_run=True, jobs=2)["cost"]
    assert not (tmp_path / "out").exists()
    assert (cost["runs"], cost["estimated_runs"], cost["budgets"]) == (4, 2, {"max_updates": 400_000})
    assert cost["core_seconds"] == pytest.approx(2 * cost["seconds"], abs=1.5)
    assert cost["seconds"] > 10
    assert [reason.startswith("nothing") for reason in cost["basis"]] == [False, True]
