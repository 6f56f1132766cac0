import json
import os
import re
import shutil
import subprocess
from contextlib import ExitStack

import psutil
import pytest

from setfleet.system.processes.ray_runtime import place_learner, quiet_ray
from tests.processes import QUICK_FLAGS, background, descendants, is_alive, learning, setfleet, summary_when

TOKEN = "a-token-for-these-tests-only"
WITH_TOKEN = {**os.environ, "SETFLEET_TOKEN": TOKEN}


@pytest.fixture
def lab(tmp_path):
    """A user's folder, with a task in two files that no worker can import by itself."""
    folder = tmp_path / "lab"
    folder.mkdir()
    shutil.copy("examples/reach.py", folder / "myenv.py")
    (folder / "mylab.py").write_text("from myenv import task\n")
    return folder


def test_the_learner_goes_to_a_gpu_and_otherwise_stays_here():
    nodes = [{"NodeID": name, "Resources": {"GPU": gpus}} for name, gpus in (("a", 0), ("b", 0), ("c", 2))]
    assert place_learner(nodes, here="b", wants_gpu=True) == ("c", 1)
    assert place_learner(nodes, here="b", wants_gpu=False) == ("b", 0)
    assert place_learner(nodes[:2], here="b", wants_gpu=True) == ("b", 0)


def test_a_run_on_an_existing_cluster_outlives_the_node_of_its_learner(tmp_path, lab, monkeypatch):
    from ray.cluster_utils import Cluster

    run = tmp_path / "run"
    with quiet_ray(TOKEN) as scratch, ExitStack() as stack:
        monkeypatch.setenv("RAY_TMPDIR", str(scratch))
        cluster = Cluster(shutdown_at_exit=False)
        stack.callback(cluster.shutdown)
        cluster.add_node(include_dashboard=False, resources={"TPU": 0})
        gpu_node = cluster.add_node(num_gpus=1, resources={"TPU": 0})  # declared only; torch finds none
        flags = ["--address", cluster.address, "--set", "actors=2", "--max-seconds", 200, *QUICK_FLAGS]

        wrong = setfleet(
            "train", "mylab:task", "--out", run, *flags, cwd=lab, env={**os.environ, "SETFLEET_TOKEN": "x"}
        )
        assert wrong.returncode == 2
        assert "SETFLEET_TOKEN" in wrong.stderr

        with background("train", "mylab:task", "--out", run, *flags, cwd=lab, env=WITH_TOKEN) as process:
            workers = summary_when(run, learning)["workers"]
            raylet = psutil.Process(gpu_node.all_processes["raylet"][0].process.pid)
            doomed = raylet.children(recursive=True)
            there = {name for name, worker in workers.items() if worker["pid"] in {p.pid for p in doomed}}
            assert {"learner", "replay"} <= there
            assert len({"actor-0", "actor-1"} & there) == 1

            for victim in (raylet, *doomed):
                victim.kill()
            down = summary_when(run, lambda summary: summary["workers"]["learner"]["restarts"])
            summary_when(run, lambda s: learning(s) and s["env_steps"] > down["env_steps"] + 200)
            assert setfleet("stop", run).returncode == 0
            assert process.wait(30) == 0


def test_two_hosts_with_no_other_route(tmp_path, lab, two_hosts):
    run, home, traces = tmp_path / "run", tmp_path / "home", [tmp_path / name for name in "abc"]
    home.mkdir()
    options = {"env": {**WITH_TOKEN, "HOME": str(home)}}
    strace = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,sendto,sendmsg,sendmmsg", "-o"]
    commands = [["head", "--ip", "10.77.0.1"], ["join", "10.77.0.1:6379", "--ip", "10.77.0.2"]]
    with ExitStack() as stack:
        nodes = []
        for host, trace, command in zip(two_hosts, traces, commands, strict=False):
            prefix = [*host, *strace, trace]
            node = background("cluster", *command, prefix=prefix, stderr=subprocess.STDOUT, **options)
            nodes.append(stack.enter_context(node))
            assert "--address 10.77.0.1:6379" in nodes[-1].stdout.readline()

        flags = ["--address", "10.77.0.1:6379", "--set", "actors=2", "--max-seconds", 200, *QUICK_FLAGS]
        prefix = [*two_hosts[0], *strace, traces[2]]
        with background(
            "train", "mylab:task", "--out", run, *flags, "--json", prefix=prefix, cwd=lab, **options
        ) as driver:
            summary = summary_when(run, lambda summary: learning(summary) and len(summary["logged"]) == 4)
            far = {process.pid for process in descendants(nodes[1])}
            assert [summary["workers"][f"actor-{n}"]["pid"] in far for n in (0, 1)].count(True) == 1
            assert setfleet("stop", run).returncode == 0
            assert json.loads(driver.communicate(timeout=30)[0])["state"] == "stopped"

        for node in reversed(nodes):
            everyone = descendants(node)
            everyone[0].terminate()  # the command, under strace
            assert node.wait(30) == 0
            assert not list(filter(is_alive, everyone))
    traffic = "".join(trace.read_text() for trace in traces)
    addresses = set(re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"(?:::ffff:)?([^"]+)"', traffic))
    assert {"10.77.0.1", "10.77.0.2"} <= addresses <= {"10.77.0.1", "10.77.0.2", "127.0.0.1", "::1"}
    assert not list(home.iterdir())
