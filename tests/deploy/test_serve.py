import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from openpi_client.websocket_client_policy import WebsocketClientPolicy
from websockets.exceptions import InvalidStatus

import setfleet
from setfleet.deploy.gateway.planning import Planning
from tests.deploy.rig import AT_HOME, POLICY, SPEC, InstantArm
from tests.fakes import make_learner
from tests.processes import eventually

FIRST = {"hand_position": AT_HOME[:3], "hand_rotation": AT_HOME[3:9], "goal_offset": np.zeros(3)}
SECOND = FIRST | {"goal_offset": np.full(3, 0.1)}


@pytest.fixture
def bundle(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    (path := tmp_path / "policy.safetensors").write_bytes(
        replace(make_learner(POLICY, spec=SPEC).export(), version=7).encode()
    )
    return path


def test_the_command_gives_the_openpi_client_the_local_plans_without_ray_or_tensorflow(bundle):
    command = [sys.executable, "-m", "setfleet", "serve", bundle, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            port, key = (
                int(re.search(r":(\d+)", server.stderr.readline())[1]),
                setfleet.tokens(bundle)["robot"],
            )
            client, local = WebsocketClientPolicy("127.0.0.1", port, key), setfleet.load_policy(bundle)
            assert client.get_server_metadata()["history"] == 2
            reply = client.infer(
                {f"observation/{name}": value for name, value in FIRST.items()} | {"seed": 3, "prompt": "go"}
            )
            np.testing.assert_allclose(reply["actions"], local.plan([FIRST], 3), atol=1e-6)
            stacked = {name: np.stack([FIRST[name], SECOND[name]]) for name in FIRST}
            np.testing.assert_allclose(
                client.infer(stacked | {"seed": 3})["actions"], local.plan([FIRST, SECOND], 3), atol=1e-6
            )
            with pytest.raises(RuntimeError, match="has no 'hand_position'"):
                client.infer({})
            with pytest.raises(InvalidStatus, match="401"):
                WebsocketClientPolicy("127.0.0.1", port)
            with open(f"/proc/{server.pid}/maps") as maps:  # noqa: PTH123
                loaded = maps.read()
            assert ("libtorch" in loaded, "_raylet" in loaded, "tensorflow" in loaded) == (True, False, False)
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 0


def test_clients_share_batches_and_each_gets_its_own_plan(bundle, monkeypatch):
    sizes, plan = [], Planning._plan
    monkeypatch.setattr(
        Planning, "_plan", lambda self, loaded, batch: sizes.append(len(batch)) or plan(self, loaded, batch)
    )
    expected = [setfleet.load_policy(bundle).plan([FIRST], seed) for seed in range(6)]
    with setfleet.serving(bundle, port=0) as served:

        def ask(seed):
            client = WebsocketClientPolicy("127.0.0.1", served["port"], served["tokens"]["robot"])
            return [client.infer(FIRST | {"seed": seed})["actions"] for _ in range(20)][-1]

        with ThreadPoolExecutor(6) as pool:
            np.testing.assert_allclose(list(pool.map(ask, range(6))), expected, atol=1e-5)
    assert max(sizes) > 1


def test_our_own_client_is_served_too(bundle, tmp_path):
    arm = InstantArm()
    with setfleet.serving(bundle, port=0) as served:
        options = {"token": served["tokens"]["robot"], "spool": tmp_path, "arm": True, "activity": "policy"}
        setfleet.run_robot(arm, served["url"], should_end=lambda: len(arm.commands) > 10, **options)
    assert eventually(lambda: not list(tmp_path.rglob("*.frames")))
