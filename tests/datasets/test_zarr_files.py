import json
import os
import pickle
import shutil
import zipfile
from pathlib import Path
from unittest import mock

import numcodecs
import numpy as np
import pytest
import zarr

import setfleet
from setfleet.system.data.files import open_recording
from tests.datasets.recordings import episodes_in, pictures_in, refusal

ACTIONS = np.arange(20, dtype=np.float32).reshape(10, 2)
PICTURES = np.random.default_rng(0).integers(0, 256, (10, 4, 5, 3), np.uint8)


def write(path, ends=(3, 10), separator=".", **arrays):
    """Chunks of four steps, which cross the border between the episodes."""
    root = zarr.group(zarr.DirectoryStore(path, dimension_separator=separator), overwrite=True)
    root.array("meta/episode_ends", np.array(ends, np.int64), compressor=None)
    for name, values in ({"action": ACTIONS, "keypoint": np.ones((10, 3, 2))} | arrays).items():
        root.array(f"data/{name}", values, chunks=(4, *values.shape[1:]), compressor=numcodecs.Blosc("zstd"))
    return path


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "buffer")


@pytest.mark.parametrize("pixels", [np.uint8, np.float32])
@pytest.mark.parametrize("packing", ["folder", "nested chunks", "zip", "zip of the folder", "parent folder"])
def test_every_packing_gives_the_same_steps(tmp_path, packing, pixels):
    path = write(
        tmp_path / "buffer", separator="/" if packing == "nested chunks" else ".", img=PICTURES.astype(pixels)
    )
    if "zip" in packing:
        folders = (path, ".") if packing == "zip" else (tmp_path, "buffer")
        path = shutil.make_archive(tmp_path / "packed", "zip", *folders)
    path = tmp_path if packing == "parent folder" else path
    np.testing.assert_equal([episode.taught for episode in episodes_in(path)], [ACTIONS[:3], ACTIONS[3:]])
    np.testing.assert_equal(pictures_in(path, "img"), PICTURES)
    assert open_recording(path).vectors == {"keypoint": 6}


def test_a_zip_is_not_opened_again_for_each_episode(tmp_path):
    folder = write(tmp_path / "buffer", ends=range(1, 11), img=PICTURES)
    path = shutil.make_archive(tmp_path / "packed", "zip", folder)
    with mock.patch("zipfile.ZipFile", wraps=zipfile.ZipFile) as opening:
        np.testing.assert_equal(pictures_in(path, "img"), PICTURES)
    assert opening.call_count == 1


def test_bounds_are_fitted_with_a_margin_and_leave_room_around_a_constant(tmp_path):
    setfleet.import_data(
        write(tmp_path / "buffer", state=np.c_[np.linspace(0, 10, 10), np.full(10, 3)]), tmp_path / "out"
    )
    spec = setfleet.read_log(tmp_path / "out").spec
    assert (spec.observations["state"].low, spec.observations["state"].high) == ((-1, 0), (11, 6))
    assert (spec.name, spec.control, spec.action.low, spec.action.high) == (
        "recorded",
        "unspecified",
        (0, 1),
        (18, 19),
    )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: (path / "data/action/1.0").unlink(), "chunk data/action/1.0 is missing"),
        (lambda path: (path / "data/keypoint/2.0.0").unlink(), "chunk data/keypoint/2.0.0 is missing"),
        (lambda path: (path / "meta/episode_ends/0").unlink(), "chunk meta/episode_ends/0 is missing"),
        (lambda path: (path / "data/keypoint/.zarray").unlink(), "data/keypoint has lost its .zarray"),
        (lambda path: (path / "data/action/1.0").write_bytes(b""), "data/action/1.0 is cut short"),
        (lambda path: os.truncate(path / "data/action/1.0", 30), "data/action/1.0 is cut short"),
        (lambda path: shutil.rmtree(path / "meta"), "not a Diffusion Policy replay buffer"),
        (lambda path: write(path, ends=[3, 9]), "data/action has 10 steps, but meta/episode_ends ends at 9"),
        (lambda path: write(path, ends=[11, 10]), "does not rise"),
        (lambda path: write(path, ends=[], action=ACTIONS[:0], keypoint=ACTIONS[:0]), "holds no episodes"),
        (lambda path: write(path, img=PICTURES / 255), "the scale of img cannot be told"),
    ],
)
def test_damage_is_named_and_never_read_as_zeros(path, damage, message):
    damage(path)
    assert message in refusal(path)


def test_a_zip_that_is_cut_short_is_refused(path, tmp_path):
    packed = Path(shutil.make_archive(tmp_path / "packed", "zip", path))
    os.truncate(packed, 500)
    assert "zip file" in refusal(packed)


@pytest.mark.parametrize("role", ["compressor", "filters"])
def test_the_pickle_codec_is_never_run(path, tmp_path, role):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    header, codec = path / "meta/episode_ends/.zarray", {"id": "pickle"}
    header.write_text(
        json.dumps(json.loads(header.read_text()) | {role: [codec] if role == "filters" else codec})
    )
    (path / "meta/episode_ends/0").write_bytes(pickle.dumps(Trap()))
    assert "codec 'pickle'" in refusal(path)
    assert not (tmp_path / "sprung").exists()


def test_an_array_of_objects_is_left_out(path):
    zarr.open(path).array("data/notes", [{}] * 10, dtype=object, object_codec=numcodecs.Pickle())
    assert "notes is left out" in setfleet.data_info(path)["problems"][0]


def test_a_folder_of_several_datasets_is_refused(path, tmp_path):
    write(tmp_path / "second")
    with pytest.raises(setfleet.InputError, match="name one: buffer, second"):
        setfleet.data_info(tmp_path)
