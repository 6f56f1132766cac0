"""Follows the manual's commands and examples in order, as a reader does, but with smaller budgets."""

import shutil
import subprocess
import sys
import urllib.request

import numpy as np
import pytest
import zarr
from websockets.sync.client import connect

import setfleet
from examples import reach
from setfleet.cli.main import setfleet as root
from tests.deploy.rig import Console
from tests.manual import ROOT, blocks, commands
from tests.processes import background, eventually, summary_when

SHORTER = {  # the last of a repeated flag counts
    "train": "--lockstep --max-updates 8 --set evaluation.final_episodes=0",
    "eval": "--episodes 1",
    "data generate": "--episodes 4",
}


def follow(words):
    line = " ".join(words)
    flags = [flag for start, more in SHORTER.items() if line.startswith(start) for flag in more.split()]
    root.main([*words, *flags], standalone_mode=False)


def follow_page(page, but=()):
    """`but` names the commands to leave out, each by one of its words."""
    followed = [words for words in commands(page) if not set(words) & set(but)]
    assert len(commands(page)) - len(followed) == len(but)
    for words in followed:
        follow(words)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(_in_the_checkout, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_the_quick_start_and_going_on_from_its_run(tmp_path):
    follow_page("quickstart.md", but=["doctor", "human"])  # which have tests of their own
    follow_page("recovery.md")
    assert [setfleet.status(run)["updates"] for run in tmp_path.glob("runs/*")] == [8, 8, 8]
    assert "Recent corrections" in (tmp_path / "runs/lift/report.html").read_text()


def test_the_pages_on_data(tmp_path):
    positions = np.random.default_rng(0).uniform(200, 300, (40, 5))
    zarr.save_group(
        "pusht.zarr",
        **{
            "data/state": positions % [512, 512, 512, 512, 6],
            "data/action": positions[:, :2],
            "meta/episode_ends": np.array([40]),
        },
    )
    shutil.copytree("pusht.zarr", "pusht_cchi_v7_replay.zarr")
    setfleet.generate_data("lift", "runs/can", episodes=2)
    setfleet.export_data("runs/can", "demo.hdf5", format="robomimic")
    setfleet.export_data("runs/can", "my-lerobot-set", format="lerobot")
    follow_page("data.md")
    follow_page("offline.md", but=["policy.encoder=resnet18-imagenet"])  # which needs a download
    assert setfleet.data_info("can-corrections")["steps"] == setfleet.data_info("data/lift")["steps"]
    assert (tmp_path / "data/jittery.safetensors").exists()
    assert len(list(tmp_path.glob("runs/*/policy.safetensors"))) == 4


def test_the_python_examples(capsys):
    [training], [scoring], [task] = (
        blocks(f"{page}.md", "python") for page in ("running", "help", "extending")
    )
    exec(training.replace("max_updates=200", "max_updates=20, lockstep=True"), names := {})
    assert "'success'" in capsys.readouterr().out
    exec(scoring, names := names | {"run": "runs/python", "observations": [names["observation"]]})
    assert np.isfinite(names["margin"])
    exec(task, names := {"make_env": reach.Reach, "expert": reach.expert})
    assert names["task"]().env is reach.Reach


@pytest.mark.parametrize("example", ["reach", "teacher", "loss"])
def test_each_example_runs_as_its_first_line_says(example, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT / "examples")
    first_line = (ROOT / "examples" / f"{example}.py").read_text().splitlines()[0]
    follow([*first_line.partition("setfleet ")[2].strip('"').split(), "--out", str(tmp_path / "run")])
    assert setfleet.status(tmp_path / "run")["updates"] == 8


def teach_a_little(console, name, robot, run):
    def has_taught():
        console.send("claim", robot=robot)  # again, since a busy machine can cost the lease
        console.teach(0.5, twist=[0.2, 0, 0, 0, 0, 0])
        return any(one.teacher == name and one.taught_steps for one in setfleet.read_log(run))

    eventually(has_taught)
    console.send("release")


def test_a_shift(tmp_path):
    generate, pretrain, work, *meanwhile, resume = commands("shift.md")
    follow(generate)
    follow(pretrain)
    run = tmp_path / "runs/shift"

    def all_at_work(summary):
        robots = (summary["gateway"] or {}).get("robots", {}).values()
        return summary["state"] == "running" and sum(r["reachable"] and r["ticks"] > 0 for r in robots) == 4

    with background(*work, "--metrics-port", 0, "--replay", "memory", stderr=subprocess.DEVNULL) as process:
        summary = summary_when(run, all_at_work)
        key = {"Authorization": f"Bearer {setfleet.tokens(run)['operator']}"}
        url = summary["gateway"]["url"].replace("http", "ws") + "/console"
        for name, robot in zip(["day", "night"], summary["gateway"]["robots"].values(), strict=False):
            with connect(url, additional_headers=key, max_queue=None, proxy=None) as socket:
                teach_a_little(Console(socket, name), name, robot["number"], run)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert direct.open(summary["metrics"]).read().count(b"setfleet_robot_up{") == 4
        for words in meanwhile:
            follow(words)
        assert process.wait(30) == 0

    with background(*resume, stderr=subprocess.DEVNULL):
        resumed = summary_when(run, lambda summary: all_at_work(summary) and summary["retracted_steps"])
        assert setfleet.stop(run)["state"] == "stopped"
    by_night = sum(one.taught_steps for one in setfleet.read_log(run) if one.teacher == "night")
    assert resumed["retracted_steps"] == by_night < resumed["teacher_steps"]
    assert resumed["gateway"]["weights"]["stable"]
    assert resumed["gateway"]["url"] == summary["gateway"]["url"]
