"""Other people's recordings give the figures that their own tools give."""

import av
import numpy as np
import pytest

import setfleet
from setfleet.core.records import Outcome
from setfleet.datasets.episodes import takeover_steps
from setfleet.datasets.observations import Choice
from setfleet.datasets.recognising import read_dataset
from tests.datasets.recordings import episodes_in

COUNTS = ("format", "episodes", "steps", "corrected_steps", "action_dim")


@pytest.mark.parametrize(
    ("name", "expected", "options"),
    [
        ("pusht_cchi", ("zarr", 206, 25_650, 0, 2, 13_395_167), {}),
        ("pusht_goal356", ("zarr", 151, 24_644, 0, 2, 15_542_270), {}),
        ("robosuite_raw", ("robosuite", 3, 1384, 0, 7, -955.1), {}),
        ("robomimic_reach", ("robomimic", 5, 940, 0, 7, -947.932143), {"control": "velocity"}),
        ("lerobot_v21_g1", ("lerobot", 100, 35_965, 0, 26, 326_285.1069), {"keys": ["observation.state"]}),
        ("sdp_native", ("sdp", 3, 1100, 743, 10, 1392.0954), {}),
    ],
)
def test_a_file_and_its_import_have_the_known_figures(outside_data, tmp_path, name, expected, options):
    setfleet.import_data(outside_data / name, tmp_path, **options)
    for source, format in ((outside_data / name, expected[0]), (tmp_path, "setfleet")):
        figures = setfleet.data_info(source)
        assert [figures[key] for key in COUNTS] == [format, *expected[1:-1]]
        assert figures["action_sum"] == pytest.approx(expected[-1], abs=1e-4)


def test_imported_sdp_steps_make_the_windows_of_the_authors_loader(outside_data, tmp_path):
    setfleet.import_data(outside_data / "sdp_native", tmp_path)
    episodes, pairs = episodes_in(tmp_path), []
    for episode in episodes:
        starts = len(episode) if episode.outcome is Outcome.SUCCESS else len(episode) - 15
        windows = (np.arange(starts)[:, None] + np.arange(16)).clip(max=len(episode) - 1)
        corrected = windows[takeover_steps(episode)[windows].all(axis=1)]
        pairs += [(episode.taught[window], episode.proposed[window]) for window in corrected]
    assert len(pairs) == 383
    assert np.sum(pairs, axis=(0, 2, 3), dtype=float) == pytest.approx([7713.691, 6686.135], abs=1e-3)
    assert sum(np.nansum(e.taught, dtype=float) for e in episodes) == pytest.approx(936.5594, abs=1e-4)
    assert sum(e.proposed.sum(dtype=float) for e in episodes) == pytest.approx(1284.4538, abs=1e-4)


def test_the_one_av1_video_gives_a_picture_for_each_step(outside_data):
    episode = list(read_dataset(outside_data / "lerobot_v21_g1", "lerobot", Choice()).read())[29]
    pictures = episode.images["observation.images.cam_high"]()
    with av.open(next((outside_data / "lerobot_v21_g1").rglob("*.mp4"))) as film:
        pairs = zip(pictures, film.decode(video=0), strict=True)
        assert sum(np.array_equal(ours, frame.to_ndarray(format="rgb24")) for ours, frame in pairs) == 221
