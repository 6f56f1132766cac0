"""Where components run. A layout only carries calls; what to call, and when, is decided elsewhere."""

import os
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Protocol

GATEWAY = "gateway"  # the one worker that must run on the coordinator's machine


class NotStartedError(Exception):
    """The worker's process is a new one, so its component is gone."""


class WorkerLostError(Exception):
    """The worker will not come back by itself."""


class Host:
    """Holds one component, which knows nothing of the layout that it runs in."""

    def __init__(self, niceness: int = 0) -> None:
        self._component: Any = None
        os.nice(niceness)

    def call(self, method: str, *args: Any) -> Any:
        """`start(build, *args)` builds the component and returns the process id; all else goes to it."""
        if method == "start":
            self.close()
            self._component = args[0](*args[1:])
            return os.getpid()
        if self._component is None:
            raise NotStartedError("its process died")
        return getattr(self._component, method)(*args)

    def close(self) -> None:
        component, self._component = self._component, None
        if hasattr(component, "close"):
            component.close()


class Layout(Protocol):
    name: str
    serial: bool  # one call at a time, in a fixed order
    cores: int
    gpus: int  # that are shared out among workers

    def call(self, worker: str, method: str, *args: Any, leave_payload: bool = False) -> Future[Any]:
        """A call may run more than once, so every method of every component is safe to repeat.
        Calls to one worker run in the order in which they were made.

        With `leave_payload` the method returns (summary, payload). The payload is then not fetched, and
        can only be passed on to another call.
        """

    def share(self, value: Any) -> Any:
        """A stand-in for `value` that many calls can take without copying it."""

    def replace(self, worker: str) -> None:
        """Ends a worker that does not answer. The next call reaches a new one."""

    def close(self) -> None: ...


class Lockstep:
    """Everything in this process, one call at a time."""

    name = "lockstep"
    serial = True
    cores = 1
    gpus = 0

    def __init__(self) -> None:
        self._hosts: dict[str, Host] = {}

    def call(self, worker: str, method: str, *args: Any, leave_payload: bool = False) -> Future[Any]:
        return settled(lambda: self._hosts.setdefault(worker, Host()).call(method, *args))

    def share(self, value: Any) -> Any:
        return value

    def replace(self, worker: str) -> None:
        self._hosts.pop(worker, Host()).close()

    def close(self) -> None:
        for worker in list(self._hosts):
            self.replace(worker)


def settled(compute: Callable[[], Any]) -> Future[Any]:
    future: Future[Any] = Future()
    try:
        future.set_result(compute())
    except Exception as error:
        future.set_exception(error)
    return future
