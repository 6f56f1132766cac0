"""Against a stand-in that follows Grafana's documented HTTP API."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

import setfleet
from setfleet.deploy.decisions import Decisions
from tests.processes import setfleet as command


class StandIn(BaseHTTPRequestHandler):
    def answer(self):
        url, state = urlsplit(self.path), self.server.state
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        time.sleep(self.server.delay)
        if "login" in url.path:
            return 200, "<html>Sign in</html>"
        if self.headers["Authorization"] != "Bearer right":
            return 401, {"message": "invalid API key"}
        match self.command, *url.path.removeprefix("/grafana/api/").split("/"):
            case ("GET", "datasources" as kind, "uid", uid) | ("GET", "folders" as kind, uid):
                return (200, state[kind][uid]) if uid in state[kind] else (404, {"message": "not found"})
            case "POST", "datasources" | "folders" as kind:
                return (
                    (409, {"message": "exists"})
                    if body["uid"] in state[kind]
                    else (200, state[kind].setdefault(body["uid"], body))
                )
            case "PUT", "datasources", "uid", uid:
                return 200, state["datasources"].update({uid: body}) or body
            case "GET", "dashboards", "uid", uid if uid in state["dashboards"]:
                return 200, {
                    "dashboard": state["dashboards"][uid],
                    "meta": {"provisioned": self.server.provisioned},
                }
            case "POST", "dashboards", "db":
                if self.server.provisioned:
                    return 400, {"message": "Cannot save provisioned dashboard"}
                if body["folderUid"] not in state["folders"] or body["dashboard"].get("id"):
                    return 400, {"message": "bad request"}
                if body["dashboard"]["uid"] in state["dashboards"] and not body.get("overwrite"):
                    return 412, {"status": "version-mismatch", "message": "changed by someone else"}
                return 200, state["dashboards"].update({body["dashboard"]["uid"]: body["dashboard"]}) or {
                    "status": "success"
                }
            case "GET", "annotations":
                return 200, [
                    one
                    for one in state["annotations"]
                    if set(parse_qs(url.query)["tags"]) <= set(one["tags"])
                ]
            case "POST", "annotations":
                return 200, state["annotations"].append(body) or {"id": len(state["annotations"])}
        return 404, {"message": "not found"}

    def do_GET(self):
        status, content = self.answer()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(text := json.dumps(content).encode())))
        self.end_headers()
        self.wfile.write(text)

    do_POST = do_PUT = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def grafana(monkeypatch, closed_port):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", closed_port)
    monkeypatch.setenv("GRAFANA_TOKEN", "right")
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.state = {
            "datasources": {},
            "folders": {},
            "dashboards": {"setfleet-fleet": {"title": "edited"}},
            "annotations": [],
        }
        server.provisioned = False
        server.delay, server.url = 0, f"http://127.0.0.1:{server.server_port}/grafana"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_pushing_twice_leaves_one_of_everything(grafana, tmp_path):
    (tmp_path / "config.toml").touch()
    for what, details in (("promote", {}), ("claim", {}), ("rollback", {"channel": "latest"})):
        Decisions(tmp_path / "decisions.jsonl").record(what, "<b>lead</b>", version=7, **details)
    first = command(
        "dashboards",
        "push",
        "--url",
        grafana.url,
        "--prometheus-url",
        "http://prometheus:9090",
        "--run",
        tmp_path,
        "--json",
    )
    after_one = json.dumps(grafana.state)
    assert (
        json.loads(first.stdout)["annotations"],
        setfleet.push_dashboards(grafana.url, run=tmp_path)["annotations"],
    ) == (2, 0)
    assert json.dumps(grafana.state) == after_one
    assert [board["title"] for board in grafana.state["dashboards"].values()] == [
        f"setfleet: {name}" for name in ("fleet", "learning", "pipeline")
    ]
    assert (
        grafana.state["annotations"][1]["text"] == "&lt;b&gt;lead&lt;/b&gt;: rollback of latest to version 7"
    )
    assert abs(grafana.state["annotations"][1]["time"] / 1000 - time.time()) < 60
    setfleet.push_dashboards(grafana.url, prometheus_url="http://moved:9090")
    assert [source["url"] for source in grafana.state["datasources"].values()] == ["http://moved:9090"]

    grafana.provisioned = grafana.state["datasources"]["setfleet-prometheus"]["readOnly"] = True
    grafana.state["annotations"].clear()
    result = setfleet.push_dashboards(grafana.url, prometheus_url="http://other:9090", run=tmp_path)
    assert (len(result["provisioned"]), result["annotations"]) == (4, 2)


def test_a_wrong_token_a_time_out_and_a_closed_port_are_named(grafana):
    with pytest.raises(setfleet.InputError, match=r"refused the token \(401\)"):
        setfleet.push_dashboards(grafana.url, "wrong")
    with pytest.raises(setfleet.InputError, match="unencrypted"):
        setfleet.push_dashboards("http://grafana.invalid")
    with pytest.raises(setfleet.RunError, match="login page"):
        setfleet.push_dashboards(f"{grafana.url}/login")
    grafana.delay = 0.6
    with pytest.raises(setfleet.RunError, match=r"did not answer within 0\.2 s"):
        setfleet.push_dashboards(grafana.url, timeout=0.2)
    grafana.shutdown()
    grafana.socket.close()
    with pytest.raises(setfleet.RunError, match="cannot reach Grafana"):
        setfleet.push_dashboards(grafana.url)
