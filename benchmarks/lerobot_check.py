"""Exports a run or dataset, and checks that the lerobot package reads back the same steps and pictures.

lerobot cannot be installed beside setfleet, so give the interpreter of an environment that has it:

python -m benchmarks.lerobot_check runs/can --python ../lerobot-env/bin/python
"""

import os
import subprocess
import tempfile
from pathlib import Path

import click
import numpy as np

import setfleet
from setfleet.datasets import lerobot_layout as layout
from setfleet.datasets.episodes import takeover_steps
from setfleet.datasets.stamp import Stamp
from setfleet.system.data.files import open_recording

_SAMPLES, _CHUNK = 200, 4
_PROBE = """
import json, sys
from importlib.metadata import version
import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset

root, out, chunk, *rows = sys.argv[1:]
fps = json.load(open(f"{root}/meta/info.json"))["fps"]
offsets = {"action": [step / fps for step in range(int(chunk))]}
dataset = LeRobotDataset("local/export", root=root, delta_timestamps=offsets)
items = [dataset[int(row)] for row in rows]
arrays = {name: np.stack([np.asarray(item[name]) for item in items]) for name in items[0]}
np.savez(out, **arrays, steps=len(dataset), mean=dataset.meta.stats["action"]["mean"])
print("lerobot", version("lerobot"))
"""


@click.command(help=__doc__)
@click.argument("path")
@click.option("--python", required=True, help="An interpreter that can import lerobot.")
@click.option("--rate", "rate_hz", type=float, help="If PATH states none.")
def main(path: str, python: str, rate_hz: float | None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        root, out = Path(scratch, "export"), Path(scratch, "seen.npz")
        steps = setfleet.export_data(path, root, format="lerobot", rate_hz=rate_hz)["steps"]
        rows = np.unique(np.linspace(0, steps - 1, _SAMPLES).astype(int)).tolist()
        offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": scratch}
        subprocess.run([python, "-c", _PROBE, *map(str, (root, out, _CHUNK, *rows))], env=offline, check=True)
        seen = dict(np.load(out))
        stamp = Stamp.parse((root / layout.STAMP).read_text())

    first = 0
    total = np.zeros(1)
    samples = {row: sample for sample, row in enumerate(rows)}
    for episode in open_recording(path).read():
        cameras = {key: frames() for key, frames in episode.images.items()}
        for step in range(len(episode)):
            expected = {
                stamp.names[key]: next(camera).transpose(2, 0, 1) / 255 for key, camera in cameras.items()
            }
            if (sample := samples.get(first + step)) is None:
                continue
            expected |= {stamp.names[key]: values[step] for key, values in episode.vectors.items()}
            expected[layout.ACTION] = episode.sent.take(range(step, step + _CHUNK), axis=0, mode="clip")
            expected[layout.PROPOSED] = episode.proposed[step]
            expected[layout.TAKEOVER] = takeover_steps(episode)[step]
            for name, values in expected.items():
                np.testing.assert_allclose(seen[name][sample].ravel(), values.ravel(), 1e-6, err_msg=name)
        first = first + len(episode)
        total = total + episode.sent.sum(axis=0, dtype=np.float64)
    np.testing.assert_equal((seen["steps"], set(seen["task"])), (steps, {stamp.spec and stamp.spec.name}))
    np.testing.assert_allclose(seen["mean"], total / steps, rtol=1e-5, atol=1e-6)
    click.echo(f"{len(rows)} of {steps} steps compared, with {', '.join(stamp.names)}: all equal")


if __name__ == "__main__":
    main()
