"""Whole runs on a local Ray, through the command."""

import json
import os
import re
import signal
import subprocess
import sys
from importlib.util import find_spec

import psutil
import pytest

from tests.fakes import REACH
from tests.processes import QUICK_FLAGS, background, descendants, is_alive, learning, setfleet, summary_when

TABLE = "reverb" if find_spec("reverb") else "memory"
LOOPBACK = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
# Tries every listener from the far end of a cable, and prints those that answer.
PROBE = """
import socket, sys
for port in map(int, sys.argv[1:]):
    with socket.socket() as probe:
        probe.settimeout(2)
        if probe.connect_ex(("10.77.0.1", port)) == 0:
            print(port)
"""


def test_a_run_stays_on_loopback_is_closed_to_other_hosts_and_leaves_nothing_behind(tmp_path, two_hosts):
    near, far = two_hosts
    run, home, trace = tmp_path / "run", tmp_path / "home", tmp_path / "trace"
    home.mkdir()
    strace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-e",
        "trace=connect,sendto,sendmsg,sendmmsg",
        "-o",
        trace,
    ]
    arguments = ["train", "lift", "--port", 0, "--out", run, "--max-seconds", 200, "--json"]
    with background(*arguments, prefix=[*near, *strace], env={**os.environ, "HOME": str(home)}) as process:
        summary_when(run, lambda summary: learning(summary) and summary["correction_to_effect_p95"])
        everyone = descendants(process)
        assert not [p for p in everyone if "dashboard.py" in " ".join(p.cmdline())]

        sockets = subprocess.check_output([*near, "ss", "-Hltn"], text=True)
        ports = re.findall(r":(\d+)\s", sockets)
        assert len(ports) > 5
        witness = "import socket; s = socket.create_server(('', 7)); print(flush=True); input()"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([*near, sys.executable, "-c", witness], **pipes) as open_to_all:
            open_to_all.stdout.readline()
            answering = subprocess.check_output([*far, sys.executable, "-c", PROBE, "7", *ports], text=True)
            open_to_all.communicate(b"\n")
        assert answering.split() == ["7"]

        assert setfleet("stop", run).returncode == 0
        summary = json.loads(process.communicate(timeout=30)[0])
    assert (process.returncode, summary["state"]) == (0, "stopped")
    assert (summary["engine"], summary["replay"]) == ("ray", TABLE)
    addresses = set(re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)"', trace.read_text()))
    assert addresses
    assert addresses <= LOOPBACK
    assert "htons(53)" not in trace.read_text()
    assert not list(home.iterdir())
    assert not list(filter(is_alive, everyone))


def test_robots_can_be_added_and_removed_and_ctrl_c_saves_and_leaves_no_process(tmp_path):
    run = tmp_path / "run"
    flags = ["--robots", 2, "--set", "actors=2", "--replay", "memory", "--max-seconds", 200, "--json"]
    with background("train", REACH, "--out", run, *flags, *QUICK_FLAGS) as process:
        summary_when(run, learning)
        assert setfleet("scale", run, "--robots", 7).returncode == 0
        summary_when(run, lambda summary: len(summary["logged"]) == summary["robots"] == 7)
        assert setfleet("scale", run, "--robots", 1).returncode == 0
        shrunk = summary_when(run, lambda summary: summary["robots"] == 1)
        before = summary_when(run, lambda summary: summary["env_steps"] > shrunk["env_steps"] + 100)
        after = summary_when(run, lambda summary: summary["env_steps"] > before["env_steps"])
        assert [robot for robot, at in after["logged"].items() if at != before["logged"][robot]] == ["0"]

        everyone = descendants(process)
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        summary = json.loads(process.communicate(timeout=30)[0])
    assert (process.returncode, summary["state"]) == (130, "interrupted")
    assert summary["checkpoint_updates"] == summary["updates"]
    assert not list(filter(is_alive, everyone))


def test_a_suspended_actor_is_replaced_and_a_paused_learner_stops_the_robots(tmp_path):
    run = tmp_path / "run"
    with background("train", REACH, "--out", run, "--replay", "memory", "--max-seconds", 200, *QUICK_FLAGS):
        workers = summary_when(run, lambda summary: learning(summary) and summary["updates"] > 500)["workers"]
        actor = psutil.Process(workers["actor-0"]["pid"])
        actor.suspend()
        down = summary_when(run, lambda summary: not summary["workers"]["actor-0"]["up"])
        summary_when(run, lambda summary: summary["env_steps"] > down["env_steps"])
        assert not is_alive(actor)

        psutil.Process(workers["learner"]["pid"]).suspend()
        down = summary_when(run, lambda summary: not summary["workers"]["learner"]["up"])
        # Each step earns a quarter of an update, and each window half of one.
        earned = down["env_steps"] / 4 + down["windows"] / 2
        assert earned - down["weight_updates"] < 100
        recovered = summary_when(run, lambda summary: summary["env_steps"] > down["env_steps"] + 100)
        assert recovered["weight_version"] > down["weight_version"]

        psutil.Process(workers["replay"]["pid"]).kill()
        summary_when(run, lambda summary: summary["workers"]["replay"]["restarts"])
        assert "replay is down and is restarted: its process died" in (run / "events.txt").read_text()


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        ("crashing", r"actor-0 .* 1 restarts: its process died"),
        ("broken_expert", r"actor-0: .*ZeroDivisionError"),
    ],
)
def test_a_component_that_keeps_failing_ends_the_run_by_name(tmp_path, task, cause):
    flags = ["--replay", "memory", "--set", "recovery.max_restarts=1"]
    result = setfleet("train", f"tests.toys:{task}", "--out", tmp_path / "run", *flags)
    assert result.returncode == 1
    assert re.search(cause, result.stderr.splitlines()[-1])
    assert json.loads((tmp_path / "run" / "summary.json").read_text())["state"] == "failed"


def test_a_hanging_teacher_costs_one_actor_one_restart(tmp_path):
    flags = [
        "--teacher",
        "tests.toys:HangingTeacher",
        "--replay",
        "memory",
        "--max-teacher-steps",
        600,
        *QUICK_FLAGS,
    ]
    env = {**os.environ, "HANG_MARKER": str(tmp_path / "hung")}
    summary = json.loads(
        setfleet("train", REACH, "--out", tmp_path / "run", *flags, "--json", env=env).stdout
    )
    assert {name: w["restarts"] for name, w in summary["workers"].items() if w["restarts"]} == {"actor-0": 1}
    assert summary["state"] == "max_teacher_steps"
