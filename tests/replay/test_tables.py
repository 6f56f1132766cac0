"""One contract for every table."""

import os
import socket
import subprocess
import sys
from collections import Counter
from contextlib import closing
from functools import partial

import numpy as np
import pytest

from setfleet.core.errors import RunError
from setfleet.replay.picture_table import PictureTable
from setfleet.replay.private_port import admit_no_more
from setfleet.replay.table import MemoryTable
from tests.fakes import make_windows


def numbered(first, last):
    """Windows that carry their number, and end in zero bytes."""
    windows = make_windows(last - first, radius=0)
    windows["centre"] = np.arange(first, last)[:, None, None]
    windows["observation"]["state"] = windows["centre"][:, :2] * [1, 0]
    return windows


def numbers(windows):
    assert (windows["observation"]["state"][:, 0, 0] == windows["centre"][:, 0, 0]).all()
    return windows["centre"][:, 0, 0].astype(int).tolist()


@pytest.fixture(params=["memory", "reverb", "reverb with pictures beside it"])
def table(request):
    kind = MemoryTable
    if request.param != "memory":
        reason = "Reverb has no build for this platform"
        kind = pytest.importorskip("setfleet.replay.reverb_table", reason=reason).ReverbTable
    if "pictures" in request.param:
        kind = partial(PictureTable, kind, picture_bytes=16)
    with closing(kind(numbered(0, 1).dtype, capacity=10)) as opened:
        yield opened


def test_a_window_comes_back_whole(table):
    table.insert(numbered(7, 8))
    assert len(table) == 1
    assert table.sample(3, seed=0).tobytes() == numbered(7, 8).tobytes() * 3
    assert len(table.sample(0, seed=0)) == 0


@pytest.mark.parametrize("at_once", [3, 102])
def test_it_keeps_the_newest_and_samples_them_uniformly(table, at_once):
    for first in range(0, 102, at_once):
        table.insert(numbered(first, first + at_once))
    counts = Counter(numbers(table.sample(5000, seed=0)))
    assert len(table) == 10
    assert set(counts) == set(range(92, 102))
    assert 350 < min(counts.values()) <= max(counts.values()) < 650  # seven standard deviations


def test_later_windows_are_sampled_after_a_bounded_delay(table):
    table.insert(numbered(0, 10))
    table.sample(1, seed=0)
    table.insert(numbered(10, 20))
    numbers(table.sample(2048, seed=0))
    assert min(numbers(table.sample(100, seed=0))) >= 10


def test_reverb_ignores_a_proxy(closed_port):
    pytest.importorskip("reverb")
    program = (
        "import numpy as np; from setfleet.replay.reverb_table import ReverbTable;"
        "rows = np.ones(1, [('x', 'u1', 4)]); table = ReverbTable(rows.dtype, 1);"
        "table.insert(rows); assert table.sample(1, 0) == rows; table.close()"
    )
    proxied = {**os.environ, "http_proxy": closed_port, "no_proxy": "", "no_grpc_proxy": ""}
    subprocess.run([sys.executable, "-c", program], env=proxied, check=True, timeout=60)


def test_reverb_takes_no_connection_but_its_own():
    reverb_table = pytest.importorskip("setfleet.replay.reverb_table")
    with closing(reverb_table.ReverbTable(numbered(0, 1).dtype, capacity=10)) as table:
        for first in (0, 1):  # before its sampler has connected, and after
            with pytest.raises(TimeoutError):
                socket.create_connection(("127.0.0.1", table.port), timeout=0.3)
            table.insert(numbered(first, first + 1))
            assert first in numbers(table.sample(2048, seed=0))


def test_a_connection_that_another_process_made_first_is_an_error():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        visit = f"import socket; held = socket.create_connection(('127.0.0.1', {port})); input()"
        with (
            subprocess.Popen([sys.executable, "-c", visit], stdin=subprocess.PIPE) as visitor,
            server.accept()[0],
        ):
            with pytest.raises(RunError, match="another program has connected"):
                admit_no_more(port)
            visitor.communicate(b"\n")
