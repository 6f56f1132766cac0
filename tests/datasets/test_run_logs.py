"""A run's log as a recording, and the commands."""

import filecmp
import json
import tracemalloc
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

import setfleet
from setfleet.core.codec import empty_log
from setfleet.core.records import Mode, Outcome, Segment, step_dtype
from setfleet.replay.log import EpisodeLog
from setfleet.system.data.files import open_recording, write_log
from tests import processes
from tests.datasets.recordings import episodes_in, random_recording, refusal

SPEC = random_recording(width=1, images={"top": (4, 4)}).spec


def segment(robot, episode, first_step, outcome=Outcome.RUNNING, length=2):
    """Every value of a step says which step it is."""
    steps = np.zeros(length, step_dtype(SPEC))
    for step, row in enumerate(steps, first_step):
        row["sent"] = row["taught"] = row["observation"]["top"] = 100 * robot + 10 * episode + step
    steps["mode"] = Mode.TAKEOVER
    return Segment(robot, episode, first_step, steps, outcome, f"operator {robot}")


def append(run, *segments):
    with closing(EpisodeLog(run / "episodes.log", SPEC)) as log:
        log.append(list(segments))


@pytest.fixture
def run(tmp_path):
    (run := tmp_path / "run").mkdir()
    (run / "config.toml").touch()
    (run / "episodes.log").write_bytes(empty_log(SPEC))
    append(run, segment(0, 0, 0), segment(1, 0, 0), segment(0, 0, 2), segment(1, 1, 0))
    append(run, segment(0, 0, 4, Outcome.SUCCESS, length=0), segment(1, 1, 2))
    return run


def test_interleaved_robots_give_whole_episodes(run):
    episodes = episodes_in(run)
    expected = [[100, 101], [0, 1, 2, 3], [110, 111, 112, 113]]
    assert [episode.sent[:, 0].tolist() for episode in episodes] == expected
    assert [[picture[0, 0, 0] for picture in episode.images["top"]()] for episode in episodes] == expected
    assert [episode.outcome for episode in episodes] == [Outcome.ABORTED, Outcome.SUCCESS, Outcome.ABORTED]


def test_a_log_that_grows_reads_as_it_was_when_opened(run):
    recording = open_recording(run)
    append(run, segment(1, 1, 4, Outcome.SUCCESS), segment(0, 1, 0))
    assert [len(episode) for episode in recording.read()] == [2, 4, 4]


def test_retracted_steps_teach_nothing_in_an_export(run, tmp_path):
    setfleet.retract(run, operator="operator 1")
    assert setfleet.export_data(run, tmp_path / "export", format="sdp")["corrected_steps"] == 4
    for source in (run, run / "episodes.log", tmp_path / "export"):
        hidden = episodes_in(source)[0]
        assert (hidden.modes.tolist(), np.isnan(hidden.taught).all()) == ([Mode.HOLD] * 2, True)


def test_what_is_left_of_a_damaged_log_is_read_and_the_damage_is_named(run):
    content = bytearray((run / "episodes.log").read_bytes())
    content[len(empty_log(SPEC)) + 50] ^= 1
    (run / "episodes.log").write_bytes(content)
    assert [episode.sent[0, 0] for episode in episodes_in(run)] == [100, 110]
    assert "damaged" in setfleet.data_info(run)["problems"][0]


def test_a_run_without_steps_has_figures_but_nothing_to_convert(run):
    (run / "episodes.log").write_bytes(empty_log(SPEC))
    assert setfleet.data_info(run)["steps"] == 0
    assert "holds no steps" in refusal(run)


def test_an_import_replaces_nothing(run):
    with pytest.raises(setfleet.InputError, match="already holds"):
        setfleet.import_data(run, run)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rate_hz": 0}, "above 0"),
        ({"control": "delta"}, "unknown control"),
        ({"obs": "image"}, "need --task"),
    ],
)
def test_options_are_checked(run, options, message):
    assert message in refusal(run, **options)


def test_memory_does_not_grow_with_the_length_or_number_of_episodes(tmp_path):
    def peak(steps, episodes):
        recording = random_recording(lengths=[steps], images={"top": (128, 128)})
        recording = replace(recording, read=(list(recording.read()) * episodes).__iter__)
        write_log(recording, source := tmp_path / f"{steps}.log")
        tracemalloc.start()
        setfleet.import_data(source, tmp_path / f"{steps}")
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert filecmp.cmp(source, tmp_path / f"{steps}/episodes.log", shallow=False)
        return most

    assert peak(600, 2) < 1.3 * peak(180, 1)


def test_progress_counts_the_episodes(run, tmp_path):
    reports = []
    setfleet.import_data(run, tmp_path / "out", on_progress=lambda *report: reports.append(report))
    assert reports == [("writing", done, 3) for done in range(4)]


def test_the_commands_go_from_a_run_to_a_file_and_back(run, tmp_path):
    def data(line):
        return processes.setfleet("data", *line.split(), cwd=tmp_path)

    assert "10 corrected" in data("export run --format robomimic --out run.hdf5 --keys state").stdout
    imported = json.loads(data("import run.hdf5 --out again --rate 5 --json").stdout)
    figures = json.loads(data("info again --json").stdout)
    assert figures == imported
    expected = {"episodes": 3, "steps": 10, "corrected_steps": 10, "action_dim": 1, "action_sum": 653}
    assert figures.items() >= (expected | {"format": "setfleet", "images": {}, "rate_hz": 5}).items()
    refused = data("export run --format zarr --out run.zarr")
    assert (refused.returncode, refused.stdout, len(refused.stderr.splitlines())) == (2, "", 1)
