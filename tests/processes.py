"""Runs the `setfleet` command as a user would."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil

COMMAND = [sys.executable, "-m", "setfleet"]
QUICK_FLAGS = ["--set", "policy.widths=[32]", "--set", "pacing.batch_size=16"]


def setfleet(*args, prefix=(), **options):
    command = [*prefix, *COMMAND, *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, timeout=90, **options)


@contextmanager
def background(*args, prefix=(), **options):
    """The command in its own process group. Whatever is left of it is killed afterwards."""
    command = [*prefix, *COMMAND, *map(str, args)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True, **options)
    try:
        yield process
    finally:
        if process.poll() is None:
            for victim in [*descendants(process), psutil.Process(process.pid)]:
                with suppress(psutil.NoSuchProcess):
                    victim.kill()
        process.wait()
        process.stdout.close()


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


def summary_when(run, condition, seconds=90):
    def look():
        path = run / "summary.json"
        return path.exists() and condition(summary := json.loads(path.read_text())) and summary

    return eventually(look, seconds)


def learning(summary):
    return summary["updates"] > 0 and all(worker["up"] for worker in summary["workers"].values())
