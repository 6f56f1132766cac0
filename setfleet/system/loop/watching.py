"""Passes each summary on to those who watch: the progress table, consoles and Prometheus."""

from collections import Counter

from setfleet.deploy.monitoring.vitals import Vitals
from setfleet.system.loop.context import RunContext
from setfleet.system.loop.fleet import Fleet
from setfleet.system.loop.real_fleet import RealFleet
from setfleet.system.loop.robot_vitals import RobotWatch
from setfleet.system.storage.progress import Progress
from setfleet.system.storage.run_folder import Summary


class Watching:
    def __init__(self, run: RunContext, fleet: Fleet, real: RealFleet | None, seconds: float) -> None:
        self._run, self._fleet, self._real = run, fleet, real
        self._progress = Progress(run.folder, run.config.tensorboard, seconds)
        self._robots = RobotWatch(run)
        self._decisions: Counter[str] = Counter()
        if run.metrics:
            fleet.on_report = self._robots.note

    def show(self, summary: Summary) -> None:
        run, real = self._run, self._real
        self._progress.note(summary)
        if real:
            real.show(summary, self._progress.history)
        if run.metrics:
            robots = self._robots.simulated(self._fleet.assigned, self._fleet.operators)
            if real and real.summary:
                reported = real.summary["robots"].items()
                robots += [self._robots.real(name, robot, real.reported_at) for name, robot in reported]
            self._decisions.update(
                entry["what"] for entry in run.decisions.entries[self._decisions.total() :]
            )
            effects = list(run.effects.counts), run.effects.total_seconds
            run.metrics.vitals = Vitals(summary, robots, run.spec.rate_hz, *effects, dict(self._decisions))

    def close(self, summary: Summary) -> None:
        self._progress.note(summary, last=True)
        self._progress.close()
