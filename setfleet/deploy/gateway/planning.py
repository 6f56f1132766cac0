"""Plans for all clients in batches, in a thread of its own, so that inference never delays a stop."""

import asyncio
import queue
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from setfleet.core.errors import describe
from setfleet.core.history import History
from setfleet.core.records import Plan
from setfleet.deploy.gateway.channels import Channels, Loaded, Pinned
from setfleet.policy.joining import Join

_MAX_BATCH = 64


@dataclass(frozen=True)
class Request:
    history: History
    seed: int
    step: int = 0
    join: Join | None = None
    channel: str = "latest"
    version_in_use: int | None = None
    answer: Future[Plan | str] = field(default_factory=Future)


class Planning:
    def __init__(self, weights: Channels | Pinned) -> None:
        self._weights = weights
        self._requests: queue.SimpleQueue[list[Request] | None] = queue.SimpleQueue()
        self._gathered: list[Request] = []
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    async def plan(self, request: Request) -> Plan | str:
        """A plan, or why there is none."""
        if not self._gathered:  # all that are asked for in this turn of the loop go together
            asyncio.get_running_loop().call_soon(self._hand_over)
        self._gathered.append(request)
        return await asyncio.wrap_future(request.answer)

    def close(self) -> None:
        self._requests.put(None)
        self._thread.join(5)

    def _hand_over(self) -> None:
        gathered, self._gathered = self._gathered, []
        self._requests.put(gathered)

    def _work(self) -> None:
        while (waiting := self._requests.get()) is not None:
            while not self._requests.empty():
                if (more := self._requests.get()) is None:
                    return
                waiting += more
            due = [request for request in waiting if request.answer.set_running_or_notify_cancel()]
            while due:
                due = self._answer_some(due)

    def _answer_some(self, due: list[Request]) -> list[Request]:
        """Answers those that share the first one's weights, and returns the rest."""
        found = self._find(due[0])
        if isinstance(found, str):
            due[0].answer.set_result(found)
            return due[1:]
        with found.lock:
            # Asked again, since by now it may be the spare, and hold a version that has not passed.
            batch = [request for request in due if self._find(request) is found][:_MAX_BATCH]
            if batch:
                self._plan(found, batch)
        return [request for request in due if not request.answer.done()]

    def _find(self, request: Request) -> Loaded | str:
        return self._weights.find(request.channel, request.version_in_use)

    def _plan(self, loaded: Loaded, batch: list[Request]) -> None:
        histories, seeds, steps, joins = zip(
            *((r.history, r.seed, r.step, r.join) for r in batch), strict=True
        )
        answers: Sequence[Plan | str]
        try:
            answers = loaded.planner.plan_batch(list(histories), list(seeds), list(steps), joins)
        except Exception as error:
            answers = [f"gets no plan: {describe(error)}"[:300]] * len(batch)
        for number, request in enumerate(batch):
            request.answer.set_result(answers[number])
