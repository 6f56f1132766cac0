import pickle
from dataclasses import replace

import numpy as np
import pytest

from setfleet.core.errors import FormatError, InputError, NewerFormatError
from setfleet.core.spec import Box
from setfleet.policy import tensor_file
from setfleet.policy.bundle import Bundle
from setfleet.policy.planner import Planner
from tests.fakes import SPEC, TINY, make_learner

FIRST, SECOND = {"state": [0.1, 0.2]}, {"state": [0.3, 0.4]}


@pytest.fixture(scope="module")
def bundle():
    return replace(make_learner().export(), version=1)


def test_a_saved_bundle_plans_as_before(bundle, tmp_path):
    (tmp_path / "policy").write_bytes(bundle.encode())
    loaded = Planner(Bundle.read(tmp_path / "policy"))
    np.testing.assert_array_equal(loaded.plan([FIRST], seed=3), Planner(bundle).plan([FIRST], seed=3))


def test_a_short_history_repeats_its_first_observation_and_a_long_one_is_cut(bundle):
    planner = Planner(bundle)
    np.testing.assert_array_equal(planner.plan([FIRST], 0), planner.plan([FIRST, FIRST], 0))
    np.testing.assert_array_equal(planner.plan([SECOND, FIRST, SECOND], 0), planner.plan([FIRST, SECOND], 0))
    assert not np.array_equal(planner.plan([FIRST, SECOND], 0), planner.plan([SECOND], 0))


def test_a_robot_gets_the_same_plan_in_a_batch_as_alone(bundle):
    planner = Planner(bundle)
    histories = [planner.new_history(), planner.new_history()]
    histories[0].push(FIRST)
    histories[1].push(SECOND)
    together = planner.plan_batch(histories, [5, 6], [0, 0])
    np.testing.assert_allclose(together[1].actions, planner.plan([SECOND], 6), atol=1e-6)


@pytest.mark.parametrize(
    ("observations", "cause"),
    [
        ([{}], "no 'state'"),
        ([{"state": [1]}], "1 values"),
        ([{"state": [0, np.nan]}], "NaN"),
        (FIRST, "list"),
    ],
)
def test_bad_observations_are_named(bundle, observations, cause):
    with pytest.raises(InputError, match=cause):
        Planner(bundle).plan(observations)


def test_bad_weights_are_refused_and_the_old_ones_stay(bundle):
    planner, other = Planner(bundle), replace(make_learner(seed=1).export(), version=2)
    before = planner.plan([FIRST], 0)
    poisoned = {name: array * np.float32("nan") for name, array in other.weights.items()}
    for bad, cause in [
        (replace(other, checksum=0), "checksum"),
        (replace(other, weights=poisoned, checksum=tensor_file.checksum(poisoned)), "non-finite"),
        (replace(other, spec=replace(SPEC, action=Box.of([0, 0], [1, 1]))), "action"),
        (replace(other, settings=TINY.model_copy(update={"history": 3})), "another network"),
    ]:
        with pytest.raises(FormatError, match=cause):
            planner.swap(bad)
    assert planner.weight_version == 1
    np.testing.assert_array_equal(planner.plan([FIRST], 0), before)


def test_damage_anywhere_in_a_file_is_noticed(bundle, tmp_path):
    content, path = bundle.encode(), tmp_path / "policy"
    for index in range(0, len(content), 7):
        for damaged in (
            content[:index],
            content[:index] + bytes([content[index] ^ 4]) + content[index + 1 :],
        ):
            path.write_bytes(damaged)
            with pytest.raises(FormatError):
                Bundle.read(path)


def test_a_newer_format_asks_for_an_upgrade(bundle, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(tensor_file, "FORMAT_VERSION", 99)
        (tmp_path / "policy").write_bytes(bundle.encode())
    with pytest.raises(NewerFormatError, match="99"):
        Bundle.read(tmp_path / "policy")


def test_a_planner_that_has_planned_can_be_copied(bundle):
    planner = Planner(bundle)
    before = planner.plan([FIRST], 0)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(planner)).plan([FIRST], 0), before)
