"""Whole lockstep runs on a network that delays, drops and repeats calls, and on workers that crash."""

import random
import time
from concurrent.futures import Future
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

import setfleet
from setfleet.core.codec import encode_segment
from setfleet.core.frames import intact_frames
from setfleet.core.records import START
from setfleet.system.configuration.config import merged, resolve
from setfleet.system.preflight import RunPlan
from setfleet.system.processes.layout import Lockstep
from setfleet.system.processes.supervisor import Supervisor
from setfleet.system.storage.run_folder import RunFolder
from setfleet.system.training import run_in_folder
from setfleet.tasks.catalogue import find_task
from tests.fakes import QUICK, REACH

FAULTS = ("delay", "drop request", "drop reply", "repeat", "crash")


class FaultyLayout(Lockstep):
    """Time is the number of looks that the supervisor has taken."""

    def __init__(self, seed, faults, rate):
        super().__init__()
        self.acknowledged, self.versions = set(), []
        self._random, self._faults, self._rate = random.Random(seed), faults, rate
        self._now, self._late, self._reported = 0, [], []

    def clock(self):
        self._now += 1
        for due, result, future in self._late:
            if due == self._now:
                error = result.exception()
                future.set_exception(error) if error else future.set_result(result.result())
        return self._now

    def share(self, bundle):
        self.versions.append((bundle.version, bundle.checksum))
        return bundle

    def call(self, worker, method, *args, **options):
        fault = self._random.choice(self._faults) if self._random.random() < self._rate else None
        if method == "run":
            self.acknowledged |= {encode_segment(s) for s in self._reported if s.end <= args[0][s.robot]}
        if fault == "drop request":
            return Future()
        if fault == "crash":
            self.replace(worker)
        for _ in range(2 if fault == "repeat" else 1):
            result = super().call(worker, method, *args, **options)
        if fault == "drop reply":
            return Future()
        if method == "run" and not result.exception():
            self._reported = result.result().segments
        if fault == "delay":
            self._late.append((self._now + self._random.randint(1, 3), result, late := Future()))
            return late
        return result


@settings(max_examples=20)
@given(
    st.integers(0, 10**6),
    st.lists(st.sampled_from(FAULTS), min_size=1, unique=True),
    st.sampled_from([0.03, 0.1]),
    st.booleans(),
)
def test_every_acknowledged_step_counts_exactly_once(tmp_path_factory, seed, faults, rate, serial):
    recovery = {"max_restarts": 10**6, "start_seconds": 4, "checkpoint_seconds": 0.01}
    config = resolve(
        merged(QUICK, {"task": REACH, "lockstep": True, "max_episodes": 5, "recovery": recovery})
    )
    layout, folder = FaultyLayout(seed, faults, rate), RunFolder(tmp_path_factory.mktemp("faulty"))
    layout.serial = serial  # if not, calls overlap and queue as they do under Ray

    class Impatient(Supervisor):
        def collect(self, timeout):
            super().collect(0)

    def supervise(config, journal):
        return Impatient(layout, config.recovery, journal.warn, layout.clock)

    summary = run_in_folder(
        RunPlan(config, find_task(REACH).make_spec()), folder, time.monotonic(), id, supervise
    )

    segments = list(setfleet.read_log(folder.path))
    written = [frame.payload for frame in intact_frames(folder.log.read_bytes())][2:]
    assert written == [encode_segment(segment) for segment in segments]  # no repeat or gap was hidden
    assert layout.acknowledged
    assert layout.acknowledged <= set(written)
    assert summary["env_steps"] == sum(len(segment.steps) for segment in segments)
    assert summary["updates"] == int(summary["env_steps"] / 4 + summary["windows"] / 2)
    assert all(earlier == later or earlier[0] < later[0] for earlier, later in pairwise(layout.versions))
    if set(faults) <= {"delay", "repeat"}:
        assert summary["aborted_episodes"] == 0
    assert min(segment.start for segment in segments) == START
