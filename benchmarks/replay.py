"""Batches per second in the learner's process, against `reverb.Client.sample` there on the same windows."""

from contextlib import closing
from typing import Any

import numpy as np

from benchmarks.timing import Result, more_is_better, rates, worst_of
from benchmarks.watching import share_of_learner_time, watched
from benchmarks.workloads import can, random_windows
from setfleet.core.batches import Batch, Position
from setfleet.replay.private_port import admit_again
from setfleet.replay.service import Order, Replay
from setfleet.system.components import build_table
from setfleet.system.processes.ray_runtime import RayLayout

_WINDOWS, _ROUND, _ROUNDS = 2000, 8, 4


def _filled_replay(obs: str) -> Replay:
    config, spec = can("fast", obs=obs)
    table = build_table(config, spec, "reverb")
    table.insert(random_windows(config, spec, _WINDOWS))
    return Replay(table, spec, config.policy, config.sets, config.seed)


class _PlainServer:
    """One item per window, as Reverb's own examples store them."""

    def __init__(self, obs: str) -> None:
        from setfleet.replay.reverb_table import ReverbTable

        windows = random_windows(*can("fast", obs=obs), _WINDOWS)
        self._table = ReverbTable(windows.dtype, _WINDOWS)
        self._table.insert(windows)
        self._table.sample(1, seed=0)  # sends them
        admit_again(self._table.port)

    def port(self) -> int:
        return self._table.port


class _Consumer:
    def receive(self, batches: list[Batch]) -> int:
        return len([batch.windows.view(np.uint8).max() for batch in batches])  # reads every byte

    def sample(self, port: int, size: int) -> int:
        import reverb

        client = reverb.Client(f"127.0.0.1:{port}")
        for _ in range(_ROUND):
            np.stack([item.data[0] for item in client.sample("windows", size, emit_timesteps=False)])
        return _ROUND


def _compare(layout: RayLayout, obs: str, seconds: float) -> Result:
    size = can("fast", obs=obs)[0].pacing.batch_size
    builders: dict[str, Any] = {
        "replay": (_filled_replay, obs),
        "plain": (_PlainServer, obs),
        "learner": (_Consumer,),
    }
    for started in [layout.call(worker, "start", *builder) for worker, builder in builders.items()]:
        started.result()
    port = layout.call("plain", "port").result()

    def ours() -> int:
        received = []
        for _ in range(_ROUNDS):
            sampled = layout.call(
                "replay", "sample", Position(), [Order(size, False)] * _ROUND, leave_payload=True
            )
            received.append(layout.call("learner", "receive", sampled.result()[1]))
        return sum(count.result() for count in received)

    def baseline() -> int:
        return int(layout.call("learner", "sample", port, size).result())

    return more_is_better(*rates(ours, baseline, seconds), "batches/s", batch_size=size)


def _waiting_share(obs: str, updates: int) -> float:
    """In a default run: the share of the learner's time in which it had credit but no batch."""
    with watched("can", "--obs", obs) as (_, summaries):
        first = next(summaries)
        last = next(summary for summary in summaries if summary["updates"] >= first["updates"] + updates)
    return round(share_of_learner_time(first, last, "waiting_for_batches"), 4)


def measure(quick: bool) -> Result:
    with closing(RayLayout(can("fast", device="cpu")[0])) as layout:
        cases = {obs: _compare(layout, obs, 0 if quick else 3) for obs in ("state", "image")}
    for obs, updates in {} if quick else {"state": 1500, "image": 500}.items():
        cases[obs]["learner_waits"] = _waiting_share(obs, updates)
    return worst_of(cases)
