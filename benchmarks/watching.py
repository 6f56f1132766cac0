"""Runs `setfleet train` as a user would, and follows it from outside."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from setfleet.core.files import read_json

SETFLEET = [sys.executable, "-m", "setfleet"]
_LOOK_SECONDS = 0.25


def memory_in_use(root: psutil.Process) -> int:
    """Bytes, over a process and its descendants, with shared pages counted once."""
    total = 0
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total


@contextmanager
def watched(
    *arguments: object, since: str = "updates"
) -> Iterator[tuple[psutil.Process, Iterator[dict[str, Any]]]]:
    """The process, and its summaries once they have `since`. It is ended when the block is left."""
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch, "run")
        command = [*SETFLEET, "train", *map(str, arguments), "--out", str(run), "--max-seconds", "3600"]

        def summaries() -> Iterator[dict[str, Any]]:
            while process.poll() is None:
                time.sleep(_LOOK_SECONDS)
                if (summary := read_json(run / "summary.json", default={})).get(since):
                    yield summary
            raise RuntimeError("the run ended early")

        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            try:
                yield psutil.Process(process.pid), summaries()
            finally:
                process.terminate()


def share_of_learner_time(first: dict[str, Any], last: dict[str, Any], *causes: str) -> float:
    """Between two summaries."""
    spent = {
        cause: seconds - first["learner_seconds"][cause] for cause, seconds in last["learner_seconds"].items()
    }
    return float(sum(spent[cause] for cause in causes) / sum(spent.values()))
