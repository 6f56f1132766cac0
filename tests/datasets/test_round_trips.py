import json
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import setfleet
from setfleet.core.records import Mode
from setfleet.datasets import lerobot_metadata, lerobot_writer
from setfleet.datasets.episodes import takeover_steps, taught_steps
from setfleet.datasets.statistics import Statistics
from setfleet.system.data.files import open_recording, write_log
from tests.datasets.recordings import assert_same_steps, random_recording

FORMATS = ["robomimic", "sdp", "lerobot"]
RECORDINGS = st.builds(
    random_recording,
    seed=st.integers(0, 1000),
    lengths=st.lists(st.integers(1, 12), min_size=1, max_size=4),
    width=st.sampled_from([1, 2, 7]),
    vectors=st.dictionaries(
        st.sampled_from(["state", "hand/position", "cam_pose", "action"]), st.integers(1, 4), min_size=1
    ),
    images=st.dictionaries(st.sampled_from(["wrist", "top_image"]), st.sampled_from([(8, 8), (5, 11)])),
    rate_hz=st.sampled_from([10.0, 12.5, 29.97]),
)


def exported(recording, folder, format, **options):
    write_log(recording, folder / "source.log")
    setfleet.export_data(folder / "source.log", folder / "export", format=format, **options)
    return folder / "export"


@pytest.mark.parametrize("format", FORMATS)
@settings(max_examples=10)
@given(recording=RECORDINGS)
def test_export_then_import_gives_the_same_steps_spec_and_figures(format, recording):
    with tempfile.TemporaryDirectory() as scratch:
        export, again = exported(recording, Path(scratch), format), Path(scratch, "again")
        figures = setfleet.import_data(export, again)
        assert_same_steps(open_recording(again), recording)
        assert open_recording(again).spec.to_dict() == recording.spec.to_dict()
        assert figures == setfleet.data_info(again)
        assert setfleet.data_info(export) == figures | {"path": str(export), "format": format}


@pytest.mark.parametrize("format", FORMATS)
def test_other_tools_see_the_takeovers_without_our_additions(tmp_path, format):
    recording = random_recording(lengths=[60])
    export = exported(recording, tmp_path, format)
    if format == "lerobot":
        (export / "meta/setfleet.json").unlink()
        info = json.loads((export / "meta/info.json").read_text())
        del info["features"]["complementary_info.mode"], info["features"]["complementary_info.teacher_action"]
        (export / "meta/info.json").write_text(json.dumps(info))
    else:
        with h5py.File(export, "r+") as file:
            del file.attrs["setfleet"]
    (before,), (after,) = recording.read(), open_recording(export).read()
    paired = takeover_steps(before) & ~np.isnan(before.proposed[:, 0])
    assert paired.any()
    if format == "sdp":
        np.testing.assert_equal(after.taught, before.taught)
        np.testing.assert_equal(
            after.modes == Mode.PLAY, (before.modes == Mode.PLAY) & before.sent.any(axis=1)
        )
    else:
        np.testing.assert_equal(takeover_steps(after), takeover_steps(before))
    if format != "robomimic":
        np.testing.assert_equal(after.proposed[paired], before.proposed[paired])


def test_a_robomimic_export_has_the_counts_and_labels_that_its_trainers_trust(tmp_path):
    recording = random_recording(lengths=[40, 3])
    episode = next(recording.read())
    episode.modes[:] = (
        [Mode.AUTONOMOUS] * 20 + [Mode.TAKEOVER] * 5 + [Mode.AUTONOMOUS] * 5 + [Mode.TAKEOVER] * 10
    )
    episode.demonstrated[:], episode.taught[taught_steps(episode)] = False, 1
    with h5py.File(exported(recording, tmp_path, "robomimic")) as file:
        assert file["data"].attrs["total"] == 43
        assert {name: demo.attrs["num_samples"] for name, demo in file["data"].items()} == {
            "demo_0": 40,
            "demo_1": 3,
        }
        assert (
            file["data/demo_0/intv_labels"][:].tolist()
            == [0] * 5 + [-10] * 15 + [1] * 5 + [-10] * 5 + [1] * 10
        )


def test_an_sdp_export_can_be_normalised_and_names_cameras_as_their_loader_needs(tmp_path):
    recording = random_recording(images={"wrist": (4, 6)})
    episode = next(recording.read())
    with h5py.File(exported(recording, tmp_path, "sdp", normalise=True)) as file:
        assert list(file) == ["episode_0000", "episode_0001"]
        assert file["episode_0000/observation/wrist_image"].shape == (5, 3, 4, 6)
        np.testing.assert_allclose(file["episode_0000/observation/state"], (episode.vectors["state"] - 2) / 8)
        taught = taught_steps(episode)
        np.testing.assert_allclose(
            file["episode_0000/teacher_actions"][taught], (episode.taught[taught] - 2) / 8
        )
    assert open_recording(tmp_path / "export").spec.action.high == (1, 1)


def test_a_long_lerobot_export_goes_on_in_further_files_and_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(lerobot_writer, "_FILE_SECONDS", 1)
    monkeypatch.setattr(lerobot_metadata, "_FILES_PER_CHUNK", 2)
    recording = random_recording(lengths=[9] * 5, images={"top": (8, 8)})
    export = exported(recording, tmp_path, "lerobot")
    listed = pq.read_table(export / "meta/episodes/chunk-000/file-000.parquet").to_pydict()
    assert (listed["data/chunk_index"], listed["data/file_index"]) == ([0, 0, 0, 0, 1], [0, 0, 1, 1, 0])
    assert_same_steps(open_recording(export), recording)


def test_statistics_gathered_in_pieces_match_those_of_the_whole():
    rows = np.random.default_rng(0).normal(1e4, 1, (100_000, 2)) + np.linspace(0, 5, 100_000)[:, None]
    gathered = Statistics(2, np.random.default_rng(1))
    for piece in np.array_split(rows, 37):
        gathered.add(piece)
    summary = gathered.summary()
    for name in ("min", "max", "mean", "std"):
        np.testing.assert_allclose(summary[name], getattr(rows, name)(axis=0))
    np.testing.assert_allclose(
        [summary["q10"], summary["q90"]], np.percentile(rows, [10, 90], axis=0), atol=0.06, rtol=0
    )


def test_keys_narrow_the_spec_of_an_export_and_an_edited_export_loses_it(tmp_path):
    export = exported(random_recording(vectors={"hand": 2, "goal": 3}), tmp_path, "robomimic")
    spec = open_recording(export, keys=["goal"], rate_hz=5).spec
    assert (list(spec.observations), spec.anchors, spec.rate_hz, spec.frame) == (["goal"], {}, 5, "world")
    with h5py.File(export, "r+") as file:
        for demo in file["data"].values():
            demo["obs/added"] = demo["obs/goal"][:]
    assert open_recording(export).spec is None
    assert "spec" in setfleet.data_info(export)["problems"][0]


@pytest.mark.parametrize("format", FORMATS)
def test_an_export_replaces_nothing(tmp_path, format):
    exported(random_recording(), tmp_path, format)
    with pytest.raises(setfleet.InputError, match="already exists"):
        exported(random_recording(), tmp_path, format)


def test_lerobot_needs_a_rate(tmp_path):
    with pytest.raises(setfleet.InputError, match="--rate"):
        exported(random_recording(rate_hz=None), tmp_path, "lerobot")
    assert [path.name for path in tmp_path.iterdir()] == ["source.log"]


def test_pairs_that_a_script_adds_to_an_sdp_export_are_read(tmp_path):
    setfleet.export_data("tests/formats/v1", path := tmp_path / "pairs.hdf5", format="sdp")
    with h5py.File(path, "r+") as file:
        for episode in file.values():
            episode["no_teacher_actions"][:2] = True
            episode["modes"][2:4] = 1
    figures = setfleet.data_info(path)
    assert figures["corrected_steps"] == figures["steps"] - 2 * figures["episodes"]
