"""Sixteen fake Push-T arms at 10 Hz with the learner training: the share of ticks without an action.

Five have a scripted teacher, and ten drive alone. On the last, a scripted operator takes over through
the console's socket, and the driver notes when each input reaches it.
"""

import json
import os
import random
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from websockets.sync.client import ClientConnection, connect

import setfleet
from benchmarks import slow_link
from benchmarks.timing import Result, less_is_better
from benchmarks.watching import SETFLEET, watched
from setfleet.core.arrays import Array
from setfleet.deploy.fake_arm import FakeArm
from setfleet.tasks.options import TaskOptions

_BUDGET = 0.001
_PROBED = "probed"


class _ProbedArm(FakeArm):
    """Each input asks for a sideways offset of its own size, by which the driver knows it."""

    def __init__(self) -> None:
        super().__init__("pusht", TaskOptions(max_steps=10**6), seed=0)
        self.commands: list[tuple[float, Array]] = []

    def command(self, action: Array) -> Array:
        self.commands.append(
            (time.monotonic(), action - np.asarray(self.observe().values["pusher_position"]))
        )
        return super().command(action)


@contextmanager
def _console(url: str, token: str) -> Iterator[ClientConnection]:
    headers = {"Authorization": f"Bearer {token}"}
    with connect(f"{url}/console", additional_headers=headers, max_queue=None, proxy=None) as console:
        console.send(json.dumps({"type": "join", "name": "benchmark"}))
        yield console


def _operate(url: str, token: str, number: int, arm: _ProbedArm, seconds: float) -> Result:
    """Takeovers of half a second, with an input every 30 ms as the console sends them."""
    engagements = []
    ages = []
    deadline = time.monotonic() + seconds
    with _console(url, token) as console:
        console.send(json.dumps({"type": "claim", "robot": number}))
        while time.monotonic() < deadline:
            sent = []
            first = len(arm.commands)
            sign = 1 if np.asarray(arm.observe().values["pusher_position"])[0] < 256 else -1
            for beat in range(-random.randint(8, 14), 16):
                twist = [sign * (max(beat, 0) + 1) / 50, 0, 0, 0, 0, 0]
                sent += [time.monotonic()] * (beat >= 0)
                console.send(json.dumps({"type": "input", "engaged": beat >= 0, "twist": twist}))
                time.sleep(0.03)
            taught = [
                (at, round(abs(x) / 15 * 50) - 1)
                for at, (x, y) in arm.commands[first:]
                if abs(y) < 1e-4 and at > sent[0]
            ]
            engagements += [taught[0][0] - sent[0]] if taught else []
            ages += [at - sent[beat] for at, beat in taught if 0 <= beat < len(sent)]
    figures = {"takeover_p99_ms": engagements, "input_age_p99_ms": ages}
    return {name: round(1000 * float(np.percentile(values, 99)), 1) for name, values in figures.items()} | {
        "takeovers": len(engagements)
    }


def _totals(summary: dict[str, Any]) -> Array:
    robots = [robot for name, robot in summary["gateway"]["robots"].items() if name != _PROBED]
    return np.array([sum(robot[key] for robot in robots) for key in ("ticks", "starved", "waited")])


def _start_all(summaries: Iterator[dict[str, Any]], arms: int, url: str, token: str) -> dict[str, Any]:
    """Only once every process has loaded, so that start-up is not measured."""
    ready = next(s for s in summaries if sum(r["reachable"] for r in s["gateway"]["robots"].values()) == arms)
    with _console(url, token) as console:
        for robot in ready["gateway"]["robots"].values():
            console.send(json.dumps({"type": "policy", "robot": robot["number"]}))
        time.sleep(0.5)
    return ready


def _shift(arms: int, delay: float, seconds: float) -> Result:
    with ExitStack() as stack:
        spool = stack.enter_context(tempfile.TemporaryDirectory())
        _, summaries = stack.enter_context(watched("pusht", "--robots", 0, "--port", 0, since="gateway"))
        opened = next(summaries)
        tokens = setfleet.tokens(opened["run"])
        port = int(opened["gateway"]["url"].rpartition(":")[2])
        url = f"ws://127.0.0.1:{slow_link.start(port, delay) if delay else port}"
        for number in range(arms - 1):
            flags = [
                "--gateway",
                url,
                "--name",
                f"arm {number}",
                "--spool",
                spool,
                "--until-eof",
                "--activity=demonstration",
            ]
            flags += ["--teacher", "scripted"] * (number % 3 == 0)
            env = {**os.environ, "SETFLEET_TOKEN": tokens["robot"]}
            stack.enter_context(
                subprocess.Popen([*SETFLEET, "robot", "pusht", *flags], stdin=subprocess.PIPE, env=env)
            )
        arm = _ProbedArm()
        ended = threading.Event()
        options = {
            "name": _PROBED,
            "token": tokens["robot"],
            "spool": spool,
            "arm": True,
            "attended": False,
            "activity": "demonstration",
        }
        probed = threading.Thread(
            target=setfleet.run_robot, args=(arm, url), kwargs={**options, "should_end": ended.is_set}
        )
        probed.start()
        stack.callback(probed.join)
        stack.callback(ended.set)
        first = _start_all(summaries, arms, f"ws://127.0.0.1:{port}", tokens["operator"])
        number = first["gateway"]["robots"][_PROBED]["number"]
        inputs = _operate(f"ws://127.0.0.1:{port}", tokens["operator"], number, arm, seconds)
        last = next(summaries)
    ticks, starved, waited = _totals(last) - _totals(first)
    elapsed = last["seconds"] - first["seconds"]
    steps = last["env_steps"] - first["env_steps"]
    return {
        "starved_ticks": int(starved),
        "policy_ticks": int(ticks),
        "holds_for_a_first_plan": int(waited),
        "steps_per_arm_second": round(steps / arms / elapsed, 1),
        "updates_per_second": round((last["updates"] - first["updates"]) / elapsed),
        "correction_to_effect_p95": last["correction_to_effect_p95"],
        **inputs,
    }


def measure(quick: bool) -> Result:
    """With no starved tick at all, the figure is that of one."""
    arms, seconds = (2, 3) if quick else (16, 60)
    cases = {name: _shift(arms, delay, seconds) for name, delay in (("near", 0.0), ("200_ms_away", 0.2))}
    worst = max(max(1, case["starved_ticks"]) / case["policy_ticks"] for case in cases.values())
    return less_is_better(worst, _BUDGET, "share of ticks", cases=cases)
