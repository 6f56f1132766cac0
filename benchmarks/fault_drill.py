"""Kills a run's processes at random moments, then checks that it lost nothing and still learned.

python -m benchmarks.fault_drill [--task can] [--kills 100] [--seed 0]
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import click
import psutil

import setfleet
from setfleet.core.codec import decode_segment
from setfleet.core.files import read_json
from setfleet.core.frames import intact_frames
from setfleet.core.records import Cursor, Segment, step_dtype
from setfleet.system.storage.run_folder import RunFolder

_PROGRESS_SECONDS = 120  # a run that makes no progress for this long has failed the drill
_DRIVER = "driver"


class Drill:
    def __init__(self, task: str, folder: RunFolder, seed: int) -> None:
        self.kills: Counter[str] = Counter()
        self.acknowledged: dict[bytes, Segment] = {}  # by payload
        self.versions: list[list[int]] = []  # that each driver was seen to publish
        self._task = task
        self._folder = folder
        self._random = random.Random(seed)
        self._start_driver("--max-seconds", "1e6", "--seed", str(seed))

    def kill_one(self, victim: str) -> None:
        # Most kills wait for progress. The others strike while the run is still recovering from the last.
        if self._random.random() < 0.6 or not self._summary():
            self._wait_for_progress()
        time.sleep(self._random.uniform(0, 1))
        if victim == _DRIVER:
            self._kill_driver()
            self._start_driver("--resume")
        else:
            while not self._kill_worker(victim):
                self._wait_for_progress()
        self.kills[victim] += 1
        self._note_acknowledged()

    def finish(self) -> None:
        self._wait_for_progress()
        self._note_acknowledged()
        setfleet.stop(self._folder.path)
        self._driver.wait()
        self._start_driver("--resume", "--stop-at-success", "0.98", "--max-episodes", "5000")
        if self._driver.wait():
            raise click.ClickException("the last run failed")

    def close(self) -> None:
        if self._driver.poll() is None:
            self._kill_driver()

    def logged(self) -> list[tuple[bytes, Segment]]:
        """Every frame as written, without the reader that would hide a repeat."""
        spec = setfleet.read_log(self._folder.path).spec
        assert spec
        frames = list(intact_frames(self._folder.log.read_bytes()))[2:]  # after the two headers
        return [(frame.payload, decode_segment(frame.payload, step_dtype(spec))) for frame in frames]

    def _start_driver(self, *flags: str) -> None:
        self._folder.summary.unlink(missing_ok=True)  # it names the workers of the driver before
        self.versions.append([])
        command = [sys.executable, "-m", "setfleet", "train", self._task, "--out", str(self._folder.path)]
        settings = ["--set", "recovery.max_restarts=1000", "--set", "recovery.checkpoint_seconds=1"]
        self._driver = subprocess.Popen([*command, *settings, *flags], stdout=sys.stderr)

    def _kill_driver(self) -> None:
        descendants = psutil.Process(self._driver.pid).children(recursive=True)
        self._driver.kill()
        self._driver.wait()
        self._note_acknowledged()
        time.sleep(0.5)
        for process in descendants:  # Ray's agents would linger for a minute and slow the drill down
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def _kill_worker(self, name: str) -> bool:
        pid = self._summary().get("workers", {}).get(name, {}).get("pid")
        for process in psutil.Process(self._driver.pid).children(recursive=True):
            if process.pid == pid and process.status() != psutil.STATUS_ZOMBIE:
                process.kill()
                return True
        return False

    def _summary(self) -> dict[str, Any]:
        summary: dict[str, Any] = read_json(self._folder.summary, default={})
        if summary.get("weight_version"):
            self.versions[-1].append(summary["weight_version"])
        return summary

    def _wait_for_progress(self) -> None:
        """Until new steps are logged with every worker up."""
        steps = None
        deadline = time.monotonic() + _PROGRESS_SECONDS
        while time.monotonic() < deadline and self._driver.poll() is None:
            summary = self._summary()
            if summary and all(worker["up"] for worker in summary["workers"].values()):
                steps = summary["env_steps"] if steps is None else steps
                if summary["env_steps"] > steps:
                    return
            time.sleep(0.1)
        raise click.ClickException(f"the run made no progress after {dict(self.kills)}")

    def _note_acknowledged(self) -> None:
        cursors = {int(robot): Cursor(*at) for robot, at in self._summary().get("logged", {}).items()}
        if cursors:
            known = [(p, s) for p, s in self.logged() if s.end <= cursors.get(s.robot, Cursor(0, 0))]
            reached = {segment.robot: segment.end for _, segment in known}
            if reached != cursors:
                raise click.ClickException(f"acknowledged {cursors}, but the log reaches {reached}")
            self.acknowledged.update(known)


def run_drill(task: str, kills: int, seed: int, out: Path) -> dict[str, Any]:
    victims = [_DRIVER, "actor-0", "replay", "learner", "evaluator"]
    order = [victims[index % len(victims)] for index in range(kills)]
    random.Random(seed).shuffle(order)
    drill = Drill(task, RunFolder(out), seed)
    try:
        for victim in order:
            drill.kill_one(victim)
        drill.finish()
    finally:
        drill.close()

    logged = drill.logged()
    payloads = {payload for payload, _ in logged}
    times_logged = Counter(
        (s.robot, s.episode, s.first_step + n) for _, s in logged for n in range(len(s.steps))
    )
    lives = [versions for versions in drill.versions if versions]
    return {
        "kills": dict(drill.kills),
        "acknowledged_steps": sum(len(segment.steps) for segment in drill.acknowledged.values()),
        "lost_steps": sum(
            len(s.steps) for payload, s in drill.acknowledged.items() if payload not in payloads
        ),
        "doubled_steps": sum(count - 1 for count in times_logged.values()),
        "gaps": sum(step > 0 and (r, e, step - 1) not in times_logged for r, e, step in times_logged),
        "repeated_versions": sum(later[0] <= earlier[-1] for earlier, later in pairwise(lives))
        + sum(later < earlier for versions in lives for earlier, later in pairwise(versions)),
        "success": setfleet.evaluate(out)["success"],
    }


@click.command(help=__doc__)
@click.option("--task", default="can")
@click.option("--kills", default=100)
@click.option("--seed", default=0)
def main(task: str, kills: int, seed: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        result = run_drill(task, kills, seed, Path(scratch, "run"))
    click.echo(json.dumps(result))
    faults = sum(result[key] for key in ("lost_steps", "doubled_steps", "gaps", "repeated_versions"))
    sys.exit(1 if faults or result["success"] < 0.9 else 0)


if __name__ == "__main__":
    main()
