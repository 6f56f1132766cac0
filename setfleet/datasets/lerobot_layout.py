"""Where a LeRobot dataset keeps each episode. This is all that differs between v2 and v3."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from setfleet.core.errors import FormatError
from setfleet.datasets import parquet

INFO, STAMP = "meta/info.json", "meta/setfleet.json"
ACTION, TAKEOVER, PROPOSED = "action", "intervention", "complementary_info.policy_action"
# The format has no place for these, so only our exports have them.
TAUGHT, MODE, ABORTED = (f"complementary_info.{name}" for name in ("teacher_action", "mode", "aborted"))
INDEX_COLUMNS = ("timestamp", "frame_index", "episode_index", "index", "task_index")
_BLOCK_ROWS = 1024


@dataclass(frozen=True, slots=True)
class Place:
    """Of one episode. Paths are relative to the dataset."""

    index: int
    length: int
    data: str
    videos: dict[str, tuple[str, float]]  # by feature: the file, and the second at which the episode starts


def read_places(root: Path, info: dict[str, Any], videos: list[str]) -> list[Place]:
    version = str(info.get("codebase_version"))
    readers = {"v2": _places_v2, "v3": _places_v3}
    if not (reader := readers.get(version.partition(".")[0])):
        raise FormatError(f"it is LeRobot {version}; setfleet reads v2.0, v2.1 and v3.0")
    return sorted(reader(root, info, videos), key=lambda place: place.index)


def inside(relative: str) -> str:
    """Judged by the text alone: in the Hugging Face cache every file is a link that leaves its folder."""
    path = Path(os.path.normpath(relative))
    if path.is_absolute() or ".." in path.parts:
        raise FormatError(f"it names {relative}, which is outside its folder")
    return relative


def _places_v2(root: Path, info: dict[str, Any], videos: list[str]) -> Iterator[Place]:
    with (root / "meta/episodes.jsonl").open(encoding="utf-8") as lines:
        for entry in map(json.loads, filter(str.strip, lines)):
            index = entry["episode_index"]
            numbers = {"episode_index": index, "episode_chunk": index // info["chunks_size"]}
            films = {
                key: (inside(info["video_path"].format(video_key=key, **numbers)), 0.0) for key in videos
            }
            yield Place(index, entry["length"], inside(info["data_path"].format(**numbers)), films)


def _places_v3(root: Path, info: dict[str, Any], videos: list[str]) -> Iterator[Place]:
    def file_of(entry: dict[str, Any], prefix: str, pattern: str, **more: str) -> str:
        numbers = {name: entry[f"{prefix}/{name}"] for name in ("chunk_index", "file_index")}
        return inside(info[pattern].format(**numbers, **more))

    for entry in _episode_rows(root):
        films = {
            key: (
                file_of(entry, f"videos/{key}", "video_path", video_key=key),
                entry[f"videos/{key}/from_timestamp"],
            )
            for key in videos
        }
        yield Place(entry["episode_index"], entry["length"], file_of(entry, "data", "data_path"), films)


def _episode_rows(root: Path) -> Iterator[dict[str, Any]]:
    if not (paths := sorted(root.glob("meta/episodes/chunk-*/file-*.parquet"))):
        raise FormatError("it holds no episodes: meta/episodes has no Parquet file")
    for path in paths:
        with parquet.open_file(path) as file:
            columns = [name for name in file.schema_arrow.names if not name.startswith("stats/")]
            for batch in file.iter_batches(_BLOCK_ROWS, columns=columns):
                yield from batch.to_pylist()
