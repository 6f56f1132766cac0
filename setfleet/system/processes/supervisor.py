"""Keeps workers alive: a deadline on every call, and a budget of restarts."""

import time
import traceback
from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from typing import Any

from setfleet.core.errors import InputError, RunError, SetfleetError, describe
from setfleet.settings import RecoverySettings
from setfleet.system.processes.layout import Layout, NotStartedError, WorkerLostError

Recipe = Callable[[], tuple[Any, ...]]  # a build function and its arguments, as they stand at each (re)start
_PATIENCE = 10  # a call may take this many times as long as the slowest recent one of its kind
_FORGETTING = 0.98  # per call
_LONGEST_PAUSE = 1.0  # seconds; more between two looks means that we stalled, not the worker


@dataclass
class _Call:
    method: str
    future: Future[Any]
    then: Callable[[Any], None]
    allowed: float
    pace: dict[str, float]  # the worker's `slowest` when the call was made
    elapsed: float = 0.0


@dataclass
class _Worker:
    recipe: Recipe
    steady: bool
    calls: deque[_Call] = field(default_factory=deque)  # the first is in progress
    pid: int | None = None  # None while it is down
    restarts: int = 0
    ever_started: bool = False
    slowest: dict[str, float] = field(default_factory=dict)  # seconds, by method, among recent calls


class Supervisor:
    def __init__(
        self,
        layout: Layout,
        settings: RecoverySettings,
        notify: Callable[[str, str], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.layout = layout
        self._settings = settings
        self._notify = notify
        self._clock = clock
        self._workers: dict[str, _Worker] = {}
        self._last_look = clock()

    def add(self, name: str, recipe: Recipe, steady: bool = True) -> None:
        """A worker is `steady` if its calls take similar times, so that a hang can be told quickly."""
        self._workers[name] = _Worker(recipe, steady)
        self._start(name)

    def renew(self, name: str) -> None:
        """Builds a worker's component anew, which is no failure. Its calls in flight are forgotten."""
        self._start(name)

    def is_up(self, name: str) -> bool:
        return self._workers[name].pid is not None

    def is_idle(self, name: str) -> bool:
        return not self._workers[name].calls

    def can_queue(self, name: str) -> bool:
        """Whether a call may be lined up behind the one in progress, so that the worker never waits."""
        overlap = self.is_up(name) and not self.layout.serial
        return len(self._workers[name].calls) <= overlap

    def has_call(self, name: str, method: str) -> bool:
        return any(call.method == method for call in self._workers[name].calls)

    def forget_pace(self, name: str) -> None:
        """The worker's next calls get as long as its first ones."""
        self._workers[name].slowest = {}

    def submit(
        self, name: str, method: str, *args: Any, then: Callable[[Any], None], leave_payload: bool = False
    ) -> None:
        """`then` receives the result, from within `collect`. If the worker fails, it is never called."""
        worker, settings = self._workers[name], self._settings
        least = (
            settings.call_seconds if worker.steady and method in worker.slowest else settings.start_seconds
        )
        allowed = max(least, _PATIENCE * worker.slowest.get(method, 0.0))
        future = self.layout.call(name, method, *args, leave_payload=leave_payload)
        worker.calls.append(_Call(method, future, then, allowed, worker.slowest))

    def collect(self, timeout: float) -> None:
        """Waits for a call to end, then handles every result, failure and missed deadline."""
        if futures := [worker.calls[0].future for worker in self._workers.values() if worker.calls]:
            wait(futures, timeout, FIRST_COMPLETED)
        else:
            time.sleep(timeout)
        now = self._clock()
        passed = min(now - self._last_look, _LONGEST_PAUSE)
        self._last_look = now
        for name, worker in list(self._workers.items()):
            if worker.calls:
                call = worker.calls[0]
                call.elapsed += passed
                if call.future.done():
                    self._finish(name, call)
                elif call.elapsed > call.allowed:
                    self.layout.replace(name)
                    self._restart(name, f"no answer to {call.method} within {call.allowed:.0f} s", None)

    def describe(self) -> dict[str, dict[str, Any]]:
        return {
            name: {"up": worker.pid is not None, "pid": worker.pid, "restarts": worker.restarts}
            for name, worker in self._workers.items()
        }

    def _start(self, name: str) -> None:
        worker = self._workers[name]
        worker.pid, worker.slowest = None, {}  # if it was only slow, its new pace is measured afresh
        worker.calls.clear()

        def started(pid: int) -> None:
            worker.pid, worker.ever_started = pid, True

        self.submit(name, "start", *worker.recipe(), then=started)

    def _finish(self, name: str, call: _Call) -> None:
        worker = self._workers[name]
        worker.calls.popleft()
        error = call.future.exception()
        if error is None:
            call.pace[call.method] = max(call.elapsed, _FORGETTING * call.pace.get(call.method, 0))
            call.then(call.future.result())
        elif isinstance(error, NotStartedError):
            self._restart(name, str(error), None)
        elif isinstance(error, WorkerLostError) and worker.ever_started:
            self.layout.replace(name)
            self._restart(name, str(error), None)
        elif isinstance(error, InputError) and not worker.ever_started:
            raise error
        elif isinstance(error, SetfleetError) or not worker.ever_started:  # another try would end the same
            raise RunError(f"{name}: {describe(error)}") from error
        else:
            self._restart(name, describe(error), error)

    def _restart(self, name: str, cause: str, error: BaseException | None) -> None:
        worker = self._workers[name]
        if worker.restarts >= self._settings.max_restarts:
            raise RunError(
                f"{name} failed and has used up its {worker.restarts} restarts: {cause}"
            ) from error
        worker.restarts += 1
        self._notify(
            f"{name} is down and is restarted: {cause}",
            "".join(traceback.format_exception(error)) if error else "",
        )
        self._start(name)
