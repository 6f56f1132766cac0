"""Which weights reach an arm."""

import os
from dataclasses import replace

import numpy as np
import pytest

import setfleet
from setfleet.core.errors import FormatError, InputError
from setfleet.core.files import thin_out
from setfleet.deploy.decisions import Decisions
from setfleet.policy.tensor_file import checksum
from tests.deploy.rig import AT_HOME, POLICY, SPEC
from tests.fakes import batches_after, make_windows
from tests.processes import eventually


def corrections():
    """Which all say: move 2 cm forwards."""
    windows = make_windows(16, POLICY, spec=SPEC)
    windows["observation"]["hand_position"], windows["observation"]["hand_rotation"] = (
        AT_HOME[:3],
        AT_HOME[3:9],
    )
    windows["centre"] = SPEC.action.normalise(AT_HOME + np.eye(10)[0] * 0.02)
    return windows


def publish(shift, updates=0, keep=False, spoil=None):
    """Returns the new version, once the gateway has judged it."""
    shift.news = {"probes": corrections()}
    shift.learner.train(batches_after(shift.learner, [corrections()] * updates))
    bundle, channels = (
        replace(shift.learner.export(), version=shift.bundle.version + 1),
        shift.gateway.hub.weights,
    )
    rejected, shift.bundle = channels.rejected, spoil(bundle) if spoil else bundle
    eventually(lambda: channels.rejected > rejected or channels._accepted.version == bundle.version)
    if keep:
        channels.keep_accepted()
    return bundle.version


def with_weights(change):
    def spoil(bundle):
        weights = {
            name: change(array) if "denoiser" in name else array for name, array in bundle.weights.items()
        }
        return replace(bundle, weights=weights, checksum=checksum(weights))

    return spoil


scrambled = with_weights(
    lambda array: np.random.default_rng(0).permutation(array.ravel()).reshape(array.shape)
)


def test_spoilt_versions_never_reach_an_arm_and_good_ones_still_do(shift):
    good = publish(shift, updates=300)  # far from the first, but towards the corrections
    shift.start()
    for spoil in (
        scrambled,
        with_weights(lambda array: array * np.float32("nan")),
        with_weights(lambda array: array[:-1]),
        lambda bundle: replace(bundle, checksum=0),
        lambda bundle: replace(bundle, spec=replace(SPEC, frame="tool")),
    ):
        publish(shift, spoil=spoil)
        ticks = shift.robot()["ticks"]
        eventually(lambda ticks=ticks: shift.robot()["ticks"] > ticks + 4)
    assert "drift" in shift.notes[0]
    shift.shut()
    shift.bundle = replace(scrambled(shift.learner.export()), version=shift.bundle.version + 1)
    shift.open()  # a new gateway is not fooled either
    eventually(lambda: shift.gateway.hub.weights.rejected and shift.robot().get("mode") == "autonomous")
    later = publish(shift, updates=5)
    eventually(lambda: later in shift.steps()["weight_version"])
    assert set(shift.steps()["weight_version"]) - {0} == {good, later}


def test_a_rollback_reverts_every_arm_and_no_later_version_overrides_it(shift):
    old, _ = publish(shift, 50, keep=True), publish(shift, 5, keep=True)
    shift.start()
    shift.start(name="other")
    assert setfleet.rollback(shift.run.path, by="lead") == old
    eventually(lambda: shift.robot()["version"] == shift.robot("other")["version"] == old, seconds=5)
    newest, ticks = publish(shift, 5), shift.robot()["ticks"]
    eventually(lambda: shift.robot()["ticks"] > ticks + 8)
    assert shift.robot()["version"] == setfleet.list_weights(shift.run.path)["latest"] == old
    setfleet.unpin(shift.run.path, by="lead")
    eventually(lambda: shift.robot()["version"] == newest)
    assert [e["what"] for e in setfleet.read_decisions(shift.run.path) if e["by"] == "lead"] == [
        "rollback",
        "unpin",
    ]


def test_stable_changes_between_episodes_but_is_rolled_back_at_once(shift):
    shift.start(channel="stable")
    eventually(lambda: "no version has been promoted" in (shift.robot()["holding"] or ""))
    first = setfleet.promote(shift.run.path, publish(shift, 50, keep=True))
    eventually(lambda: shift.robot()["version"] == first)
    publish(shift, 5, keep=True)
    setfleet.promote(shift.run.path)  # twice is as once
    second, ticks = setfleet.promote(shift.run.path), shift.robot()["ticks"]
    eventually(lambda: shift.robot()["ticks"] > ticks + 10)
    assert shift.robot()["version"] == first
    shift.console().send("success", robot=shift.robot()["number"])
    eventually(lambda: shift.robot()["version"] == second)
    assert setfleet.rollback(shift.run.path, channel="stable") == first
    eventually(lambda: shift.robot()["version"] == first)
    with pytest.raises(InputError, match="no earlier version"):
        setfleet.rollback(shift.run.path, channel="stable")
    with pytest.raises(InputError, match="999 is not kept"):
        setfleet.promote(shift.run.path, 999)


def test_thinning_keeps_the_ends_and_more_of_the_recent_past(tmp_path):
    for minute in range(500):
        (path := tmp_path / f"{minute:03d}").touch()
        os.utime(path, (0, 60 * minute))
        thin_out(sorted(tmp_path.iterdir()), most=12)
    kept = [int(path.name) for path in sorted(tmp_path.iterdir())]
    assert (len(kept), kept[0], kept[-1]) == (12, 0, 499)
    assert sum(minute > 450 for minute in kept) >= 5
    assert max(np.diff(kept)) < 350


def test_a_torn_decision_is_left_out_and_a_damaged_one_is_an_error(tmp_path):
    path = tmp_path / "decisions"
    Decisions(path).record("promote", "a", version=3)
    path.write_bytes(path.read_bytes() + b'{"id": 2, "what": "prom')
    assert Decisions(path).record("promote", "b", version=4)["id"] == 2
    assert Decisions(path).standing.stable == [3, 4]
    path.write_bytes(path.read_bytes().replace(b"what", b"wh?t", 1))
    with pytest.raises(FormatError, match="line 1 of"):
        Decisions(path)
