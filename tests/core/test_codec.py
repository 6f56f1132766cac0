from contextlib import suppress

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from setfleet.core.codec import decode_segment, encode_segment
from setfleet.core.errors import FormatError
from setfleet.core.records import Outcome, Segment, step_dtype
from tests.fakes import SPEC, make_steps

DTYPE = step_dtype(SPEC)
numbers = st.integers(0, 2**31 - 1)
steps = st.builds(make_steps, st.lists(st.booleans(), max_size=5), numbers)
segments = st.builds(Segment, numbers, numbers, numbers, steps, st.sampled_from(Outcome), st.text())
anything = st.recursive(
    st.none() | st.integers(-(2**63), 2**63) | st.floats() | st.text() | st.binary(),
    lambda inner: st.lists(inner, max_size=7) | st.dictionaries(st.text() | st.integers(0, 9), inner),
    max_leaves=10,
)


@given(segments)
def test_round_trip(segment):
    decoded = decode_segment(encode_segment(segment), DTYPE)
    assert decoded.steps.tobytes() == segment.steps.tobytes()
    assert {**vars(decoded), "steps": None} == {**vars(segment), "steps": None}


@settings(max_examples=300)
@given(st.binary() | anything.map(msgpack.packb))
def test_other_bytes_are_refused(payload):
    with pytest.raises(FormatError):
        decode_segment(payload, DTYPE)


@settings(max_examples=500)
@given(segments, st.integers(0, 40), st.integers(0, 255))
def test_a_changed_byte_is_refused_or_gives_a_well_formed_segment(segment, index, value):
    payload = bytearray(encode_segment(segment))
    payload[index % len(payload)] = value
    with suppress(FormatError):
        decoded = decode_segment(bytes(payload), DTYPE)
        assert decoded.steps.dtype == DTYPE
        assert min(decoded.robot, decoded.episode, decoded.first_step) >= 0


@pytest.mark.parametrize("payload", [b"\x91" * 100_000, b"\xdd\xff\xff\xff\xff", b"\x81\x91\x00\x00"])
def test_deep_huge_and_unhashable_claims_are_refused(payload):
    with pytest.raises(FormatError):
        decode_segment(payload, DTYPE)
