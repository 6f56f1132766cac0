"""Times the Python calls that no command shows, each socket and each page, at two sizes. Needs `chromium`.

python -m benchmarks.connections
"""

import json
import shutil
import statistics
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import click
from playwright.sync_api import Browser, expect, sync_playwright
from websockets.sync.client import connect

import setfleet
from benchmarks.commands import prepare
from benchmarks.watching import watched
from examples.arm import Arm
from setfleet.deploy import wire

Timing = tuple[str, float]  # what, and its seconds
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def _median(act: Callable[[], object], times: int = 5) -> float:
    def once() -> float:
        started = time.perf_counter()
        act()
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(times))


def _first_observation(run: Path) -> wire.Message:
    seen = next(iter(setfleet.read_log(run))).steps["observation"][0]
    return {key: seen[key] for key in seen.dtype.names}


def _python(run: Path, scale: int) -> Iterator[Timing]:
    policy, observations = setfleet.load_policy(run), [_first_observation(run)] * 100 * scale
    yield "read_log", _median(lambda: sum(len(segment.steps) for segment in setfleet.read_log(run)))
    yield "load_policy", _median(lambda: setfleet.load_policy(run))
    yield f"plan, {len(observations)} steps into an episode", _median(lambda: policy.plan(observations), 100)


def _inference(run: Path, clients: int) -> Iterator[Timing]:
    request = wire.encode(_first_observation(run))

    def ask(_: int) -> float:
        key = {"Authorization": f"Api-Key {served['tokens']['robot']}"}
        with connect(f"ws://127.0.0.1:{served['port']}", additional_headers=key, proxy=None) as socket:
            socket.recv()

            def round_trip() -> None:
                socket.send(request)
                assert isinstance(socket.recv(), bytes)

            return _median(round_trip, 100)

    with setfleet.serving(run, port=0) as served, ThreadPoolExecutor(clients) as pool:
        yield (
            f"inference, {clients} clients that never pause",
            statistics.median(pool.map(ask, range(clients))),
        )


def _metrics(robots: int) -> Iterator[Timing]:
    with watched("maze", "--robots", robots, "--metrics-port", 0) as (_, summaries):
        url, direct = next(summaries)["metrics"], urllib.request.build_opener(urllib.request.ProxyHandler({}))
        yield f"a scrape, {robots} robots", _median(lambda: direct.open(url).read(), 20)


def _pages(browser: Browser, folder: Path) -> Iterator[Timing]:
    page = browser.new_page()
    for file in (setfleet.report(folder / "run"), setfleet.compare(folder / "study")["html"]):
        yield Path(file).name, _median(partial(page.goto, Path(file).as_uri()))
    page.close()


def _console(browser: Browser, spool: Path, robots: int) -> Iterator[Timing]:
    ended = threading.Event()
    with (
        watched("--spec", Arm.spec, "--port", 0, since="gateway") as (_, summaries),
        ThreadPoolExecutor(robots) as pool,
    ):
        first = next(summaries)
        url, tokens = first["gateway"]["url"], setfleet.tokens(first["run"])
        join = partial(setfleet.run_robot, token=tokens["robot"], spool=spool, should_end=ended.is_set)
        try:
            for number in range(robots):
                pool.submit(
                    join, Arm(), url, name=f"arm {number}", arm=True, activity="policy", attended=False
                )
            next(summary for summary in summaries if summary["robots"] == robots)

            def open_console() -> None:
                page = browser.new_page()
                page.goto(f"{url}/#token={tokens['viewer']}")
                expect(page.locator(".tile")).to_have_count(robots, timeout=60_000)
                page.close()

            yield f"the console, {robots} robots", _median(open_console, 3)
        finally:
            ended.set()


@click.command(help=__doc__)
def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        prepare(Path(scratch))
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_QUIET)
        for scale in (1, 10):
            folder = Path(scratch, str(scale))
            for timings in (
                _python(folder / "run", scale),
                _inference(folder / "run", 4 * scale),
                _metrics(16 * scale),
                _pages(browser, folder),
                _console(browser, folder / "spool", 4 * scale),
            ):
                for name, seconds in timings:
                    click.echo(json.dumps({"scale": scale, "what": name, "ms": round(1000 * seconds, 2)}))


if __name__ == "__main__":
    main()
