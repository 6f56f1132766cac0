"""`setfleet doctor`: tries each part of the installation, and says how to mend it."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from setfleet.tasks.opengl import INSTALL_RENDERER

_REINSTALL = "pip install --constraint constraints.txt .   # in a clone of setfleet"
_RESET = (
    "from setfleet.tasks.catalogue import find_task; from setfleet.tasks.options import TaskOptions; "
    "find_task({!r}).make_robot(TaskOptions(obs={!r})).reset(0)"
)
_PROBE_SECONDS = 120


class _Probe(NamedTuple):
    name: str
    needed_for: str | None  # None: for everything
    fix: str
    code: str  # run in a process of its own, since a broken library can crash its importer


_PROBES = (
    _Probe("torch and diffusers", None, _REINSTALL, "import setfleet.learner.learner"),
    _Probe("Ray", None, _REINSTALL, "import setfleet.system.processes.ray_runtime"),
    _Probe("robosuite", None, _REINSTALL, _RESET.format("lift", "state")),
    _Probe("Push-T", None, _REINSTALL, _RESET.format("pusht", "state")),
    _Probe(
        "Reverb",
        "the Reverb table; without it the memory table serves",
        "on Linux x86-64 with Python 3.11: pip install dm-reverb==0.14.0 tensorflow-cpu==2.14.1",
        "import setfleet.replay.reverb_table",
    ),
    _Probe(
        "rendering", "--obs image and --video on arm tasks", INSTALL_RENDERER, _RESET.format("lift", "image")
    ),
    _Probe("video", "--video", "pip install av pillow", "import av, PIL.Image; av.Codec('libx264', 'w')"),
    _Probe(
        "GPU",
        "faster learning with large networks",
        "install an NVIDIA driver and a CUDA build of torch: pip install --force-reinstall torch",
        "import sys, torch; torch.cuda.is_available() or sys.exit('torch sees no GPU')",
    ),
)


def doctor() -> dict[str, Any]:
    """`ok` is false if something is missing that every run needs."""
    with ThreadPoolExecutor(2) as pool:
        checks = list(pool.map(_run, _PROBES))
    return {"ok": all(check["ok"] or check["needed_for"] for check in checks), "checks": checks}


def _run(probe: _Probe) -> dict[str, Any]:
    try:
        ended = subprocess.run(
            [sys.executable, "-c", probe.code], capture_output=True, text=True, timeout=_PROBE_SECONDS
        )
        last_words = ended.stderr.strip().rpartition("\n")[2] or f"exit status {ended.returncode}"
        problem = last_words if ended.returncode else None
    except subprocess.TimeoutExpired:
        problem = f"no answer within {_PROBE_SECONDS} s"
    fix = probe.fix if problem else None
    return {
        "name": probe.name,
        "ok": not problem,
        "needed_for": probe.needed_for,
        "problem": problem,
        "fix": fix,
    }
