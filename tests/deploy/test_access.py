"""Nothing is read or moved without the right token, and bad messages harm only their sender."""

import json
import urllib.error
import urllib.request
from contextlib import suppress

import numpy as np
import pytest
import trustme
from websockets.exceptions import ConnectionClosed, InvalidStatus

import setfleet
from setfleet.core.codec import encode_segment
from setfleet.core.errors import InputError
from setfleet.core.records import Outcome, Segment
from setfleet.deploy import wire
from setfleet.deploy.gateway.access import Keys, listen
from setfleet.settings import GatewaySettings
from tests.deploy.rig import SPEC, InstantArm, shift_in
from tests.fakes import make_steps
from tests.processes import eventually


def status_of(shift, path, role, **options):
    try:
        shift.dial(path, role, **options)
    except InvalidStatus as refusal:
        return refusal.response.status_code
    return 101


def last_words(connection):
    """The reason that the gateway gives before it closes."""
    said = None
    try:
        while True:
            said = connection.recv(10)
    except ConnectionClosed as closed:
        if closed.rcvd and closed.rcvd.code == 1009:
            return closed.rcvd.reason
    return (json.loads(said) if isinstance(said, str) else wire.decode(said))["reason"]


def test_each_role_opens_only_its_own_doors(shift):
    doors = {
        path: [status_of(shift, path, role) for role in (None, "other", "viewer", "operator", "robot")]
        for path in ("/robot", "/", "/console", "/device")
    }
    assert doors == {
        "/robot": [401, 401, 403, 403, 101],
        "/": [401, 401, 403, 403, 101],
        "/console": [401, 401, 101, 101, 403],
        "/device": [401, 401, 403, 101, 403],
    }
    assert shift.run.keys.stat().st_mode & 0o077 == 0


def test_the_token_from_the_environment_opens_every_role(tmp_path, monkeypatch):
    monkeypatch.setenv("SETFLEET_TOKEN", "from the environment")
    assert Keys.of(tmp_path / "keys").roles("from the environment") == {"robot", "operator", "viewer"}
    assert "environment" not in (tmp_path / "keys").read_text()


def test_a_roles_token_in_the_environment_stays_that_roles(tmp_path, monkeypatch):
    monkeypatch.setenv("SETFLEET_TOKEN", token := Keys.of(tmp_path / "keys").token("robot"))
    assert Keys.of(tmp_path / "keys").roles(token) == {"robot"}
    assert not Keys.of(tmp_path / "another run's").roles(token)


def test_pages_from_elsewhere_are_refused_even_with_a_token(tmp_path):
    with shift_in(tmp_path, origins=["https://proxy.example"]) as shift:
        origins = (
            "http://elsewhere.example",
            "null",
            "https://proxy.example",
            f"http://127.0.0.1:{shift.port}",
        )
        assert [status_of(shift, "/console", "operator", origin=origin) for origin in origins] == [
            403,
            403,
            101,
            101,
        ]


def test_only_the_consoles_own_files_are_served(shift):
    def get(path):
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://127.0.0.1:{shift.port}{path}"
        )

    assert get("/healthz").read() == b"OK\n"
    assert "default-src 'self'" in get("/").headers["Content-Security-Policy"]
    for path, code in (("/../wire.py", 404), ("/%2e%2e/wire.py", 404), ("/role", 401), ("/console", 404)):
        with pytest.raises(urllib.error.HTTPError, match=str(code)):
            get(path)


def test_a_viewer_can_move_nothing(shift):
    shift.start()
    for kind, fields in (("claim", {"robot": shift.robot()["number"]}), ("stop_fleet", {}), ("rollback", {})):
        viewer = shift.console(role="viewer")
        viewer.send(kind, **fields)
        assert last_words(viewer.connection) == "a viewer may only watch"
    assert (shift.robot()["operator"], shift.floor.fleet_stopped_by) == (None, None)


def test_connections_are_limited_by_kind(tmp_path):
    with shift_in(tmp_path, max_connections=1) as shift:
        shift.console(role="viewer").until(bool)
        assert [status_of(shift, "/console", role) for role in ("viewer", "operator")] == [503, 101]


def test_bad_messages_are_refused_by_name_and_disturb_no_other_robot(shift):
    arm = shift.start()

    def steps(robot=2**20, **columns):
        rows = make_steps([1], spec=SPEC)
        for name, value in columns.items():
            rows[name] = value
        return wire.encode(
            {"type": "steps", "segments": [encode_segment(Segment(robot, 0, 0, rows, Outcome.RUNNING, "x"))]}
        )

    ask = {
        "type": "ask",
        "episode": 0,
        "takeovers": 0,
        "step": 0,
        "observed_at": 0.0,
        "committed": None,
        "delay": 1,
        "version": None,
    }
    for number, (data, cause) in enumerate([
        (bytes(wire.MAX_BYTES + 1), "exceeds limit"),
        (b"\xc1", "not a valid message"),
        (b"\x91" * 5000, "nested"),
        (wire.encode({"type": "reboot"}), "reboot"),
        (wire.encode({**ask, "observations": b"short"}), "2 records"),
        (wire.encode({**ask, "observations": np.full(24, np.nan, "f4").tobytes()}), "NaN"),
        (steps(2**20 + 6, taught=np.nan), "NaN"),
        (steps(2**20 + 7, mode=99), "unknown mode"),
        (steps(robot=0), "robot's own"),
        (wire.encode({"type": "picture", "camera": 0, "pixels": np.zeros((4, 4))}), "uint8"),
    ]):  # fmt: skip
        connection = shift.greet(name=f"raw {number}", number=2**20 + number)
        with suppress(ConnectionClosed):
            connection.send(data)
        assert cause in last_words(connection)
    assert "differs from 'bench-arm' in: rate_hz" in last_words(
        shift.greet(spec={**SPEC.to_dict(), "rate_hz": 20})
    )
    assert "printable" in last_words(shift.greet(name="two\nlines"))
    assert "already connected" in last_words(shift.greet(name="arm", number=2**20 + 99))

    for text, cause in [
        ("x" * 5000, "exceeds limit"),
        ("[" * 4000, "recursion"),
        ('{"type": "input", "twist": [NaN, 0, 0, 0, 0, 0]}', "twist"),
    ]:
        (console := shift.console()).connection.send(text)
        assert cause in last_words(console.connection)
    flooding = shift.console()
    with suppress(ConnectionClosed):
        for _ in range(3000):
            flooding.send("watch", robot=None)
    assert "over 200 messages per second" in last_words(flooding.connection)

    moved = len(arm.commands)
    eventually(lambda: len(arm.commands) > moved)
    assert set(shift.log.ledger.cursors) == {shift.robot()["number"]}
    assert [entry["what"] for entry in setfleet.read_decisions(shift.run.path) if entry["by"] == "arm"] == [
        "join"
    ]


def test_tls_serves_a_robot_that_trusts_the_certificate_and_no_other(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    with shift_in(tmp_path, certificate=str(tmp_path / "server.pem")) as shift:
        with pytest.raises(InputError, match="not trusted"):
            shift.start(name="doubting")
        arm = shift.start(ca_file=tmp_path / "ca.pem")
        eventually(lambda: arm.commands)


def test_a_token_never_crosses_a_network_in_the_clear_unless_asked():
    with pytest.raises(InputError, match="unencrypted"):
        listen(GatewaySettings(host="0.0.0.0"), 0)
    with pytest.raises(InputError, match="unencrypted"):
        setfleet.run_robot(InstantArm(), "ws://gateway.invalid:1", token="t")


def test_a_robot_with_the_wrong_token_ends_with_the_reason(shift):
    with pytest.raises(InputError, match="wrong or missing token"):
        shift.start(token="guess")
