"""Times each command from outside, on an input of the usual size and on one ten times as large.

python -m benchmarks.commands [WORD ...]   # only those that contain a WORD
"""

import json
import os
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click

from benchmarks.inputs import finished_study, lengthened, study_file, weak_run
from benchmarks.watching import SETFLEET

_USUAL_STEPS = 15_000  # those of 150 episodes of `can`


def _commands(scale: int) -> list[str]:
    """In a folder with `run`, `study` and `sweep.toml`. Later ones read what earlier ones wrote."""
    return [
        "--help",
        "doctor",
        "dashboards export --out monitoring",
        "check robot pusht --spool spool",
        f"check task lift --episodes {3 * scale}",
        f"check teacher lift --episodes {30 * scale}",
        "status run",
        "tokens run",
        "weights list run",
        "weights promote run",
        "decisions run",
        "data retract run --robot 0 --dry-run",
        "report run --no-film",
        "report run",
        "data info run",
        *(f"data export run --format {kind} --out {kind}" for kind in ("robomimic", "sdp", "lerobot")),
        *(f"data import {kind} --out {kind}-log" for kind in ("robomimic", "sdp", "lerobot")),
        f"data generate lift --episodes {30 * scale} --out generated",
        "data annotate run --good generated",
        f"eval run --episodes {30 * scale}",
        f"tap calibrate run --episodes {20 * scale}",
        f"tap detect run --episodes {20 * scale} --calibration-episodes {20 * scale}",
        f"tap rerank run --episodes {10 * scale}",
        "train lift --data run --max-updates 10 --set evaluation.final_episodes=0 --out offline",
        "train --resume --out run --no-lockstep --max-updates 57 --set evaluation.final_episodes=0",
        "sweep sweep.toml --dry-run",
        "sweep sweep.toml",
        "compare study",
    ]


def _timed(command: str, folder: Path) -> dict[str, float]:
    """The memory is that of the largest process, not counting Ray's workers."""
    started = time.perf_counter()
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen([*SETFLEET, *command.split()], cwd=folder, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            raise click.ClickException(f"setfleet {command}: {output.read().decode()}")
    return {"seconds": round(time.perf_counter() - started, 2), "peak_mb": usage.ru_maxrss // 1024}


def prepare(scratch: Path) -> None:
    run = weak_run(scratch / "weak")
    for scale in (1, 10):
        (folder := scratch / str(scale)).mkdir()
        lengthened(run, folder / "run", scale * _USUAL_STEPS)
        finished_study(folder / "study", seeds=12 * scale)
        study_file(folder / "sweep.toml", seeds=scale)


@click.command(help=__doc__)
@click.argument("words", nargs=-1)
def main(words: tuple[str, ...]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        # Elsewhere, since a child's peak memory begins at its parent's.
        with ProcessPoolExecutor(1) as helper:
            helper.submit(prepare, Path(scratch)).result()
        for usual, large in zip(_commands(1), _commands(10), strict=True):
            if not words or any(word in usual for word in words):
                times = _timed(usual, Path(scratch, "1")), _timed(large, Path(scratch, "10"))
                click.echo(json.dumps({"command": usual, "usual": times[0], "tenfold": times[1]}))


if __name__ == "__main__":
    main()
