from concurrent.futures import Future

import pytest

from setfleet.core.errors import RunError
from setfleet.settings import RecoverySettings
from setfleet.system.processes.layout import Lockstep
from setfleet.system.processes.supervisor import Supervisor


class Hanging(Lockstep):
    def call(self, worker, method, *args, **options):
        return Future() if args == ("hang",) else super().call(worker, method, *args, **options)


class Bench:
    """A supervisor on a clock of its own, with one worker whose component is a list."""

    def __init__(self, **settings):
        self.now, self.messages, self.results = 0.0, [], []
        notify = lambda message, error: self.messages.append(message)  # noqa: E731
        self.supervisor = Supervisor(Hanging(), RecoverySettings(**settings), notify, lambda: self.now)
        self.supervisor.add("worker", lambda: (list, ["a"]))
        self.advance(0)

    def call(self, method, *args):
        self.supervisor.submit("worker", method, *args, then=self.results.append)
        self.advance(0)
        self.advance(0)

    def advance(self, seconds, times=1):
        for _ in range(times):
            self.now += seconds
            self.supervisor.collect(0)


def test_a_hung_worker_is_marked_down_and_replaced_after_its_deadline():
    bench = Bench(call_seconds=4)
    bench.call("append", "b")
    bench.call("append", "hang")
    bench.advance(1, times=4)
    assert not bench.messages
    bench.advance(1)
    assert bench.messages == ["worker is down and is restarted: no answer to append within 4 s"]
    assert not bench.supervisor.is_up("worker")
    bench.advance(0)
    bench.call("copy")
    assert bench.results == [None, ["a"]]


def test_our_own_suspension_is_not_the_workers_fault():
    bench = Bench()
    bench.call("append", "b")
    bench.call("append", "hang")
    bench.advance(3600)
    assert not bench.messages


def test_used_up_restarts_name_the_component_and_the_cause():
    bench = Bench(max_restarts=2)
    bench.call("pop", 5)
    bench.call("pop", 5)
    with pytest.raises(RunError, match=r"worker .* 2 restarts: IndexError: pop index out of range"):
        bench.call("pop", 5)


def test_a_component_that_never_started_is_not_tried_again():
    bench = Bench()
    bench.supervisor.add("other", lambda: (int, "x"))
    with pytest.raises(RunError, match="other: ValueError"):
        bench.advance(0)
