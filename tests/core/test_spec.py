import json
from dataclasses import replace

import numpy as np
import pytest

from setfleet.core.errors import FormatError
from setfleet.core.seeds import Stream, derive_seed
from setfleet.core.spec import Box, TaskSpec
from setfleet.tasks.arms.can import CAN


def test_bounds_map_to_the_unit_range_and_a_constant_to_zero():
    box = Box.of([100, 3], [500, 3])
    np.testing.assert_allclose(box.normalise(np.array([[100, 3], [500, 3]])), [[-1, 0], [1, 0]])
    np.testing.assert_allclose(box.denormalise(np.array([0.5, 0])), [400, 3])


def test_a_spec_survives_json():
    spec = CAN.make_spec()
    restored = TaskSpec.from_dict(json.loads(json.dumps(spec.to_dict(), sort_keys=True)))
    assert restored == spec
    assert restored.observation_dtype == spec.observation_dtype


def test_a_different_spec_is_refused_by_name():
    spec = CAN.make_spec()
    spec.require_same(replace(spec, name="renamed"), "weights")
    reordered = dict(reversed(spec.observations.items()))
    with pytest.raises(FormatError, match="observations, control"):
        spec.require_same(replace(spec, observations=reordered, control="velocity"), "weights")


def test_streams_of_seeds_occupy_separate_ranges():
    for stream in Stream:
        seeds = {derive_seed(stream, 0, robot, episode) for robot in range(10) for episode in range(10)}
        assert len(seeds) == 100
        assert {seed >> 28 for seed in seeds} == {stream}
        assert max(seeds) < 2**31
