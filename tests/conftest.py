import os
import shutil
import socket
import subprocess
from contextlib import ExitStack
from ctypes.util import find_library
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("OMP_NUM_THREADS", "1")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _in_the_checkout(monkeypatch):
    """Tasks such as examples.reach:task are found from the working folder."""
    monkeypatch.chdir(Path(__file__).parent.parent)
    monkeypatch.delenv("SETFLEET_TOKEN", raising=False)


@pytest.fixture
def require_programs():
    def require(*names):
        for name in names:
            if not shutil.which(name):
                give_up = pytest.fail if os.environ.get("SETFLEET_REQUIRE_PROGRAMS") else pytest.skip
                give_up(f"needs the program {name}")

    return require


@pytest.fixture
def outside_data():
    if not os.environ.get("SETFLEET_TEST_DATA"):
        pytest.skip("needs other people's recordings, in the folder that SETFLEET_TEST_DATA names")
    return Path(os.environ["SETFLEET_TEST_DATA"])


@pytest.fixture
def two_hosts(require_programs):
    """Command prefixes for two network namespaces, 10.77.0.1 and .2, with a cable and no other route."""
    require_programs("ip", "ss", "strace", "unshare", "nsenter")
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        require_programs("unshare with the right to make network namespaces")
    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holders = [
            stack.enter_context(subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; cat"], **pipes))
            for _ in "ab"
        ]
        for holder in holders:
            holder.stdout.readline()
        hosts = [["nsenter", "--net", "--target", str(holder.pid)] for holder in holders]
        cable = f"ip link add cable type veth peer name cable netns {holders[1].pid}"
        subprocess.run([*hosts[0], *cable.split()], check=True)
        for number, host in enumerate(hosts, start=1):
            setup = f"ip addr add 10.77.0.{number}/24 dev cable && ip link set cable up && ip link set lo up"
            subprocess.run([*host, "sh", "-c", setup], check=True)
        yield hosts


@pytest.fixture
def renderer(require_programs):
    if not find_library("OSMesa"):
        require_programs("OSMesa (libosmesa6)")


@pytest.fixture
def closed_port():
    """An address of our own that refuses every connection."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"
