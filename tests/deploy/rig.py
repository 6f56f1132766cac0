"""A robot's controller on a clock of its own, and a real gateway with a real log but no learner."""

import json
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
from websockets.sync.client import connect

import setfleet
from examples.arm import HOME, POINTING_DOWN, Arm
from setfleet.core.codec import decode_segment, empty_log
from setfleet.core.records import START, step_dtype
from setfleet.deploy import wire
from setfleet.deploy.gateway.access import Keys
from setfleet.deploy.gateway.news import News, Opening
from setfleet.deploy.gateway.service import Gateway
from setfleet.deploy.robot.controller import Controller, Setup, Terms
from setfleet.deploy.robot.limits import read_limits
from setfleet.deploy.robot.memory import Memory
from setfleet.deploy.robot.spec_file import read_spec
from setfleet.deploy.robot.spool import Spool
from setfleet.deploy.robot.steering import Input
from setfleet.replay.log import EpisodeLog, LogReader
from setfleet.settings import GatewaySettings, PolicySettings
from setfleet.system.storage.run_folder import RunFolder
from tests.fakes import make_learner
from tests.processes import eventually

SPEC = read_spec(Arm.spec)
LIMITS = read_limits(Arm.limits, SPEC)
POLICY = PolicySettings(widths=(32,), horizon=8, inference_steps=4)
AT_HOME = np.array([*HOME, *POINTING_DOWN, -1], np.float32)


class InstantArm:
    """Is at each target at once, and remembers what it was told."""

    spec, limits = SPEC, LIMITS

    def __init__(self, clock=time.monotonic):
        self.pose, self.clock, self.frozen_at = AT_HOME[:9].copy(), clock, None
        self.commands, self.holds, self.resets = [], [], 0

    def connect(self):
        pass

    close = connect

    def observe(self):
        values = {"hand_position": self.pose[:3], "hand_rotation": self.pose[3:], "goal_offset": np.zeros(3)}
        times = dict.fromkeys(values, self.clock()) | (
            {"goal_offset": self.frozen_at} if self.frozen_at else {}
        )
        return setfleet.Reading(values, times)

    def command(self, action):
        self.commands.append(action)
        self.pose, self.commanded_at = action[:9].copy(), self.clock()
        return action

    def hold(self):
        self.holds.append(self.clock())

    def reset(self):
        self.resets += 1


class Bench:
    """The test plays the gateway."""

    def __init__(self, folder, monkeypatch, **options):
        self.now, self.asks, self.sequence = 100.0, [], 0
        clock = SimpleNamespace(monotonic=lambda: self.now, time=time.time)
        for module in ("controller", "sensing"):
            monkeypatch.setattr(f"setfleet.deploy.robot.{module}.time", clock)
        self.arm, self.memory = InstantArm(clock.monotonic), Memory(folder, "arm")
        setup = replace(Setup(self.arm, SPEC, LIMITS, "policy", armed=True), **options)
        self.spool = Spool(self.memory, "0" * 16, SPEC, 10**9)
        self.controller = Controller(setup, self.memory, self.asks.append)
        self.controller.join(Terms(history=2, chunk_steps=8, execute_steps=4, shadow_steps=2), self.spool, 0)

    def begin(self):
        """Up to the first request."""
        eventually(lambda: self.tick() and self.asks, seconds=5)
        return self

    def tick(self, times=1, seconds=0.1):
        for _ in range(times):
            self.now += seconds
            self.controller.tick()
        return self.controller.mode.name

    def tell(self, kind, **fields):
        self.controller.hear({"type": kind, **fields}, self.now)

    def answer(self, ask=None, sideways=0.001, **changes):
        """A chunk that moves on from where the request was made."""
        ask = ask or self.asks[-1]
        actions = np.tile(AT_HOME, (8, 1))
        actions[:, :3] = np.frombuffer(ask["observations"], SPEC.observation_dtype)["hand_position"][-1]
        actions[:, 1] += sideways * np.arange(1, 9)
        self.controller.hear({**ask, "type": "chunk", "actions": actions, "version": 1, **changes}, self.now)

    def claim(self, lease=1):
        self.tell("lease", lease=lease, operator="day shift")
        self.steer(lease=lease, engaged=False)

    def steer(self, lease=1, sequence=None, engaged=True, **fields):
        self.sequence += 1
        given = Input(engaged, **fields)._asdict()
        self.tell("input", lease=lease, sequence=sequence or self.sequence, input=given)

    def close(self):
        self.controller.park()
        self.spool.close()
        self.memory.close()

    def segments(self):
        self.close()
        return [decode_segment(payload, step_dtype(SPEC)) for payload in self.spool.read(START, 10**9)[0]]

    def steps(self):
        return np.concatenate([segment.steps for segment in self.segments()])


class Shift:
    def __init__(self, folder, **settings):
        self.run, self.settings, self.port = RunFolder(folder / "run"), GatewaySettings(**settings), 0
        self.run.path.mkdir()
        self.run.config.touch()
        self.run.log.write_bytes(empty_log(SPEC))
        self.spool, self.keys, self.log = (
            folder / "spool",
            Keys.of(self.run.keys),
            EpisodeLog(self.run.log, SPEC),
        )
        self.learner = make_learner(POLICY, spec=SPEC)
        self.bundle, self.news, self.notes = replace(self.learner.export(), version=1), {}, []
        self._stack = ExitStack()
        self.open()

    def open(self):
        opening = Opening(
            SPEC, POLICY, self.settings, self.port, self.keys, self.run.decisions, self.run.weights
        )
        self.gateway, self.report, self._down = (
            Gateway(opening, dict(self.log.ledger.cursors)),
            None,
            threading.Event(),
        )
        self.port, self.floor = self.gateway.port, self.gateway.hub.floor
        self.url = f"ws{'s' if self.settings.certificate else ''}://127.0.0.1:{self.port}"
        self._pump = threading.Thread(target=self._exchange)
        self._pump.start()
        eventually(lambda: self.report and self.report.summary["weights"]["latest"])

    def shut(self):
        if not self._down.is_set():
            self._down.set()
            self._pump.join()
            self.gateway.close()

    def close(self):
        try:
            self._stack.close()
        finally:
            self.shut()
            self.log.close()

    def _exchange(self):
        while not self._down.wait(0.02):
            self.report = self.gateway.exchange(News(dict(self.log.ledger.cursors), **self.news), self.bundle)
            self.log.append(self.report.segments)
            self.notes += self.report.notes

    def robot(self, name="arm"):
        return self.report.summary["robots"].get(name, {}) if self.report else {}

    def steps(self):
        return np.concatenate([np.empty(0, step_dtype(SPEC)), *(s.steps for s in LogReader(self.run.log))])

    @contextmanager
    def running(self, arm, name="arm", url=None, arm_at_start=True, **options):
        ended, failures = threading.Event(), []
        usual = {"token": self.keys.token("robot"), "activity": "policy", "attended": False}
        options = {**usual, "arm": arm_at_start, **options}

        def run():
            try:
                setfleet.run_robot(
                    arm, url or self.url, name=name, spool=self.spool, should_end=ended.is_set, **options
                )
            except Exception as error:
                failures.append(error)

        thread = threading.Thread(target=run)
        thread.start()
        try:
            eventually(lambda: failures or self.robot(name).get("reachable"), seconds=20)
            if not failures:
                yield arm
        finally:
            ended.set()
            thread.join()
        if failures:
            raise failures[0]

    def start(self, arm=None, name="arm", **options):
        return self._stack.enter_context(self.running(arm or InstantArm(), name, **options))

    def dial(self, path, role, **options):
        headers = {"Authorization": f"Bearer {self.keys.token(role)}"} if role else {}
        opened = connect(self.url + path, additional_headers=headers, proxy=None, max_queue=None, **options)
        return self._stack.enter_context(opened)

    def console(self, name="day shift", role="operator"):
        return Console(self.dial("/console", role), name)

    def greet(self, **changes):
        """A connection that has said hello as a robot."""
        hands = [{"low": [0.0], "high": [1.0], "turns": False, "grips": False}]
        hello = {"type": "hello", "protocol": 1, "name": "raw", "number": 2**20, "spec": SPEC.to_dict()}
        connection = self.dial("/robot", "robot")
        connection.send(
            wire.encode({**hello, "channel": "latest", "hands": hands, "projection": None, **changes})
        )
        return connection


class Console:
    def __init__(self, connection, name):
        self.connection, self.board, self.notices = connection, {}, []
        self.send("join", name=name)

    def send(self, kind, **fields):
        self.connection.send(json.dumps({"type": kind, **fields}))

    def until(self, condition, seconds=10):
        deadline = time.monotonic() + seconds
        while not (self.board and condition(self.board)):
            assert time.monotonic() < deadline, self.board
            try:
                text = self.connection.recv(0.05)
            except TimeoutError:
                continue
            if isinstance(text, str):
                message = json.loads(text)
                self.board, self.notices = message["board"] or self.board, self.notices + message["notices"]
        return self.board

    def teach(self, seconds, **fields):
        self.send("input")
        for _ in range(round(seconds / 0.03)):
            self.send("input", engaged=True, **fields)
            time.sleep(0.03)
        self.send("input")


@contextmanager
def shift_in(folder, **settings):
    with closing(Shift(folder, **settings)) as shift:
        yield shift
