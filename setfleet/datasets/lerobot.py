"""LeRobot datasets, v2 and v3: a Parquet row for each step, and pictures in MP4 files or in the rows."""

import io
import itertools
import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from setfleet.core.arrays import Array
from setfleet.core.errors import FormatError
from setfleet.core.files import read_json
from setfleet.core.records import Outcome
from setfleet.datasets import lerobot_layout as layout
from setfleet.datasets import parquet, video
from setfleet.datasets.episodes import flagged_episode
from setfleet.datasets.lerobot_layout import Place
from setfleet.datasets.observations import Choice, sort_observations
from setfleet.datasets.recording import Frames, RecordedEpisode, Recording
from setfleet.datasets.stamp import Stamp

_ACTIONS = (layout.ACTION, "actions")
_TAKEOVERS = (layout.TAKEOVER, "is_intervention", "complementary_info.is_intervention")
_SUCCESS = "next.success"
_NEVER_OBSERVED = (*layout.INDEX_COLUMNS, *_ACTIONS, *_TAKEOVERS)
_NEVER_OBSERVED_PREFIXES = ("next.", "action.", "complementary_info.")
_LABELS = ("reward", "done", "success")
_NUMERIC_TYPES = ("float", "int", "uint", "bool")


def read(root: Path, choice: Choice) -> Recording:
    info = read_json(root / layout.INFO, default={})
    features = info["features"]
    rate_hz = float(info["fps"])
    if not 0 < rate_hz < math.inf:
        raise FormatError(f"its fps is {info['fps']}")
    action = choice.action_name(features, *_ACTIONS)
    is_ours = action == layout.ACTION and (root / layout.STAMP).exists()
    stamp = Stamp.parse((root / layout.STAMP).read_bytes() if is_ours else None)
    observed = [name for name in features if name != action and _is_observation(name)]
    labels = [] if choice.keys else _labels_among(observed, features)
    names = stamp.by_key(name for name in observed if name not in labels)
    found = sort_observations({key: _step_shape(features[name]) for key, name in names.items()}, choice)
    found.problems += [f"{name} is left out: it looks like a label; --keys can name it" for name in labels]
    filmed = {key: names[key] for key in found.images if features[names[key]]["dtype"] == "video"}
    places = [place for place in layout.read_places(root, info, list(filmed.values())) if place.length]
    _require_rows(root, places)
    if info.get("total_episodes", len(places)) != len(places):
        found.problems.append(
            f"it states {info['total_episodes']} episodes, but lists {len(places)} with steps"
        )

    flags = [*_TAKEOVERS, _SUCCESS, layout.TAUGHT, layout.MODE, layout.ABORTED, layout.PROPOSED]
    columns = [action, *(names[key] for key in found.vectors), "timestamp", "episode_index"]
    columns += [name for name in flags if name in features and name != action]

    def camera(key: str, place: Place, first_row: int, times: Array) -> Frames:
        if key not in filmed:
            return partial(_stored_pictures, root, place, names[key], first_row)
        film, start = place.videos[names[key]]
        return partial(video.read_frames, root / film, start + times.astype(np.float64), rate_hz)

    def episodes() -> Iterator[RecordedEpisode]:
        for place, first_row, rows in _episode_rows(root, places, columns):
            vectors = {key: rows[names[key]] for key in found.vectors}
            images = {key: camera(key, place, first_row, rows["timestamp"][:, 0]) for key in found.images}
            who = _who_drove(rows, with_actions=action in _ACTIONS)
            yield flagged_episode(vectors, images, rows[action], _outcome(rows), **who)

    recording = Recording(
        path=root,
        format="lerobot",
        episode_count=len(places),
        read=episodes,
        vectors=found.vectors,
        images=found.images,
        action_size=math.prod(features[action]["shape"]),
        rate_hz=rate_hz,
        missing={key: why for key, name in filmed.items() if (why := _missing_videos(root, places, name))},
        problems=tuple(found.problems),
    )
    return stamp.applied_to(recording)


def _is_observation(name: str) -> bool:
    return name not in _NEVER_OBSERVED and not name.startswith(_NEVER_OBSERVED_PREFIXES)


def _labels_among(names: list[str], features: dict[str, Any]) -> list[str]:
    """Single numbers such as a reward, which a policy in use would not have."""
    others = [name for name in names if not name.startswith("observation.")]
    is_customary = len(others) < len(names)
    return [n for n in others if math.prod(features[n]["shape"]) == 1 and (is_customary or n in _LABELS)]


def _step_shape(feature: dict[str, Any]) -> tuple[int, ...] | None:
    shape = tuple(feature["shape"])
    if feature["dtype"] in ("image", "video"):
        return shape if len(shape) == 3 else None
    return shape if feature["dtype"].startswith(_NUMERIC_TYPES) and len(shape) < 3 else None


def _by_file(places: list[Place]) -> Iterator[tuple[str, list[Place]]]:
    return ((data, list(held)) for data, held in itertools.groupby(places, lambda place: place.data))


def _require_rows(root: Path, places: list[Place]) -> None:
    for data, held in _by_file(places):
        with parquet.open_file(root / data) as file:
            rows = file.metadata.num_rows
        listed = sum(place.length for place in held)
        if rows != listed:
            raise FormatError(f"{data} has {rows} rows, but its episodes are listed with {listed}")


def _missing_videos(root: Path, places: list[Place], name: str) -> str | None:
    films = dict.fromkeys(place.videos[name][0] for place in places)
    absent = [film for film in films if not (root / film).is_file()]
    if not absent:
        return None
    return f"{len(absent)} of {len(films)} videos of {name} are missing, such as {absent[0]}"


def _episode_rows(
    root: Path, places: list[Place], columns: list[str]
) -> Iterator[tuple[Place, int, dict[str, Array]]]:
    """Each with the row of its file at which it starts."""
    for data, held in _by_file(places):
        first_row = 0
        pieces = parquet.read_pieces(root / data, columns, [place.length for place in held])
        for place, rows in zip(held, pieces, strict=True):
            if len(held) > 1 and (rows["episode_index"] != place.index).any():
                raise FormatError(f"the rows of {data} do not follow the lengths listed for its episodes")
            yield place, first_row, rows
            first_row += place.length


def _who_drove(rows: dict[str, Array], with_actions: bool) -> dict[str, Array]:
    """a+ and a- are in the terms of the usual action, so they do not go with another."""
    who = {"modes": rows[layout.MODE][:, 0]} if layout.MODE in rows else {}
    if flag := next((name for name in _TAKEOVERS if name in rows), None):
        if np.isnan(rows[flag]).any():
            raise FormatError(f"{flag} holds NaN")
        who["takeovers"] = rows[flag][:, 0] != 0
    actions = {"taught": layout.TAUGHT, "proposed": layout.PROPOSED} if with_actions else {}
    return who | {role: rows[name] for role, name in actions.items() if name in rows}


def _outcome(rows: dict[str, Array]) -> Outcome:
    if np.any(rows.get(layout.ABORTED, False)):
        return Outcome.ABORTED
    return Outcome.SUCCESS if np.any(rows.get(_SUCCESS, False)) else Outcome.FAILURE


def _stored_pictures(root: Path, place: Place, name: str, first_row: int) -> Iterator[Array]:
    for cell in parquet.read_cells(root / place.data, name, first_row, first_row + place.length):
        source = io.BytesIO(cell["bytes"]) if cell["bytes"] else root / layout.inside(cell["path"])
        with Image.open(source, formats=("PNG", "JPEG", "WEBP")) as picture:
            yield np.asarray(picture.convert("RGB"))
