import os
import subprocess

from hypothesis import given, settings
from hypothesis import strategies as st

import setfleet
from setfleet.core.codec import encode_segment
from setfleet.core.records import START
from setfleet.deploy.robot.memory import Memory
from setfleet.deploy.robot.spool import Spool
from tests.fakes import SPEC, cut, make_steps
from tests.processes import eventually

RUN = "0" * 16


def open_spool(memory):
    return Spool(memory, RUN, SPEC, 10**9)


@settings(max_examples=25)
@given(st.lists(st.sampled_from(["put", "put", "acknowledge", "restart", "tear"]), max_size=25))
def test_it_holds_exactly_what_is_not_acknowledged(tmp_path_factory, actions):
    memory, waiting, logged = Memory(tmp_path_factory.mktemp("spool"), "arm"), [], START
    future = [segment for episode in range(9) for segment in cut(make_steps([1] * 6), 2, episode=episode)]
    spool = open_spool(memory)
    for action in actions:
        if action == "put":
            waiting.append(future.pop(0))
            spool.put(waiting[-1])
            while spool.read(logged, 10**9)[1] != waiting[-1].end:
                os.sched_yield()
        elif action == "acknowledge" and waiting:
            spool.acknowledge(logged := waiting.pop(0).end)
        elif action in ("restart", "tear"):
            spool.close()
            for path in sorted(spool.folder.glob("*.frames"))[-1:] if action == "tear" else ():
                path.write_bytes(path.read_bytes() + path.read_bytes()[:40])
            (spool := open_spool(memory)).acknowledge(logged)
        assert spool.read(logged, 10**9)[0] == list(map(encode_segment, waiting))
    spool.acknowledge(future[0].start)
    spool.close()
    memory.close()
    assert [path.name for path in spool.folder.iterdir()] == ["header"]


def test_a_failing_disk_is_reported_and_loses_nothing(tmp_path, monkeypatch):
    memory, segments = Memory(tmp_path, "arm"), cut(make_steps([1] * 6), 2)
    spool = open_spool(memory)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: os.close(-1))
        for segment in segments:
            spool.put(segment)
        assert "cannot be written" in eventually(lambda: spool.problem)
    eventually(lambda: not spool.problem)
    spool.close()
    assert open_spool(memory).read(START, 10**9)[0] == list(map(encode_segment, segments))


def test_under_a_gateway_that_records_nothing_only_taught_episodes_are_kept(tmp_path):
    spool = open_spool(Memory(tmp_path, "arm"))
    spool.keeps_untaught = False
    episodes = [cut(make_steps([0, 0, episode == 1, 0]), 2, episode=episode) for episode in range(3)]
    for segment in (segment for episode in episodes for segment in episode):
        spool.put(segment)
    spool.close()
    assert spool.read(START, 10**9)[0] == list(map(encode_segment, episodes[1]))
    assert len(list(spool.folder.glob("*.frames"))) == 1


def test_a_name_never_becomes_a_path(tmp_path):
    assert Memory(tmp_path / "root", "../../up").folder.parent == tmp_path / "root"
    assert [path.name for path in tmp_path.iterdir()] == ["root"]


def test_steps_that_no_run_collects_are_a_dataset(tmp_path):
    memory = Memory(tmp_path, "arm")
    spool = open_spool(memory)
    for episode in (3, 7):
        for segment in cut(make_steps([0, 1, 1, 0, 0, 0]), 2, episode=episode):
            spool.put(segment)
    spool.close()
    memory.close()
    subprocess.run("cat header *.frames > steps.log", shell=True, cwd=spool.folder, check=True)
    found = setfleet.data_info(spool.folder / "steps.log")
    assert (found["episodes"], found["steps"], found["corrected_steps"], found["problems"]) == (2, 12, 4, [])
