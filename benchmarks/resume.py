"""Times opening a log of `can` steps and rebuilding replay up to its first batch, at two sizes.

python -m benchmarks.resume [--table reverb]
"""

import json
import tempfile
import time
from contextlib import closing
from pathlib import Path

import click
import numpy as np

from setfleet.core.batches import Position
from setfleet.core.codec import empty_log
from setfleet.core.records import Mode, Outcome, Segment, step_dtype
from setfleet.core.spec import TaskSpec
from setfleet.replay.log import EpisodeLog
from setfleet.replay.service import Order
from setfleet.system.components import build_replay
from setfleet.system.configuration.config import resolve
from setfleet.system.loop.feeding import READ_BYTES
from setfleet.system.loop.fleet import TICKS_PER_CALL
from setfleet.tasks.arms.can import CAN

_ROBOTS, _EPISODE_STEPS = 4, 96


def write_log(path: Path, spec: TaskSpec, windows: int) -> None:
    """Every other step is taught, and so gives a window."""
    steps = np.zeros(TICKS_PER_CALL, step_dtype(spec))
    steps["mode"][::2] = Mode.TAKEOVER
    path.write_bytes(empty_log(spec))
    with closing(EpisodeLog(path, spec)) as log:
        for episode in range(-(-2 * windows // (_ROBOTS * _EPISODE_STEPS))):
            segments = []
            for first in range(0, _EPISODE_STEPS, len(steps)):
                outcome = Outcome.SUCCESS if first + len(steps) == _EPISODE_STEPS else Outcome.RUNNING
                segments += [Segment(r, episode, first, steps, outcome, "scripted") for r in range(_ROBOTS)]
            log.append(segments)


@click.command(help=__doc__)
@click.option("--table", default="reverb")
def main(table: str) -> None:
    spec = CAN.make_spec()
    for windows in (60_000, 600_000):
        config = resolve({"task": "can"})
        with tempfile.TemporaryDirectory() as scratch, closing(build_replay(config, spec, table)) as replay:
            write_log(Path(scratch, "log"), spec, windows)
            started = time.perf_counter()
            offset = 0
            with closing(EpisodeLog(Path(scratch, "log"), spec)) as log:
                while offset < log.length:
                    payloads, offset = log.read(offset, READ_BYTES)
                    status = replay.add(payloads)
            replay.sample(Position(), [Order(config.pacing.batch_size, for_episode_end=False)])
            click.echo(
                json.dumps({"windows": status.windows, "seconds": round(time.perf_counter() - started, 2)})
            )


if __name__ == "__main__":
    main()
