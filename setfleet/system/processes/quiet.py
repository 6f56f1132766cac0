"""The surroundings that keep Ray private: no outside contact, nothing in the home folder, nothing left."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

# Ray reads these once, when it is imported.
_BEFORE_IMPORT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # else it looks up a route to a public address
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "off",  # it reports once even when disabled
    "RAY_AUTH_MODE": "token",
    "RAY_IGNORE_UNHANDLED_ERRORS": "1",  # it takes the unread half of a failed call for an unhandled error
    "RAY_enable_output_error_log_if_still_retry": "0",  # the supervisor reports restarts
    "RAY_task_actor_unavailable_retry_max_delay_ms": "250",
    "RAY_task_events_report_interval_ms": "0",  # only Ray's dashboard reads them
}
_FOR_WORKERS = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "TF_NUM_INTRAOP_THREADS": "1",
    "TF_NUM_INTEROP_THREADS": "1",
    # Freed batches and activations are used again. Pages fresh from the kernel cost ten times a copy.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    "RAY_worker_niceness": "0",  # at Ray's 15, any other busy program starves the run
    "RAY_enable_metrics_collection": "0",
    "RAY_kill_worker_timeout_milliseconds": "100",  # a hung worker is not asked twice
}
_REAP_SECONDS = 1.0


def prepare_import() -> None:
    os.environ.update(_BEFORE_IMPORT)


@contextmanager
def surroundings(token: str | None) -> Iterator[Path]:
    """Sets what Ray's processes inherit, and yields a private folder for their files.

    Without a token file of ours, Ray would read or make one in the home folder.
    """
    scratch = Path(tempfile.mkdtemp(prefix="setfleet-", dir="/tmp"))  # short, since it holds Unix sockets
    variables = {**_BEFORE_IMPORT, **_FOR_WORKERS}
    if token:
        path = scratch / "token"
        path.touch(mode=0o600)
        path.write_text(token)
        variables |= {"RAY_AUTH_TOKEN_PATH": str(path), "RAY_AUTH_TOKEN": ""}
    try:
        with _environment(variables):
            yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    """An empty value unsets its variable."""
    before = {name: os.environ.pop(name) for name in variables if name in os.environ}
    os.environ.update({name: value for name, value in variables.items() if value})
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)


def end_workers(raylet_pid: int) -> None:
    """Kills the workers of one of our nodes while it is still there to reap them."""
    with suppress(psutil.NoSuchProcess):
        descendants = psutil.Process(raylet_pid).children(recursive=True)
        workers = [process for process in descendants if _kill_unless_agent(process)]
        psutil.wait_procs(workers, timeout=_REAP_SECONDS)


def _kill_unless_agent(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        if "agent" not in " ".join(process.cmdline()[:3]).lower():  # the node ends itself if an agent dies
            process.kill()
            return True
    return False
