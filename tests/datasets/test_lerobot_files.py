"""Datasets laid out as LeRobot and its neighbours write them, built here without our own writer."""

import io
import json
import os

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import setfleet
from setfleet.datasets.episodes import takeover_steps
from setfleet.system.data.files import open_recording
from tests.datasets.recordings import episodes_in, pictures_in, refusal

SPANS, FPS = [(0, 7), (7, 25), (25, 30)], 10
ACTIONS = np.arange(60, dtype=np.float32).reshape(30, 2)
PICTURES = np.broadcast_to(np.arange(30, dtype=np.uint8)[:, None, None, None] * 8, (30, 16, 32, 3))
VIDEO = {"dtype": "video", "shape": [16, 32, 3]}
VERSIONS = pytest.mark.parametrize("version", ["v2.1", "v3.0"])


def made(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_video(path, pictures):
    """Lossy, with reordered frames and one key frame, so that seeking has work to do."""
    with av.open(made(path), "w") as container:
        stream = container.add_stream("libx264", FPS, {"crf": "10"}, width=32, height=16)
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture.copy(), format="rgb24")))
        container.mux(stream.encode())


def write(root, version, columns=None, features=None, **info):
    """In v3.0 the first two episodes share their files."""
    lengths = [stop - start for start, stop in SPANS]
    columns = columns or {"action": ACTIONS.tolist(), "observation.state": (-ACTIONS).tolist()}
    described = {
        name: {"dtype": "float32", "shape": np.shape(cells[0]) or [1]} for name, cells in columns.items()
    }
    times = np.concatenate([np.arange(length, dtype=np.float32) / FPS for length in lengths])
    table = pa.table(columns | {"timestamp": times, "episode_index": np.repeat(range(3), lengths)})
    entries = [{"episode_index": index, "length": length} for index, length in enumerate(lengths)]
    if version == "v2.1":
        name = "chunk-{episode_chunk:03d}/episode_{episode_index:06d}"
        files = {name.format(episode_chunk=n // 2, episode_index=n): span for n, span in enumerate(SPANS)}
        made(root / "meta/episodes.jsonl").write_text("".join(f"{json.dumps(entry)}\n" for entry in entries))
    else:
        name = "chunk-{chunk_index:03d}/file-{file_index:03d}"
        files = {"chunk-000/file-000": (0, 25), "chunk-000/file-001": (25, 30)}
        for entry, file, start in zip(entries, (0, 0, 1), (0.0, 0.7, 0.0), strict=True):
            for prefix in ("data", "videos/camera"):
                entry |= {f"{prefix}/chunk_index": 0, f"{prefix}/file_index": file}
            entry["videos/camera/from_timestamp"] = start
        for file, listed in zip(files, (entries[:1], entries[1:]), strict=True):
            pq.write_table(pa.Table.from_pylist(listed), made(root / f"meta/episodes/{file}.parquet"))
    for file, (start, stop) in files.items():
        pq.write_table(table[start:stop], made(root / f"data/{file}.parquet"), row_group_size=20)
        if "camera" in (features or ()):
            write_video(root / f"videos/camera/{file}.mp4", PICTURES[start:stop])
    paths = {"data_path": f"data/{name}.parquet", "video_path": f"videos/{{video_key}}/{name}.mp4"}
    stated = {
        "codebase_version": version,
        "fps": FPS,
        "chunks_size": 2,
        "features": described | (features or {}),
    }
    (root / "meta/info.json").write_text(json.dumps(stated | paths | info))
    return root


@pytest.fixture
def root(tmp_path):
    return tmp_path / "dataset"


@VERSIONS
@pytest.mark.parametrize("shape", [[16, 32, 3], [3, 16, 32]])
def test_each_step_gets_its_own_picture_from_the_videos(root, version, shape):
    write(root, version, features={"camera": VIDEO | {"shape": shape}})
    np.testing.assert_equal([e.taught for e in episodes_in(root)], [ACTIONS[slice(*span)] for span in SPANS])
    np.testing.assert_allclose(pictures_in(root, "camera").astype(int), PICTURES, atol=3)
    assert open_recording(root).rate_hz == FPS


@VERSIONS
def test_pictures_in_the_rows_and_unusual_columns(root, version):
    def cell(step):
        Image.fromarray(PICTURES[step]).save(encoded := io.BytesIO(), "PNG")
        if step % 2:
            return {"bytes": encoded.getvalue(), "path": None}
        made(root / f"images/{step}.png").write_bytes(encoded.getvalue())
        return {"bytes": None, "path": f"images/{step}.png"}

    columns = {"actions": ACTIONS.tolist(), "state": np.ones((30, 2, 3)).tolist(), "gripper": [0.5] * 30}
    columns |= {"image": [cell(step) for step in range(30)], "prompt": ["lift"] * 30}
    columns |= {"next.success": [step == 24 for step in range(30)]}
    write(
        root,
        version,
        columns,
        {"image": VIDEO | {"dtype": "image"}, "prompt": {"dtype": "string", "shape": [1]}},
    )
    figures = setfleet.data_info(root)
    assert (figures["observations"], figures["successes"]) == ({"state": 6, "gripper": 1}, 1)
    assert figures["action_sum"] == ACTIONS.sum()
    np.testing.assert_equal(pictures_in(root, "image"), PICTURES)


@pytest.mark.parametrize("flag", ["intervention", "complementary_info.is_intervention"])
@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32])
def test_takeovers_and_the_policys_proposals(root, flag, dtype):
    flags = np.arange(30) >= 20  # the last episode is one whole takeover, and so no demonstration
    columns = {"action": ACTIONS.tolist(), "complementary_info.policy_action": (ACTIONS + 1).tolist()}
    episodes = episodes_in(write(root, "v3.0", columns | {flag: flags.astype(dtype)}))
    np.testing.assert_equal(np.concatenate([takeover_steps(episode) for episode in episodes]), flags)
    np.testing.assert_equal(np.concatenate([episode.proposed for episode in episodes]), ACTIONS + 1)


@VERSIONS
def test_a_missing_video_is_named_with_the_way_to_do_without(root, tmp_path, version):
    write(root, version, features={"camera": VIDEO})
    (lost := max(root.rglob("*.mp4"))).unlink()
    assert lost.name in setfleet.data_info(root)["problems"][0]
    assert refusal(root).endswith(
        f"{lost.name}; to do without, give its [[data]] table keys, or add --keys observation.state"
    )
    assert setfleet.import_data(root, tmp_path / "out", keys=["observation.state"])["steps"] == 30


def with_cell(cell):
    return lambda root: write(root, "v2.1", {"action": [*ACTIONS[:-1].tolist(), cell]})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda root: max(root.rglob("*.parquet")).unlink(), "episode_000002.parquet is missing"),
        (
            lambda root: os.truncate(max(root.rglob("*.parquet")), 100),
            "episode_000002.parquet is empty, cut short",
        ),
        (lambda root: os.truncate(max(root.rglob("*.mp4")), 100), "episode_000002.mp4"),
        (lambda root: write_video(max(root.rglob("*.mp4")), PICTURES[:3]), "no picture at 0.300 s"),
        (lambda root: (root / "meta/episodes.jsonl").write_text(""), "holds no episodes"),
        (lambda root: (root / "meta/info.json").write_text(""), "info.json is damaged"),
        (
            lambda root: (root / "meta/episodes.jsonl").write_text('{"episode_index": 0, "length": 8}'),
            "has 7 rows",
        ),
        (
            lambda root: write(root, "v2.1", features={"camera": VIDEO | {"shape": [8, 8, 3]}}),
            "not (8, 8, 3)",
        ),
        (
            lambda root: write(root, "v2.1", features={"observation.more": {"dtype": "int8", "shape": [1]}}),
            "no column observation.more",
        ),
        (lambda root: write(root, "v2.1", data_path="data/../../other.parquet"), "outside its folder"),
        (
            lambda root: write(root, "v3.0", features={"camera": VIDEO}, video_path="/a.mp4"),
            "outside its folder",
        ),
        (lambda root: write(root, "v2.1", codebase_version="v1.6"), "it is LeRobot v1.6"),
        (with_cell([1.0]), "the rows of action differ in length"),
        (with_cell([1.0, None]), "action has empty cells"),
        (with_cell([1.0, np.nan]), "episode 2: the action is NaN or infinite at step 4"),
    ],
)
def test_damage_is_named(root, damage, message):
    damage(write(root, "v2.1", features={"camera": VIDEO}))
    assert message in refusal(root)
