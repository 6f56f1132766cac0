"""Whole runs with a gateway, on Ray, through the commands."""

import json
import os
import shutil
import signal
import subprocess

import numpy as np
import psutil
from playwright.sync_api import expect, sync_playwright
from websockets.sync.client import connect

import setfleet
from setfleet.core.records import Mode, Outcome
from tests.deploy.rig import Console
from tests.processes import QUICK_FLAGS, background, descendants, eventually, is_alive, summary_when
from tests.processes import setfleet as command

QUIET_BROWSER = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
GAMEPAD = """() => {
    const buttons = Array.from({ length: 17 }, (_, index) => ({ pressed: index === 4, value: 0 }));
    window.pad = { connected: true, mapping: "standard", axes: [-0.5, 0, 0, 0], buttons };
    navigator.getGamepads = () => [pad];
}"""
MARKUP = '<img src=x onerror="alert(1)">'


def taught_steps(run):
    steps = np.concatenate([segment.steps for segment in setfleet.read_log(run)])
    return steps, steps[steps["mode"] == Mode.TAKEOVER]


def test_a_newcomer_teaches_pusht_in_a_browser_and_the_robot_learns_in_the_same_episode(
    tmp_path, require_programs
):
    require_programs("chromium")
    run, flags = tmp_path / "run", ["--teacher", "human", "--replay", "memory"]
    with (
        background("train", "pusht", "--out", run, *flags, stderr=subprocess.PIPE) as process,
        sync_playwright() as playwright,
    ):
        link = next(line.split()[-1] for line in process.stderr if line.startswith("console:"))
        page = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=QUIET_BROWSER
        ).new_page()
        problems, requested = [], []
        page.on("pageerror", problems.append)
        page.on("request", lambda request: requested.append(request.url))
        page.goto(link)
        page.get_by_label("Your name").fill(MARKUP)
        page.keyboard.press("Enter")
        expect(page.locator("#queue")).to_contain_text("waits for an operator", timeout=60_000)
        page.locator("#claim").click()
        expect(page.locator("#robot-mode")).to_have_text("policy drives", timeout=20_000)

        box = page.locator("#stage").bounding_box()
        middle, pixels = (
            (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2),
            min(box["width"], box["height"]) / 512,
        )
        page.mouse.move(*middle)
        page.mouse.down()
        expect(page.locator("#robot-mode")).to_have_text(f"{MARKUP} teaches")
        page.mouse.move(middle[0] + 30 * pixels, middle[1], steps=5)
        page.wait_for_timeout(1500)
        page.mouse.up()
        expect(page.locator("#robot-mode")).to_have_text("policy drives")
        eventually(lambda: taught_steps(run)[0]["mode"][-1] == Mode.AUTONOMOUS)
        dragged = taught_steps(run)[1]
        page.keyboard.down("s")
        page.wait_for_timeout(600)
        page.keyboard.up("s")
        expect(page.locator("#corrections li.arrived")).to_have_count(2, timeout=30_000)

        eventually(lambda: taught_steps(run)[0]["weight_version"][-1] > dragged["weight_version"].max())
        assert {segment.episode for segment in setfleet.read_log(run)} == {0}
        keyed = taught_steps(run)[1][len(dragged) :]
        start = dragged["observation"]["pusher_position"][0]
        np.testing.assert_allclose(dragged["taught"][-1], start + np.array([30, 0]), atol=1)
        np.testing.assert_allclose(
            keyed["taught"][0] - keyed["observation"]["pusher_position"][0], [0, 9], atol=0.01
        )
        paired = dragged[
            np.isfinite(dragged["proposed"]).all(axis=1)
        ]  # on a busy machine, a plan can be late
        assert len(paired) > len(dragged) / 2
        assert not np.allclose(paired["proposed"], paired["taught"], atol=1)
        assert {segment.teacher for segment in setfleet.read_log(run)} == {"", MARKUP}

        page.keyboard.press("Backspace")
        summary_when(
            run, lambda summary: summary["retracted_steps"] == len(keyed) or page.wait_for_timeout(10)
        )
        page.evaluate(GAMEPAD)
        eventually(lambda: page.wait_for_timeout(10) or len(taught_steps(run)[1]) > len(dragged) + len(keyed))
        page.evaluate("pad.buttons[4].pressed = false")
        padded = taught_steps(run)[1][len(dragged) + len(keyed)]
        np.testing.assert_allclose(
            padded["taught"] - padded["observation"]["pusher_position"], [-7.5, 0], atol=0.01
        )
        page.keyboard.press("1")
        eventually(lambda: any(segment.outcome is Outcome.SUCCESS for segment in setfleet.read_log(run)))
        page.evaluate("Object.defineProperty(document, 'hidden', { value: true })")
        expect(page.locator("#queue")).to_contain_text("lost its operator", timeout=10_000)
        page.keyboard.press("Escape")
        expect(page.locator("#banner")).to_contain_text(f"stopped by {MARKUP}")
        assert (problems, page.locator("img").count(), "token" in page.url) == ([], 0, False)
        assert all(url.startswith(link.partition("#")[0]) for url in requested)

        everyone = descendants(process)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
        process.stderr.close()
    eventually(
        lambda: not [one for one in everyone if is_alive(one) and "setfleet" in one.cmdline()], seconds=5
    )
    assert not [
        path for path in run.rglob("*") if path.is_file() and link[-32:].encode() in path.read_bytes()
    ]


def test_a_shift_of_real_robots_through_a_gateway_crash_a_rollback_and_a_rewind(tmp_path):
    run = tmp_path / "run"
    with background(
        "train", "--spec", "examples/arm.toml", "--port", 0, "--out", run, *QUICK_FLAGS, "--json"
    ) as process:
        url = summary_when(run, lambda summary: summary["gateway"])["gateway"]["url"].replace("http", "ws")
        tokens = json.loads(command("tokens", run, "--json").stdout)
        flags = ["--gateway", url, "--name", "left", "--spool", tmp_path / "spool"]
        with background(
            "robot", "examples.arm:Arm", *flags, env={**os.environ, "SETFLEET_TOKEN": tokens["robot"]}
        ):

            def robot(summary):
                return summary["gateway"]["robots"].get("left", {})

            first = summary_when(run, lambda summary: robot(summary).get("reachable"))
            psutil.Process(first["workers"]["gateway"]["pid"]).kill()
            summary_when(run, lambda summary: not summary["workers"]["gateway"]["up"])
            summary_when(run, lambda summary: summary["workers"]["gateway"]["up"])
            with connect(
                f"{url}/console",
                additional_headers={"Authorization": f"Bearer {tokens['operator']}"},
                max_queue=None,
                proxy=None,
            ) as socket:
                console = Console(socket, "night shift")
                console.until(lambda board: [entry["reason"] for entry in board["queue"]] == ["not armed"])
                for kind in ("arm", "claim"):
                    console.send(kind, robot=robot(first)["number"])
                eventually(
                    lambda: (
                        console.send("input")
                        or robot(setfleet.status(run)).get("holding") == "waits to be driven"
                    )
                )
                console.teach(2.5, twist=[0, 0, -0.1, 0, 0, 0])
                console.send("release")
                summary_when(run, lambda summary: robot(summary)["version"] > 1 and not summary["backlog"])

            assert json.loads(command("weights", "rollback", run, 1, "--json").stdout)["version"] == 1
            summary_when(run, lambda summary: robot(summary)["version"] == 1)
            assert command("data", "retract", run, "--operator", "night shift", "--rewind").returncode == 0
            summary_when(
                run, lambda summary: summary["retracted_steps"] > 20 and summary["weight_updates"] == 0
            )
            clean = setfleet.status(run)["weight_version"]
            setfleet.unpin(run)
            summary_when(run, lambda summary: robot(summary)["version"] == clean)
            assert command("stop", run).returncode == 0
        summary = json.loads(process.communicate(timeout=30)[0])
    assert (summary["robots"], summary["updates"], summary["success"]) == (1, 0, None)
    assert {name: worker["restarts"] for name, worker in summary["workers"].items()} == {
        "learner": 0,
        "replay": 0,
        "gateway": 1,
    }
    assert "no simulator" in command("eval", run).stderr
