"""Real robots that ask for help, through a real gateway."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from setfleet.core.risk import Calibration, Memory, Scale
from setfleet.deploy.gateway.help_queue import HelpQueue
from setfleet.deploy.gateway.station import Lease, Station
from setfleet.settings import HelpSettings
from tests.deploy.rig import POLICY, SPEC, shift_in
from tests.fakes import make_learner
from tests.processes import eventually


class Alarmed:
    """A learner whose alarm takes every observation for a new one."""

    def __init__(self, policy):
        self.bundle = make_learner(policy, spec=SPEC).export()

    def export(self):
        far = np.full((1, POLICY.history * SPEC.state.size), 9, np.float32)
        scale = Scale((0,) * 5, (0, 0, 1, 0, 0), 1.0)
        return replace(
            self.bundle, calibration=Calibration(Memory(far, np.ones(1), far[:0]), scale, 0.05, 20, "log", 0)
        )


def test_the_queue_puts_stopped_robots_first_and_proposes_one_robot_for_each_free_operator():
    def station(number, risk, armed=True):
        status = SimpleNamespace(armed=armed, holding=None, paused=False)
        alarm = SimpleNamespace(risk=risk, reason="is at risk" if risk > 1 else None)
        return Station(number, str(number), status=status, sender=print, alarm=alarm)

    stations = {0: station(0, 0.2), 1: station(1, 1.2), 2: station(2, 2.5), 3: station(3, 0, armed=False)}
    (queue := HelpQueue(1, HelpSettings(), rate_hz=10)).follow(stations)
    assert [(entry["robot"], entry["proposed"]) for entry in queue.entries(stations)] == [
        (3, False),
        (2, True),
        (1, False),
    ]
    stations[1].alarm.risk = 3.0
    queue.follow(stations)
    assert [entry["robot"] for entry in queue.entries(stations) if entry["proposed"]] == [2]
    stations[3].lease = Lease(1, "the only operator")
    queue.follow(stations)
    assert not any(entry["proposed"] for entry in queue.entries(stations))
    stations[3].lease = None
    (queue := HelpQueue(1, HelpSettings(allocation="round-robin"), rate_hz=10)).follow(stations)
    assert queue.entries(stations)[1] == {"robot": 0, "reason": "spot check", "seconds": 0, "proposed": True}


def test_a_spot_check_gives_way_to_a_robot_that_asks():
    status = SimpleNamespace(armed=True, holding=None, paused=False)
    stations = {n: Station(n, str(n), status=status, sender=print) for n in range(2)}
    queue = HelpQueue(1, HelpSettings(audits=1), rate_hz=10**5)
    [spot_check] = eventually(lambda: queue.follow(stations) or queue.entries(stations))
    stations[other := 1 - spot_check["robot"]].alarm = SimpleNamespace(risk=2.0, reason="is at risk")
    queue.follow(stations)
    assert [(entry["robot"], entry["proposed"]) for entry in queue.entries(stations)] == [(other, True)]


def test_a_robot_at_risk_joins_the_queue_and_leaves_it_when_claimed(tmp_path, monkeypatch):
    monkeypatch.setattr("tests.deploy.rig.POLICY", scored := POLICY.model_copy(update={"scorer": True}))
    monkeypatch.setattr("tests.deploy.rig.make_learner", lambda *_, **__: Alarmed(scored))
    with shift_in(tmp_path) as shift:
        shift.start()
        console = shift.console()
        board = console.until(lambda board: [entry["reason"] for entry in board["queue"]] == ["is at risk"])
        eventually(lambda: (shift.robot()["risk"] or 0) > 1 and shift.robot()["mode"] == "autonomous")
        console.send("claim", robot=board["robots"][0])
        console.until(lambda board: not board["queue"])
