import random

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from openpi_client import msgpack_numpy

from setfleet.core.errors import FormatError, InputError
from setfleet.deploy import wire
from setfleet.deploy.gateway.messages import from_console, from_robot

FINITE = {"allow_nan": False, "allow_infinity": False}
PLAIN = arrays.arrays(
    st.sampled_from(["<f4", ">f8", "|u1", "<i8", "|b1"]),
    arrays.array_shapes(min_dims=0, min_side=0),
    elements=FINITE,
)


def array(dtype="<f4", shape=(1,), data=b"\0" * 4):
    return {b"__ndarray__": True, b"data": data, b"dtype": dtype, b"shape": shape}


@given(PLAIN)
def test_arrays_are_encoded_as_openpi_encodes_them(values):
    assert wire.encode({"a": values}) == msgpack_numpy.packb({"a": values})
    decoded = wire.decode(msgpack_numpy.packb({"a": values, "b": np.float32(1.5)}))
    np.testing.assert_array_equal(decoded["a"], values, strict=True)
    assert decoded["b"] == 1.5


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\x81\xa1a" + b"\x91" * 8 + b"\x00", "nested"),
        (b"\x91" * 100_000, "nested"),
        (b"\xdd\xff\xff\xff\xff", "not a valid message"),
        (msgpack.packb({"a": [[0] * 60_000] * 3}), "at most 65536 values"),
        (msgpack.packb({"a": float("nan")}), "NaN"),
        (msgpack.packb({"a": array(data=np.float32("inf").tobytes())}), "NaN or infinity"),
        (msgpack.packb({"a": array("|O", data=b"\0" * 8)}), "booleans, integers or floats"),
        (msgpack.packb({"a": array(shape=[2**40])}), "not a valid message"),
        (msgpack.packb({"a": array(shape=[-1])}), "whole numbers"),
        (msgpack.packb({"a": msgpack.ExtType(1, b"x")}), "not a valid message"),
        (msgpack.packb([1]), "must be a map"),
        ("{}", "binary"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_what_is_refused_is_named(data, cause):
    with pytest.raises(FormatError, match=cause):
        wire.decode(data)


def test_mutated_messages_are_decoded_or_refused_and_nothing_else():
    ask = {"type": "ask", "episode": 1, "takeovers": 2, "step": 3, "observed_at": 0.5, "observations": b"xy"}
    originals = [
        wire.encode({**ask, "committed": np.ones((2, 2), np.float32), "delay": 1, "version": None}),
        msgpack_numpy.packb(
            {"type": "picture", "camera": np.int32(0), "pixels": np.zeros((1, 1, 3), np.uint8)}
        ),
        b'{"type": "input", "engaged": true, "twist": [0, 0, 0, 0, 0, 1], "drag": [1, 0.5, 2]}',
    ]
    generator, accepted = random.Random(0), 0
    for _ in range(30_000):
        data = bytearray(original := generator.choice(originals))
        for _ in range(generator.randint(1, 3)):
            place = generator.randrange(len(data))
            data[place : place + generator.randint(0, 2)] = generator.randbytes(generator.randint(0, 2))
        try:
            from_console(bytes(data)) if original.startswith(b"{") else from_robot(wire.decode(bytes(data)))
        except InputError:
            continue
        accepted += 1
    assert 100 < accepted < 15_000
