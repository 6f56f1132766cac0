"""A real client and a real gateway, in real time."""

import os
import subprocess
import sys
import threading
import time
from contextlib import closing
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import setfleet
from setfleet.core.codec import encode_segment
from setfleet.core.errors import InputError
from setfleet.core.frames import frame, intact_frames
from setfleet.core.records import Mode
from setfleet.deploy.robot.memory import Memory
from setfleet.deploy.robot.steering import Input
from tests.deploy.rig import SPEC, InstantArm, shift_in
from tests.fakes import cut, make_steps
from tests.processes import eventually

OUTAGE_SECONDS = float(os.environ.get("SETFLEET_OUTAGE_SECONDS", 2))


class Wiggling:
    """A SpaceMouse that is pushed to and fro."""

    def __init__(self):
        self.started = time.monotonic()

    @property
    def latest(self):
        now = time.monotonic()
        return Input(now - self.started > 1, twist=(0.3 * np.sin(3 * now), 0, 0, 0, 0, 0)), now

    def close(self):
        pass


def written(shift):
    """Every frame, without the reader that would hide a repeat."""
    return [frame.payload for frame in intact_frames(shift.run.log.read_bytes())][2:]


def test_after_an_outage_every_step_arrives_exactly_once(shift, monkeypatch):
    monkeypatch.setattr("setfleet.system.shifts.robots.SpaceMouse", Wiggling)
    with shift.running(InstantArm(), spacemouse=True, operator="beside it") as arm:
        eventually(lambda: shift.robot()["mode"] == "takeover")
        shift.shut()
        before = len(arm.commands)
        time.sleep(OUTAGE_SECONDS)
        assert len(arm.commands) - before > 5 * OUTAGE_SECONDS
        shift.open()
        eventually(lambda: shift.robot().get("reachable"))
    steps = shift.steps()
    np.testing.assert_array_equal(steps["sent"][steps["mode"] != Mode.HOLD], arm.commands)
    assert written(shift) == list(map(encode_segment, setfleet.read_log(shift.run.path)))
    assert not list(shift.spool.rglob("*.frames"))


def test_with_only_three_libraries_a_killed_client_delivers_its_spool_exactly_once(shift, tmp_path):
    (site := tmp_path / "site").mkdir()
    for name in ("numpy", "msgpack", "websockets", "setfleet"):
        folder = Path(import_module(name).__file__).parent
        for part in (folder, *folder.parent.glob(f"{name}.libs")):
            (site / part.name).symlink_to(part)
    env = {
        "PYTHONPATH": str(site),
        "SETFLEET_TOKEN": shift.keys.token("robot"),
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    python = [sys.executable, "-S"]
    assert subprocess.run([*python, "-c", "import click"], env=env, capture_output=True).returncode
    command = [
        *python,
        "-m",
        "setfleet",
        "robot",
        "examples.arm:Arm",
        "--gateway",
        shift.url,
        "--name",
        "arm",
    ]
    command += ["--spool", shift.spool, "--arm", "--activity", "policy", "--no-attended", "--until-eof"]

    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE) as client:
        eventually(lambda: len(shift.steps()) > 3)
        shift.news = {"wants_steps": False}
        ticks = shift.robot()["ticks"]
        eventually(lambda: shift.robot()["ticks"] > ticks + 8)
        client.kill()
    spooled = [
        frame.payload for path in shift.spool.rglob("*.frames") for frame in intact_frames(path.read_bytes())
    ]
    assert set(spooled) - set(written(shift))
    shift.shut()  # it forgets what it had received
    shift.news = {}
    shift.open()
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE) as client:
        eventually(lambda: shift.log.ledger.totals.aborted_episodes)
    assert client.returncode == 0
    assert [written(shift).count(payload) for payload in spooled] == [1] * len(spooled)
    assert not shift.log.ledger.set_aside


def test_a_frozen_control_loop_is_held_by_the_watchdog(shift):
    arm, thaw = shift.start(), threading.Event()
    eventually(lambda: arm.commands)
    observe, arm.observe = arm.observe, lambda: thaw.wait() and observe()
    try:
        eventually(lambda: arm.holds[-1] > arm.commanded_at, seconds=5)
    finally:
        thaw.set()


def test_a_stop_does_not_wait_for_inference_or_for_a_reset(shift):
    shift.start()
    console, resetting = shift.console(), threading.Event()
    slow = InstantArm()
    slow.reset = lambda: resetting.set() or time.sleep(3)
    shift.start(slow, "resetting")
    resetting.wait()
    with shift.gateway.hub.weights.find("latest", None).lock:  # no plan can be made
        console.send("stop_fleet")
        console.until(lambda board: board["stopped_by"] and not board["unconfirmed"])
        assert slow.holds


def test_a_fleet_stop_outlasts_every_restart_and_lists_who_has_not_confirmed(shift):
    absent = shift.greet(name="absent")
    absent.recv()
    absent.close()
    with shift.running(InstantArm()):
        console = shift.console()
        console.send("stop_fleet")
        console.until(lambda board: board["stopped_by"] == "day shift" and board["unconfirmed"] == [2**20])
    shift.shut()
    shift.open()
    arms, console = [shift.start(name=name) for name in ("arm", "newcomer")], shift.console()
    console.send("arm", robot=shift.robot()["number"])
    console.until(
        lambda board: console.notices == ["lift the fleet stop first"] and board["unconfirmed"] == [2**20]
    )
    console.send("lift_stop")
    time.sleep(0.5)
    assert [(arm.commands, arm.resets) for arm in arms] == [([], 0)] * 2
    assert b"day shift" in shift.greet(name="absent").recv()
    console.send("arm", robot=shift.robot()["number"])
    eventually(lambda: arms[0].commands)
    assert not arms[1].commands


def test_of_two_claims_one_wins_and_the_others_input_is_ignored(shift):
    shift.start(activity="demonstration")
    consoles = {name: shift.console(name) for name in ("first", "second")}
    for console in consoles.values():
        console.send("claim", robot=shift.robot()["number"])
    winner = eventually(lambda: shift.robot()["operator"])
    [loser] = [console for name, console in consoles.items() if name != winner]
    loser.teach(0.4, twist=[-1, 0, 0, 0, 0, 0])
    loser.until(lambda _: loser.notices == [f"{winner} has arm"])
    consoles[winner].teach(0.5, twist=[0.2, 0, 0, 0, 0, 0])
    consoles[winner].connection.close()
    eventually(lambda: shift.robot()["holding"] == "lost its operator")
    assert eventually(lambda: len(shift.steps()))
    assert shift.steps()["sent"][:, 0].min() > 0.45
    assert {segment.teacher for segment in setfleet.read_log(shift.run.path)} - {""} == {winner}
    assert loser.until(lambda board: board["queue"])["queue"][0]["reason"] == "lost its operator"


def test_a_device_at_the_operators_machine_drives_and_its_silence_means_hold(shift, monkeypatch):
    shift.start()
    console, device = shift.console(), SimpleNamespace(latest=None, close=lambda: None)
    console.send("claim", robot=shift.robot()["number"])
    monkeypatch.setattr("setfleet.system.shifts.robots.SpaceMouse", lambda: device)

    def operate():
        with pytest.raises(setfleet.RunError, match="no longer answers"):
            setfleet.operate(shift.url, "day shift", shift.keys.token("operator"))

    (thread := threading.Thread(target=operate)).start()

    def beat(plugged_in):
        console.send("input")
        device.latest = (Input(True), time.monotonic()) if plugged_in else device.latest
        return shift.robot()

    eventually(lambda: beat(True)["mode"] == "takeover", seconds=10)
    eventually(lambda: beat(False)["holding"] == "lost its operator", seconds=10)
    thread.join()


def test_discarding_hides_exactly_the_last_correction_and_can_be_undone(shift):
    shift.start()
    console, standing = shift.console(), shift.gateway.hub.decisions.standing
    console.send("claim", robot=shift.robot()["number"])
    eventually(lambda: shift.robot()["mode"] == "autonomous" or console.send("input"))
    for twist in (0.1, -0.1):
        console.teach(0.5, twist=[twist, 0, 0, 0, 0, 0])
        time.sleep(0.3)
    console.send("discard")
    board = console.until(lambda board: board["corrections"] and board["corrections"][0]["retraction"])
    [rule] = standing.retractions.values()
    hidden = np.concatenate([rule.hides(segment) for segment in setfleet.read_log(shift.run.path)])
    steps = shift.steps()[: len(hidden)]
    np.testing.assert_array_equal(hidden, steps["taught"][:, 0] < steps["observation"]["hand_position"][:, 0])
    console.send("restore", retraction=board["corrections"][0]["retraction"])
    eventually(lambda: not standing.retractions)
    setfleet.retract(shift.run.path, operator="day shift")
    board = console.until(lambda board: all(one["retraction"] for one in board["corrections"]))
    assert [one["is_discarded"] for one in board["corrections"]] == [False, False]


@pytest.mark.parametrize("choice", ["continue", "hold"])
def test_while_the_learner_is_down_robots_do_as_configured(tmp_path, choice):
    with shift_in(tmp_path, on_outage=choice) as shift:
        shift.news = {"is_learning": False}
        shift.start()
        wanted = {"continue": ("autonomous", None), "hold": ("hold", "waits for the learner")}[choice]
        eventually(lambda: (shift.robot()["mode"], shift.robot()["holding"]) == wanted, seconds=10)


def test_a_real_robot_has_no_default_limits_and_starts_disarmed(shift):
    bare = InstantArm()
    bare.limits = None
    with pytest.raises(InputError, match="no default limits"):
        shift.start(bare)
    with shift.running(InstantArm(), arm_at_start=False) as arm:
        time.sleep(0.3)
        assert (shift.robot()["holding"], arm.commands, arm.resets) == ("not armed", [], 0)


def test_a_long_backlog_arrives_whole_while_the_robot_works(shift):
    with closing(Memory(shift.spool, "arm")) as memory:
        (folder := memory.folder / shift.keys.run).mkdir()
        backlog = cut(make_steps([1] * 6000, spec=SPEC), 2, robot=memory.number)
        (folder / "0.frames").write_bytes(b"".join(frame(encode_segment(segment)) for segment in backlog))
        memory.note_episode(0)
    arm = shift.start()
    eventually(lambda: shift.log.ledger.totals.episodes and arm.commands, seconds=30)
    assert written(shift)[: len(backlog)] == list(map(encode_segment, backlog))


def test_by_default_weights_that_nobody_has_seen_drive_only_while_somebody_watches(shift):
    setfleet.promote(
        shift.run.path, eventually(lambda: setfleet.list_weights(shift.run.path)["versions"])[0]["version"]
    )
    on_latest = shift.start(name="latest", attended=None)
    on_stable = shift.start(name="stable", attended=None, channel="stable")
    eventually(lambda: len(on_stable.commands) > 3)
    assert (on_latest.commands, shift.robot("latest")["holding"]) == ([], "waits for an operator")
    console = shift.console()
    console.send("claim", robot=shift.robot("latest")["number"])
    eventually(lambda: console.send("input") or on_latest.commands)
