"""Imports each format at one size and at ten times that, and reports speed and peak memory (Linux).

python -m benchmarks.data_import [--camera]
"""

import json
import multiprocessing
import re
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import click
import numpy as np

import setfleet
from setfleet.core.arrays import Array

_STEPS, _SIDE, _STATE, _ACTION = 200, 96, 40, 10


def _pictures(random: np.random.Generator) -> Array:
    """Blocks of colour that drift, which pack about as well as rendered scenes."""
    scene = random.integers(0, 256, (_SIDE // 8, _SIDE // 8, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    return np.stack([np.roll(scene, step, axis=1) for step in range(_STEPS)])


def datasets(folder: Path, episodes: int, camera: bool) -> Iterator[tuple[str, Path]]:
    import zarr

    random = np.random.default_rng(0)
    buffer = zarr.group(folder / "zarr")
    buffer.array("meta/episode_ends", np.arange(1, episodes + 1) * _STEPS)
    for _ in range(episodes):
        arrays = {
            "state": random.random((_STEPS, _STATE), "f4"),
            "action": random.random((_STEPS, _ACTION), "f4"),
        }
        for name, values in (arrays | ({"img": _pictures(random)} if camera else {})).items():
            if f"data/{name}" in buffer:
                buffer[f"data/{name}"].append(values)
            else:
                buffer.array(f"data/{name}", values, chunks=(161, *values.shape[1:]))
    yield "zarr", folder / "zarr"
    for format in ("robomimic", "sdp", "lerobot"):
        setfleet.export_data(folder / "zarr", folder / format, format=format, rate_hz=10)
        if format == "lerobot":  # so that bounds must be fitted, as for anyone else's data
            (folder / format / "meta/setfleet.json").unlink()
        else:
            _remove_spec(folder / format)
        yield format, folder / format


def _remove_spec(path: Path) -> None:
    import h5py

    with h5py.File(path, "r+") as file:
        del file.attrs["setfleet"]


def measure(path: Path) -> dict[str, Any]:
    """For a fresh process. Its `ru_maxrss` would begin at the parent's."""
    with tempfile.TemporaryDirectory(dir=path.parent) as out:
        started = time.perf_counter()
        steps = setfleet.import_data(path, out)["steps"]
        seconds = time.perf_counter() - started
        log_bytes = Path(out, "episodes.log").stat().st_size
    (peak_kb,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return {
        "steps": steps,
        "log_mb": round(log_bytes / 2**20),
        "steps_per_second": round(steps / seconds),
        "peak_mb": int(peak_kb) // 1024,
    }


@click.command(help=__doc__)
@click.option("--camera", is_flag=True, help="With 96x96 pictures, and fewer episodes.")
def main(camera: bool) -> None:
    for episodes in (10, 100) if camera else (200, 2000):
        with tempfile.TemporaryDirectory() as scratch:
            for format, path in datasets(Path(scratch), episodes, camera):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                    click.echo(json.dumps({"format": format, **fresh.submit(measure, path).result()}))


if __name__ == "__main__":
    main()
