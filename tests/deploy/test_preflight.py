import json
import struct
import time
from dataclasses import replace

import numpy as np
import pyspacemouse
import pytest
from pyspacemouse.config_helpers import apply_axis_convention

import setfleet
from setfleet.core.records import Outcome
from setfleet.deploy.fake_arm import FakeArm
from setfleet.deploy.robot.guard import Guard
from setfleet.deploy.robot.memory import Memory
from setfleet.deploy.robot.preflight import try_inputs
from setfleet.deploy.robot.spacemouse import SpaceMouse
from setfleet.tasks.catalogue import BUILT_IN
from setfleet.tasks.options import TaskOptions
from tests.deploy.rig import SPEC, InstantArm
from tests.processes import eventually
from tests.processes import setfleet as command


def quick_arm():
    arm = InstantArm()
    arm.spec, arm.limits = (
        replace(SPEC, rate_hz=100.0),
        replace(arm.limits, hands=(replace(arm.limits.hands[0], max_speed=9),)),
    )
    return arm


def test_without_consent_nothing_moves_and_the_limits_are_printed(tmp_path):
    ended = command("check", "robot", "examples.arm:Arm", "--spool", tmp_path, "--json", input="")
    result = json.loads(ended.stdout)
    assert (ended.returncode, result["moved"], "step 0.03" in ended.stderr) == (0, False, True)


def test_each_move_is_confirmed_and_a_mirrored_axis_is_found(tmp_path, monkeypatch):
    monkeypatch.setattr("setfleet.deploy.robot.preflight._MOVE_SECONDS", 0.02)
    arm, asked = quick_arm(), []
    result = setfleet.check_robot(arm, confirm=lambda question: not asked.append(question), spool=tmp_path)
    assert (result["problems"], len(asked)) == ([], 6)
    arm = quick_arm()
    honest, arm.command = arm.command, lambda action: honest(action * [1, -1, *[1] * 8])
    [problem] = setfleet.check_robot(arm, confirm=lambda question: True, spool=tmp_path)["problems"]
    assert problem.startswith("hand_position[1] was to move")


@pytest.mark.parametrize(
    ("task", "control"),
    [*((name, "absolute") for name in BUILT_IN), ("lift", "velocity"), ("pusht", "velocity")],
)
def test_within_a_fake_arms_limits_its_expert_succeeds_and_hold_stays_put(task, control):
    arm = FakeArm(task, TaskOptions(control), seed=0)
    arm.connect()
    guard, pose = Guard(arm.spec, arm.limits), lambda: guard.measure(arm.observe().values)
    assert not guard.stray_hand(pose(), steps=0)
    for step in range(600):
        arm.command(guard.limit(arm.expert_action(), pose(), 1 / arm.spec.rate_hz))
        if step == 2:
            before = pose()[0].position
            for _ in range(20):
                arm.hold()
            assert np.linalg.norm(pose()[0].position - before) < arm.limits.hands[0].max_step
        if arm.observe().success is not None:
            break
    assert arm._robot.outcome is Outcome.SUCCESS
    arm.close()


class FakeHid:
    """Gives the reports of a SpaceMouse Compact to pyspacemouse's own decoder."""

    def __init__(self):
        self.reports, self.unplugged = [], False

    def read(self, size):
        if self.unplugged:
            raise OSError("unplugged")
        return self.reports.pop(0) if self.reports else b""

    def close(self):
        pass


@pytest.fixture
def spacemouse():
    hid, info = FakeHid(), pyspacemouse.get_device_specs()["SpaceMouseCompact"]
    info = apply_axis_convention(info, pyspacemouse.AxisConvention.HID_Z_UP)
    mouse = SpaceMouse(pyspacemouse.SpaceMouseDevice(info, hid))
    yield hid, mouse
    mouse.close()


def test_a_spacemouse_engages_by_its_button_and_falls_silent_when_unplugged(spacemouse):
    hid, mouse = spacemouse
    hid.reports += [struct.pack("<B3h", 1, 175, 10, -350), struct.pack("<B3h", 2, 0, 0, 0)]
    eventually(lambda: mouse.latest and mouse.latest[0].twist == (0.5, 0, 1, 0, 0, 0))
    assert not mouse.latest[0].engaged
    hid.reports.append(bytes([3, 0b11, 0]))
    eventually(lambda: (mouse.latest[0].engaged, mouse.latest[0].grips) == (True, 1))
    hid.unplugged = True
    eventually(lambda: time.monotonic() - mouse.latest[1] > 0.1)


def test_preflight_names_the_axes_that_gave_nothing(spacemouse):
    hid, mouse = spacemouse
    hid.reports.append(struct.pack("<B3h", 1, 100, 100, 100))
    assert list(try_inputs(mouse, seconds=0.3)) == [
        "the SpaceMouse gave nothing on: left button, pitch, roll, yaw"
    ]


def test_a_move_starts_from_where_the_hand_is_after_the_question(tmp_path, monkeypatch):
    monkeypatch.setattr("setfleet.deploy.robot.preflight._MOVE_SECONDS", 0.02)
    arm = quick_arm()
    setfleet.check_robot(arm, confirm=lambda question: not arm.pose.__setitem__(0, 0.6), spool=tmp_path)
    assert abs(arm.commands[0][0] - 0.6) <= 0.03


def test_it_leaves_alone_an_arm_that_may_be_running_or_stopped_under_another_name(tmp_path):
    left = Memory(tmp_path, "left")
    for change in (lambda: None, lambda: (left.latch("stopped"), left.close())):
        change()
        with pytest.raises(setfleet.InputError, match="'left' is running or stopped"):
            setfleet.check_robot("examples.arm:Arm", spool=tmp_path)
    left.unlatch()
    assert setfleet.check_robot("examples.arm:Arm", spool=tmp_path)["ok"]
