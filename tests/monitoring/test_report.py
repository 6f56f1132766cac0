import csv
import shutil
import struct
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml
from playwright.sync_api import sync_playwright
from tensorboardX.proto.event_pb2 import Event

import setfleet
from setfleet.core.records import Mode
from setfleet.deploy.decisions import Decisions
from setfleet.deploy.monitoring.charts import line_chart, timeline
from setfleet.replay.log import EpisodeLog
from setfleet.system.configuration.config import resolve
from setfleet.system.reports.digest import digest
from setfleet.system.storage.progress import COLUMNS, Progress
from setfleet.system.storage.run_folder import RunFolder
from tests.fakes import QUICK, REACH
from tests.system.test_real_robots import MARKUP, QUIET_BROWSER


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "run"
    setfleet.train("pusht", out=path, lockstep=True, max_updates=250, max_steps=60, tensorboard=True, **QUICK)
    return path


def test_a_run_ends_with_its_report_and_tables(run):
    page, rows = (
        (run / "report.html").read_text(),
        list(csv.DictReader((run / "progress.csv").read_text().splitlines())),
    )
    assert (page.count("<svg"), "Not measured" in page, 'class="sample"' in page) == (13, False, True)
    assert (int(rows[-1]["updates"]), float(rows[-1]["set_radius"]) > 0) == (250, True)
    data, updates = next((run / "tensorboard").iterdir()).read_bytes(), []
    while data:
        (size,) = struct.unpack_from("<Q", data)
        updates += [
            value.simple_value
            for value in Event.FromString(data[12 : 12 + size]).summary.value
            if value.tag == "updates"
        ]
        data = data[16 + size :]
    assert updates == [float(row["updates"]) for row in rows]


def test_in_a_browser_it_loads_nothing_plays_its_film_and_shows_names_as_text(run, require_programs):
    require_programs("chromium")
    Decisions(run / "decisions.jsonl").record("stop", MARKUP, fleet=False, robots=[])
    path, requested = Path(setfleet.report(run, run.parent / "copy.html")), []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=QUIET_BROWSER
        ).new_page()
        page.on("request", lambda request: requested.append(request.url))
        page.goto(path.as_uri())
        assert page.locator("video").evaluate("video => video.play().then(() => video.duration)") > 1
        assert (page.locator("img").count(), page.get_by_text(MARKUP).count()) == (0, 1)
    assert [url for url in requested if not url.startswith("data:")] == [path.as_uri()]


def test_it_names_teachers_who_contradict_each_other_until_one_is_retracted(tmp_path):
    run, settings = tmp_path / "run", {"teacher": {"threshold": 0}, "sets": {"radius_ratio": "auto"}}
    setfleet.train(REACH, out=run, lockstep=True, max_episodes=40, method="dpo", **settings, **QUICK)

    def text():
        return Path(setfleet.report(run, film=False)).read_text()

    assert " 0 of them have a set" in text()  # the expert is a function of the state
    assert "scripted shakes by" in text()
    log = setfleet.read_log(run)
    opposed = [replace(s, robot=9, teacher="night", steps=s.steps.copy()) for s in log if s.robot == 0]
    for segment in opposed:
        segment.steps["taught"] *= -1
    with closing(EpisodeLog(run / "episodes.log", log.spec)) as writer:
        writer.append(opposed)
    assert "night on robot 9" in text()
    setfleet.retract(run, operator="night")
    assert " 0 of them have a set" in text()


def test_the_timeline_and_the_examples_are_the_logs(run):
    log = setfleet.read_log(run)
    found = digest(log, resolve({"task": "pusht", **QUICK}), [])
    takeovers, examples = found.takeovers, found.examples
    for example in examples:
        segments = [s for s in setfleet.read_log(run) if s.robot == example.robot]
        np.testing.assert_array_equal(
            takeovers[example.robot], np.concatenate([s.steps["mode"] for s in segments]) == Mode.TAKEOVER
        )
        steps = np.concatenate([s.steps for s in segments if s.episode == example.episode])[example.step :]
        np.testing.assert_array_equal(
            example.balls.centres, log.spec.action.normalise(steps["taught"][: len(example.balls.centres)])
        )
        assert example.observations[-1] == steps["observation"][0]
    assert len(examples) == 6
    [bar] = timeline({"a": np.arange(10) >= 8}).findall("rect[@class='taught']")
    assert (bar.get("x"), bar.get("width")) == ("730", "150")


def test_drawings_do_not_grow_with_the_run():
    random = np.random.default_rng(0)
    assert len(timeline({"a": random.random(10**6) < 0.5})) < 320
    assert (
        len(line_chart(np.arange(1e5), random.random(10**5), "x").find("polyline").get("points").split())
        == 400
    )


def test_a_run_of_the_first_format_gets_a_report(tmp_path):
    sample = shutil.copytree(Path(__file__).parent.parent / "formats" / "v1", tmp_path / "run")
    setfleet.train(out=sample, resume=True, max_updates=1)
    (sample / "progress.csv").unlink()
    assert "Recent corrections" in Path(setfleet.report(sample, film=False)).read_text()


def test_the_compose_file_publishes_two_ports_on_loopback_and_has_no_default_secret():
    services = yaml.safe_load(Path("deploy/compose.yaml").read_text())["services"].values()
    assert [port for service in services for port in service.get("ports", [])] == [
        "127.0.0.1:8765:8765",
        "127.0.0.1:3000:3000",
    ]
    secrets = [
        v
        for service in services
        for k, v in service.get("environment", {}).items()
        if k.endswith(("TOKEN", "PASSWORD"))
    ]
    assert [":?" in secret for secret in secrets] == [True] * 3


def test_progress_outlasts_a_full_disk_and_drops_what_a_crash_undid(tmp_path):
    folder = RunFolder(tmp_path)
    folder.progress.write_text("seconds,loss\n1,0\n5,0\n9,0\n10")
    progress = Progress(folder, tensorboard=True, seconds=5)
    assert folder.progress.read_text() == "seconds,loss\n1,0\n5,0\n"
    folder.tensorboard.mkdir()
    progress._events._path.symlink_to("/dev/full")
    for seconds in range(0, 3000, 30):
        progress.note(dict.fromkeys(COLUMNS, seconds))
    progress.close()
    assert len(folder.progress.read_text().splitlines()) == 103
