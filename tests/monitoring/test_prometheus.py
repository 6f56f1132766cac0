"""Against Prometheus itself."""

import json
import socket
import subprocess
import urllib.error
import urllib.request
from contextlib import closing
from urllib.parse import urlencode

import psutil
import pytest
import yaml

import setfleet
from setfleet.core.errors import InputError
from setfleet.core.records import Mode
from setfleet.deploy.monitoring.metrics import Endpoint
from tests.processes import QUICK_FLAGS, background, eventually, summary_when

TOKEN = "a secret of some length"
AWKWARD = 'arm "1" \\ é'
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def query(port, expression):
    expression = expression.replace('="$run"', '=~".+"').replace("$__rate_interval", "20s")
    try:
        answer = json.load(
            OPENER.open(f"http://127.0.0.1:{port}/api/v1/query?{urlencode({'query': expression})}")
        )
    except urllib.error.HTTPError as error:
        if error.code != 503:  # still starting
            raise
        return []
    except OSError:
        return []
    return [(series["metric"], float(series["value"][1])) for series in answer["data"]["result"]]


def test_every_panel_has_data_counters_equal_the_log_and_a_killed_robot_is_down(
    tmp_path, require_programs, monkeypatch
):
    require_programs("prometheus", "promtool")
    run, out, metrics, port = tmp_path / "run", tmp_path / "monitoring", free_port(), free_port()
    monkeypatch.setenv("SETFLEET_TOKEN", TOKEN)
    setfleet.export_dashboards(out, [f"127.0.0.1:{metrics}"])
    assert TOKEN not in (out / "prometheus.yml").read_text()
    subprocess.run(["promtool", "check", "config", out / "prometheus.yml"], check=True)
    (out / "prometheus.yml").write_text((out / "prometheus.yml").read_text().replace(": 5s", ": 500ms"))
    prometheus = ["prometheus", f"--config.file={out}/prometheus.yml", f"--storage.tsdb.path={tmp_path}/data"]
    flags = [
        "--port",
        0,
        "--metrics-port",
        metrics,
        "--robots",
        1,
        "--realtime",
        "--replay",
        "memory",
        *QUICK_FLAGS,
    ]
    setfleet.generate_data(
        "pusht", out=tmp_path / "demos", episodes=3
    )  # risk needs successes to calibrate on
    flags += ["--data", tmp_path / "demos"]
    flags += ["--set", "evaluation.every=30", "--set", "evaluation.episodes=1", "--set", "max_steps=40"]
    with (
        subprocess.Popen(
            [*prometheus, f"--web.listen-address=127.0.0.1:{port}"], stderr=subprocess.DEVNULL
        ) as server,
        background("train", "pusht", "--out", run, *flags),
    ):
        try:
            url = summary_when(run, lambda summary: summary["gateway"])["gateway"]["url"]
            arm = [
                "--gateway",
                url,
                "--name",
                AWKWARD,
                "--spool",
                tmp_path / "spool",
                "--teacher",
                "scripted",
            ]
            with background("robot", "pusht", *arm):
                summary_when(
                    run, lambda summary: summary["success"] is not None and len(summary["logged"]) == 2
                )
                setfleet.promote(run)
                boards = [json.loads(path.read_text()) for path in sorted((out / "dashboards").iterdir())]
                targets = [
                    target for board in boards for panel in board["panels"] for target in panel["targets"]
                ]
                assert len(targets) > 30
                for target in targets:
                    eventually(
                        lambda target=target: any(v == v for _, v in query(port, target["expr"])), seconds=30
                    )
                setfleet.promote(run)
                eventually(lambda: query(port, boards[0]["annotations"]["list"][0]["expr"]), seconds=10)
                assert (
                    eventually(lambda: query(port, 'setfleet_robot_mode{kind="real"} == 1'))[0][0]["robot"]
                    == AWKWARD
                )
                request = urllib.request.Request(
                    f"http://127.0.0.1:{metrics}/metrics", headers={"Authorization": f"Bearer {TOKEN}"}
                )
                text = OPENER.open(request).read()
                subprocess.run(["promtool", "check", "metrics"], input=text, check=True)
                assert b"version=" not in text
                assert b"episode=" not in text

            eventually(lambda: query(port, 'setfleet_robot_up{kind="real"} == 0'))  # it has been killed
            assert not query(
                port, 'setfleet_robot_mode{kind="real"} or setfleet_robot_weight_age_seconds{kind="real"}'
            )
            assert query(port, "setfleet_unanswered_help_requests == 1")
            psutil.Process(setfleet.status(run)["workers"]["actor-0"]["pid"]).kill()
            eventually(lambda: query(port, 'setfleet_robot_up{kind="simulated"} == 0'), seconds=20)

            def agrees():
                psutil.Process(actor).suspend()
                log = setfleet.read_log(run)
                modes = [mode for segment in log for mode in segment.steps["mode"]]
                logged = [len(modes), modes.count(Mode.TAKEOVER), len(modes), log.ledger.totals.episodes]
                counters = (
                    "steps_total",
                    "teacher_steps_total",
                    "robot_steps_total",
                    'episodes_total{outcome!="aborted"}',
                )
                return [query(port, f"sum(setfleet_{name})")[0][1] for name in counters] == logged

            actor = summary_when(run, lambda summary: summary["workers"]["actor-0"]["up"])["workers"][
                "actor-0"
            ]["pid"]
            eventually(agrees, seconds=10)
        finally:
            server.kill()


SICK = {  # series as promtool writes them: start+step x count, a minute apart
    "RobotSilent": {'setfleet_robot_up{robot="left"}': ("1x60", "1x49 0x10")},
    "RunSilent": {
        'up{job="setfleet"}': ("0x60", "1x49 0x10"),
        "setfleet_steps_total": ("1x9 stale", "1x49 stale"),
    },
    "LearnerStalled": {
        "setfleet_backlog_updates": ("9x60", "9x60"),
        "setfleet_updates_total": ("0+50x60", "0+50x49 2450x10"),
    },
    "VersionRejected": {"setfleet_rejected_versions_total": ("3x60", "3x57 4x2")},
    "HelpOverdue": {
        'setfleet_robot_help_wait_seconds{robot="left"}': ("30x60", "0x55 0+60x4"),
        'setfleet_robot_up{robot="left"}': ("1x60", "1x60"),
    },
    "TakeoversRising": {
        "setfleet_steps_total": ("0+600x60", "0+600x60"),
        "setfleet_teacher_steps_total": ("0+300x60", "0+60x49 3300+360x10"),
    },
    "DiskLow": {"setfleet_disk_free_bytes": ("9e9x60", "9e9x49 1e9x10")},
}


def test_every_alert_fires_when_it_should_and_only_then(tmp_path, require_programs):
    require_programs("promtool")
    setfleet.export_dashboards(tmp_path)
    rules, tests = yaml.safe_load((tmp_path / "alerts.yml").read_text())["groups"][0]["rules"], []
    for rule in rules:
        series = SICK[rule["alert"].removeprefix("Setfleet")]
        labels = rule["labels"] | ({"robot": "left"} if "left" in str(series) else {})
        labels |= {"job": "setfleet"} if "job" in str(series) else {}
        fired = {
            "exp_labels": labels,
            "exp_annotations": {
                "summary": rule["annotations"]["summary"].replace("{{ $labels.robot }}", "left")
            },
        }
        for sick in (False, True):
            inputs = [{"series": name, "values": values[sick]} for name, values in series.items()]
            check = {"eval_time": "60m", "alertname": rule["alert"], "exp_alerts": [fired] * sick}
            tests.append({"interval": "1m", "input_series": inputs, "alert_rule_test": [check]})
    (tmp_path / "test.yml").write_text(
        yaml.safe_dump({"rule_files": ["alerts.yml"], "evaluation_interval": "1m", "tests": tests})
    )
    ended = subprocess.run(
        ["promtool", "test", "rules", "test.yml"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (len(rules), ended.returncode) == (len(SICK), 0), ended.stdout + ended.stderr


def test_the_endpoint_needs_a_token_if_there_is_one_and_beyond_loopback(monkeypatch):
    with pytest.raises(InputError, match="SETFLEET_TOKEN"):
        Endpoint("0.0.0.0", 0)
    monkeypatch.setenv("SETFLEET_TOKEN", TOKEN)
    with closing(Endpoint("127.0.0.1", 0)) as endpoint, pytest.raises(urllib.error.HTTPError, match="401"):
        OPENER.open(endpoint.url)


def test_export_replaces_its_own_files_and_no_others(tmp_path):
    assert setfleet.export_dashboards(tmp_path) == setfleet.export_dashboards(tmp_path)
    (tmp_path / "prometheus.yml").write_text("the lab's own")
    with pytest.raises(InputError, match="not written by setfleet"):
        setfleet.export_dashboards(tmp_path)
