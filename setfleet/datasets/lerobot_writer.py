"""Writes a LeRobot v3.0 dataset, with the cameras as video."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from setfleet.core.arrays import Array
from setfleet.core.errors import InputError
from setfleet.core.files import write_json
from setfleet.core.records import Outcome
from setfleet.core.spec import TaskSpec
from setfleet.datasets import lerobot_layout as layout
from setfleet.datasets import lerobot_metadata as metadata
from setfleet.datasets import parquet, video
from setfleet.datasets.episodes import last_step, takeover_steps
from setfleet.datasets.recording import RecordedEpisode, Recording
from setfleet.datasets.stamp import Stamp
from setfleet.datasets.statistics import Statistics

# lerobot finds a picture by a float32 time, to 1e-4 s; beyond 1024 s those are further apart than that.
_FILE_SECONDS = 1000
_GROUP_ROWS = 2000  # writer and reader hold some 30 KB for each row group, so short episodes share one
_PIXELS_ACROSS = 16  # of the grid on which a picture's colours are sampled


def write(recording: Recording, spec: TaskSpec, root: Path) -> None:
    if not spec.rate_hz:
        raise InputError(f"LeRobot needs a rate, and {recording.path} states none; give it with --rate")
    with closing(_Writer(root, spec, spec.rate_hz)) as writer:
        for episode in recording.read():
            writer.add(episode)
    writer.write_metadata()


def _feature_name(key: str, is_camera: bool) -> str:
    """LeRobot's policies know their inputs by these prefixes."""
    name = key.replace("/", ".")
    if name.startswith("observation."):
        return name
    return f"observation.images.{name}" if is_camera else f"observation.{name}"


class _Writer:
    """Episodes are joined in numbered files. The rows and all cameras go on to the next number together."""

    def __init__(self, root: Path, spec: TaskSpec, rate_hz: float) -> None:
        self._root, self._spec, self._rate_hz = root, spec, rate_hz
        self._stamp = Stamp.of(spec, lambda key: _feature_name(key, key in spec.images))
        self._cameras = {self._stamp.names[key]: key for key in spec.images}
        sizes = {self._stamp.names[key]: box.size for key, box in spec.observations.items()}
        sizes |= {layout.ACTION: spec.action.size} | dict.fromkeys(self._cameras, 3)
        self._statistics = {name: Statistics(size, np.random.default_rng(0)) for name, size in sizes.items()}
        self._entries: list[dict[str, Any]] = []
        self._features: dict[str, Any] = {}
        self._steps = self._steps_in_file = self._files = 0
        self._open = ExitStack()
        self._videos: dict[str, video.VideoWriter] = {}
        self._paths: list[Path] = []
        self._unwritten: list[pa.Table] = []

    def add(self, episode: RecordedEpisode) -> None:
        columns = self._columns(episode)
        table = pa.table({name: parquet.as_column(values) for name, values in columns.items()})
        if not self._files or self._is_full(len(episode)):
            self._start_files(table.schema)
        self._unwritten.append(table)
        if sum(map(len, self._unwritten)) >= _GROUP_ROWS:
            self._write_rows()
        for name in self._statistics.keys() & columns.keys():
            self._statistics[name].add(columns[name])
        for name, key in self._cameras.items():
            self._film(name, episode.images[key]())
        self._features = self._features or metadata.column_features(columns)
        self._entries.append(self._entry(len(episode)))
        self._steps += len(episode)
        self._steps_in_file += len(episode)

    def close(self) -> None:
        self._open.close()

    def write_metadata(self) -> None:
        sizes = {name: self._spec.images[key] for name, key in self._cameras.items()}
        features = self._features | metadata.video_features(sizes, self._rate_hz)
        metadata.write(self._root, features, self._entries, self._rate_hz, self._spec.name)
        statistics = {
            name: gathered.summary((3, 1, 1) if name in self._cameras else (-1,)) | {"count": [self._steps]}
            for name, gathered in self._statistics.items()
        }
        write_json(self._root / "meta/stats.json", statistics)
        (self._root / layout.STAMP).write_text(self._stamp.to_json())

    def _columns(self, episode: RecordedEpisode) -> dict[str, Array]:
        steps = np.arange(len(episode))
        last = last_step(episode)
        success = last & (episode.outcome is Outcome.SUCCESS)
        floats = {self._stamp.names[key]: episode.vectors[key] for key in self._spec.observations}
        floats |= {
            layout.ACTION: episode.sent,
            layout.PROPOSED: episode.proposed,
            layout.TAUGHT: episode.taught,
            "next.reward": success,
            "timestamp": steps / self._rate_hz,
        }
        return {name: values.astype(np.float32) for name, values in floats.items()} | {
            layout.TAKEOVER: takeover_steps(episode),
            layout.MODE: episode.modes.astype(np.int64),
            layout.ABORTED: last & (episode.outcome is Outcome.ABORTED),
            "next.success": success,
            "next.done": last,
            "frame_index": steps,
            "episode_index": np.full_like(steps, len(self._entries)),
            "index": self._steps + steps,
            "task_index": np.zeros_like(steps),
        }

    def _is_full(self, coming_steps: int) -> bool:
        too_long = self._cameras and (self._steps_in_file + coming_steps) / self._rate_hz > _FILE_SECONDS
        sizes = [path.stat().st_size for path in self._paths if path.exists()]
        return bool(too_long) or max(sizes) > metadata.FILE_MB * 2**20

    def _start_files(self, schema: pa.Schema) -> None:
        self._open.close()
        numbers = metadata.file_numbers(self._files)
        self._files, self._steps_in_file = self._files + 1, 0
        data = self._root / metadata.DATA_PATH.format(**numbers)
        films = {
            name: self._root / metadata.VIDEO_PATH.format(video_key=name, **numbers) for name in self._cameras
        }
        self._paths = [data, *films.values()]
        data.parent.mkdir(parents=True, exist_ok=True)
        self._rows = self._open.enter_context(pq.ParquetWriter(data, schema))
        self._open.callback(self._write_rows)
        for name, key in self._cameras.items():
            self._videos[name] = video.VideoWriter(films[name], self._spec.images[key], self._rate_hz)
            self._open.callback(self._videos[name].close)

    def _write_rows(self) -> None:
        if self._unwritten:
            self._rows.write_table(pa.concat_tables(self._unwritten))
            self._unwritten.clear()

    def _film(self, name: str, pictures: Iterator[Array]) -> None:
        for picture in pictures:
            self._videos[name].add(picture)
            stride = max(1, len(picture) // _PIXELS_ACROSS)
            self._statistics[name].add(picture[::stride, ::stride].reshape(-1, 3) / 255)

    def _entry(self, length: int) -> dict[str, Any]:
        numbers = metadata.file_numbers(self._files - 1)
        start, stop = self._steps_in_file / self._rate_hz, (self._steps_in_file + length) / self._rate_hz
        in_film = numbers | {"from_timestamp": start, "to_timestamp": stop}
        return {
            "episode_index": len(self._entries),
            "length": length,
            "dataset_from_index": self._steps,
            "dataset_to_index": self._steps + length,
            **{f"data/{what}": value for what, value in numbers.items()},
            **{f"videos/{name}/{what}": value for name in self._cameras for what, value in in_film.items()},
        }
