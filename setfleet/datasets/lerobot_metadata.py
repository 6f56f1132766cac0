"""The files under `meta/` that describe a LeRobot v3.0 dataset."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from setfleet.core.arrays import Array
from setfleet.core.files import write_json
from setfleet.datasets import video
from setfleet.datasets.lerobot_layout import INFO

DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
FILE_MB = 100
_FILES_PER_CHUNK = 1000


def file_numbers(file: int) -> dict[str, int]:
    return {"chunk_index": file // _FILES_PER_CHUNK, "file_index": file % _FILES_PER_CHUNK}


def column_features(columns: Mapping[str, Array]) -> dict[str, Any]:
    return {
        name: {"dtype": values.dtype.name, "shape": [values[0].size], "names": None}
        for name, values in columns.items()
    }


def video_features(sizes: Mapping[str, tuple[int, int]], rate_hz: float) -> dict[str, Any]:
    common = {"channels": 3, "fps": _fps(rate_hz), "is_depth_map": False, **video.ENCODING}

    def feature(height: int, width: int) -> dict[str, Any]:
        stream = {"height": height, "width": width, **common}
        return {
            "dtype": "video",
            "shape": [height, width, 3],
            "names": ["height", "width", "channels"],
            "info": {f"video.{name}": value for name, value in stream.items()} | {"has_audio": False},
        }

    return {name: feature(*size) for name, size in sizes.items()}


def write(
    root: Path, features: dict[str, Any], episodes: list[dict[str, Any]], rate_hz: float, task: str
) -> None:
    listing = root / "meta/episodes/chunk-000/file-000.parquet"
    listing.parent.mkdir(parents=True)
    common = {"tasks": [task], "meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0}
    pq.write_table(pa.Table.from_pylist([episode | common for episode in episodes]), listing)
    pq.write_table(_tasks(task), root / "meta/tasks.parquet")
    info = {
        "codebase_version": "v3.0",
        "robot_type": None,
        "total_episodes": len(episodes),
        "total_frames": episodes[-1]["dataset_to_index"],
        "total_tasks": 1,
        "chunks_size": _FILES_PER_CHUNK,
        "data_files_size_in_mb": FILE_MB,
        "video_files_size_in_mb": FILE_MB,
        "fps": _fps(rate_hz),
        "splits": {"train": f"0:{len(episodes)}"},
        "data_path": DATA_PATH,
        "video_path": VIDEO_PATH if any(f["dtype"] == "video" for f in features.values()) else None,
        "features": features,
    }
    write_json(root / INFO, info)


def _fps(rate_hz: float) -> float:
    """lerobot expects an integer where the rate is one."""
    return round(rate_hz) if rate_hz == round(rate_hz) else rate_hz


def _tasks(task: str) -> pa.Table:
    """lerobot takes a task's text from the pandas index, so the table has to declare one."""
    types = {"task_index": ("int64", "int64"), "task": ("unicode", "object")}
    columns = [
        {"name": name, "field_name": name, "pandas_type": logical, "numpy_type": stored, "metadata": None}
        for name, (logical, stored) in types.items()
    ]
    declared = {"index_columns": ["task"], "column_indexes": [], "columns": columns}
    return pa.table({"task_index": [0], "task": [task]}, metadata={"pandas": json.dumps(declared)})
