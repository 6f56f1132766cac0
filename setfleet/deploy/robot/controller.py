"""One tick of a real robot: sense, decide who drives, limit, command, record."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from setfleet.core.arrays import Array
from setfleet.core.errors import RunError, describe
from setfleet.core.history import History
from setfleet.core.protocols import Teacher
from setfleet.core.records import Mode, Outcome, step_dtype
from setfleet.core.seeds import Stream, derive_seed
from setfleet.core.spec import TaskSpec
from setfleet.core.takeover import Takeover
from setfleet.deploy.robot.arming import Arming
from setfleet.deploy.robot.attendance import Attendance
from setfleet.deploy.robot.chunks import Chunks
from setfleet.deploy.robot.driver import Driver
from setfleet.deploy.robot.guard import Guard, Pose
from setfleet.deploy.robot.limits import Limits
from setfleet.deploy.robot.memory import Memory
from setfleet.deploy.robot.recorder import Recorder
from setfleet.deploy.robot.sensing import take_reading
from setfleet.deploy.robot.spool import Spool
from setfleet.deploy.robot.watchdog import PATIENCE_SECONDS
from setfleet.deploy.wire import Message

# The policy drives; it only predicts; there is none; and the same, with steps that no policy is to copy.
ACTIVITIES = ("policy", "shadow", "demonstration", "play")
NEEDS_RESET = "needs a person to reset the scene"
NO_PLAN = "has no plan"
_LABELS = {"success": Outcome.SUCCESS, "failure": Outcome.FAILURE, "needs_reset": Outcome.FAILURE}
_PATH_STEPS = 8  # of the plan, that the console draws


@dataclass(frozen=True)
class Setup:
    """A robot as its own computer knows it."""

    driver: Driver
    spec: TaskSpec
    limits: Limits
    activity: str = "shadow"
    armed: bool = False
    attended: bool | None = False  # None: while its gateway belongs to a run that learns
    teacher: Teacher | None = None  # a scripted one, for a fake arm


@dataclass(frozen=True)
class Terms:
    """What the gateway's policy needs from a robot."""

    history: int
    chunk_steps: int
    execute_steps: int
    shadow_steps: int


class Controller:
    """Call `hear` for each message and `tick` at the spec's rate, all from one thread."""

    def __init__(self, setup: Setup, memory: Memory, send: Callable[[Message], None]) -> None:
        assert setup.spec.rate_hz
        self.arming = Arming(setup.driver, memory, setup.armed)
        self.attendance = Attendance(setup.attended is not False)
        self.guard = Guard(setup.spec, setup.limits)
        self.activity, self.mode = setup.activity, Mode.HOLD
        self.holding: str | None = "starting"  # why, if it is
        # Ticks on which the policy was to drive; of them, those after its plan had run out, and those
        # spent waiting for the first plan of an episode or after a takeover.
        self.ticks = self.starved = self.waited = 0
        self.stop_is_on_its_way: Callable[[], bool] = lambda: False
        self._setup, self._driver, self._memory, self._send = setup, setup.driver, memory, send
        self._period = 1 / setup.spec.rate_hz
        self._recorder: Recorder | None = None  # during an episode
        self._episode = memory.next_episode
        self._measured: list[Pose] = []
        self._sent: Array | None = None
        self._last_tick = time.monotonic()
        self._loops = 0
        self._version = 0  # of the newest plan
        self._adopted: list[tuple[int, float]] = []  # each since the last status, with its first step's time

    def join(self, terms: Terms, spool: Spool, first_episode: int) -> None:
        """Before the first tick, and whenever the gateway belongs to another run."""
        self.end_episode(Outcome.ABORTED)
        self._terms = terms
        self._spool = spool
        self._episode = max(self._episode, first_episode)
        self._chunks = Chunks(
            self._period, terms.chunk_steps, terms.execute_steps, self._setup.limits.max_plan_age
        )
        self._takeover = Takeover(terms.execute_steps, terms.shadow_steps)
        self._history = History(self._setup.spec, terms.history)

    def hear(self, message: Message, received_at: float) -> None:
        match message["type"], message.get("order"):
            case "chunk", _:
                self._chunks.accept(message, self._takeover, self._setup.spec.action.size, time.monotonic())
            case "lease" | "release" | "input", _:
                self.attendance.hear(message, received_at)
            case "stop", _:
                self._halt(f"stopped by {message['by']}")
            case "connected", _:
                self._chunks.void()  # an answer may have been lost, and so may the end of a lease
                self.attendance.leave(cleanly=False)
            case "order", "arm":
                self.arming.wanted = not self.arming.armed
            case "order", "resume":
                self.attendance.paused = None
            case "order", activity if activity in ACTIVITIES:
                self.activity, self._takeover.plan = activity, None
                self._chunks.void()
            case "order", label if label in _LABELS:
                self._label(label, message.get("episode"))

    def tick(self) -> None:
        """Whatever raises is a fault, and is latched like a stop."""
        self._sent, self._loops = None, self._loops + 1
        try:
            self.mode, self.holding = self._step()
        except Exception as error:
            if not self.arming.latched:
                logging.getLogger("setfleet").exception("fault")
            self._halt(f"fault: {describe(error)}"[:300])
            self.arming.wanted, self.mode, self.holding = False, Mode.FAULT, self.arming.reason

    def end_episode(self, outcome: Outcome) -> None:
        if self._recorder:
            self._recorder.flush(outcome)
            self._recorder, self._episode = None, self._episode + 1
            self.attendance.let_go()
            self._takeover.plan = None
            self._chunks.void()
            if self.arming.armed:
                self.arming.hold()

    def park(self) -> None:
        """Leaves the robot holding, also in the middle of a reset."""
        if self.arming.armed or self.arming.owes_a_hold:
            self.arming.hold()
        self.end_episode(Outcome.ABORTED)

    def cameras(self) -> list[Array]:
        return [self._history.rows[-1][key] for key in self._setup.spec.images]

    @property
    def standing(self) -> Message:
        """The part of the status that seldom changes."""
        driving = self.attendance.engaged
        return {
            "mode": self.mode.name.lower(),
            "holding": self.holding,
            "armed": self.arming.armed,
            "stopped": bool(self.arming.latched) and not self.arming.owes_a_hold,
            "paused": bool(self.attendance.paused),
            "activity": self.activity,
            "episode": self._episode,
            "driver": driving.operator if driving else None,
        }

    def status(self) -> Message:
        plan = self._takeover.plan
        hands = list(zip(self.guard.hands, self._measured, strict=False))
        ahead = plan.actions[max(0, self._takeover.step - 1 - plan.step) :][:_PATH_STEPS] if plan else None
        adopted, self._adopted = self._adopted, []
        return {
            "type": "status",
            **self.standing,
            "version": self._version,
            "adopted": adopted,
            "positions": [pose.position.tolist() for pose in self._measured],
            "proposed": [] if ahead is None else [hand.path(ahead, pose).tolist() for hand, pose in hands],
            "sent": []
            if self._sent is None
            else [h.path(self._sent[None], pose)[0].tolist() for h, pose in hands],
            "grippers": [hand.is_closed for hand, _ in hands],
            "loops": self._loops,
            "ticks": self.ticks,
            "starved": self.starved,
            "waited": self.waited,
            "clips": self.guard.clips,
        }

    def _halt(self, reason: str) -> None:
        self.arming.stop(reason)
        self.attendance.let_go()

    def _label(self, label: str, episode: int | None) -> None:
        """A label that comes late ends no other episode, and no label ends a wait for a person."""
        if label == "needs_reset":
            self.attendance.paused = NEEDS_RESET
        if self._recorder and episode in (None, self._episode):
            self.end_episode(_LABELS[label])
            self.attendance.paused = NEEDS_RESET if label == "needs_reset" else None

    def _step(self) -> tuple[Mode, str | None]:
        arming = self.arming
        if arming.owes_a_hold:
            arming.hold()
        reading = None if arming.resetting else self._driver.observe()
        now = time.monotonic()  # only now, since the driver may have taken long
        seconds, self._last_tick = now - self._last_tick, now
        self.attendance.check(now)
        if not reading:
            if reason := self.attendance.reason_to_wait if arming.armed else arming.reason:
                arming.hold()
            return Mode.HOLD, reason or "resetting"
        self._miss(round(seconds / self._period) - 1)
        if problem := take_reading(reading, self._history, self._setup.limits):
            self._history = History(self._setup.spec, self._terms.history)  # no history spans the gap
        else:
            self._seen = self._history.rows[-1:].copy()[0]
            self._measured = self.guard.measure(self._seen)
        if arming.wanted:
            arming.try_to_arm(problem or self.guard.stray_hand(self._measured, steps=0))
        if self._recorder and reading.success is not None:
            self.end_episode(Outcome.SUCCESS if reading.success else Outcome.FAILURE)
            return Mode.HOLD, "resetting"
        if reason := (None if arming.armed else arming.reason) or problem or self._spool.problem:
            return Mode.HOLD, self._stand_still(reason)
        if not self._recorder:
            return Mode.HOLD, self._prepare_episode()
        if stray := self.guard.stray_hand(self._measured, steps=1):
            raise RunError(stray)
        return self._drive(self._recorder, now, min(seconds, self._period))

    def _miss(self, ticks: int) -> None:
        """Their actions have expired. One missed tick is only jitter."""
        self._takeover.skip(ticks)
        for _ in range(min(ticks, self._terms.chunk_steps) if ticks > 1 else 0):
            self._record_gap()

    def _record_gap(self) -> None:
        """As a hold at the last good observation, so that no window joins what comes before and after."""
        if self._recorder and self._measured:
            self._recorder.add(self._seen, Mode.HOLD, None, self.guard.hold(self._measured), self._version)

    def _stand_still(self, reason: str) -> str:
        """Nobody may drive."""
        if self.arming.armed:
            self._driver.hold()
        self._record_gap()
        self._takeover.advance(teacher_engaged=False, held=True)
        self._takeover.plan = None
        self._chunks.void()
        return reason

    def _prepare_episode(self) -> str:
        if reason := self.attendance.reason_to_wait:
            return self._stand_still(reason)
        if not self.stop_is_on_its_way() and self.arming.reset_is_done():
            spec, terms, number = self._setup.spec, self._terms, self._memory.number
            dtype = step_dtype(spec)
            post = self._spool.put
            self._recorder = Recorder(number, self._episode, dtype, self._period, terms.chunk_steps + 1, post)
            self._takeover = Takeover(terms.execute_steps, terms.shadow_steps)
            self._history = History(spec, terms.history)
            self._chunks.void()
            for hand in self.guard.hands:
                hand.reset()
            if self._setup.teacher:
                self._setup.teacher.reset(derive_seed(Stream.TRAINING, number, self._episode))
        return "resetting"

    def _drive(self, recorder: Recorder, now: float, seconds: float) -> tuple[Mode, str | None]:
        takeover, observation = self._takeover, self._history.rows[-1]
        proposed = takeover.proposal()
        version = takeover.plan.weight_version if takeover.plan else 0
        if version not in (0, self._version):
            self._version = version
            self._adopted = [*self._adopted[-15:], (version, time.time())]
        waiting = self.attendance.reason_to_wait or (
            None if self.activity == "policy" else "waits to be driven"
        )
        teacher, wish, tolerance = self._ask_teachers(proposed, scripted=not waiting)
        driving = wish is None and not waiting
        if driving and (takeover.mode is Mode.TAKEOVER or takeover.held):
            self._chunks.void()
        predicts = self.activity in ("policy", "shadow")
        if predicts and (
            ask := self._chunks.request(takeover, self._history, recorder.episode, now, driving)
        ):
            self._send(ask)
        ran_out = driving and takeover.has_run_out
        mode = takeover.advance(teacher_engaged=wish is not None, held=bool(waiting))
        self.ticks, self.starved = self.ticks + driving, self.starved + ran_out
        self.waited += driving and not ran_out and mode is Mode.HOLD
        action = proposed if mode is Mode.AUTONOMOUS else wish
        allowed = None if action is None else self.guard.limit(action, self._measured, seconds)
        overran = time.monotonic() - now > self._period + PATIENCE_SECONDS
        if allowed is None or overran or self.stop_is_on_its_way():
            self._driver.hold()
            recorder.add(observation, Mode.HOLD, proposed, self.guard.hold(self._measured), version)
            return Mode.HOLD, waiting or self._chunks.refusal or (NO_PLAN if ran_out else "planning")
        sent = np.array(self._driver.command(allowed), np.float32)
        if self.stop_is_on_its_way():  # the watchdog's hold may have come just before the command
            self._driver.hold()
        if sent.shape != allowed.shape or not np.isfinite(sent).all():
            raise RunError("the driver's command must return the action that it sent")
        if mode is Mode.TAKEOVER and self.activity == "play":
            mode = Mode.PLAY
        recorder.add(observation, mode, proposed, sent, version, teacher, tolerance)
        self._sent = sent
        return mode, None

    def _ask_teachers(self, proposed: Array | None, scripted: bool) -> tuple[str, Array | None, float]:
        """Who teaches, what they want, and the error that they let pass.

        A person who does not step in approves nothing: they may only have been slow.
        """
        if seat := self.attendance.engaged:
            self.attendance.paused = None
            wishes = seat.wishes(self.guard.hands, self._measured)
            return seat.operator, self.guard.encode(wishes, self._measured), math.inf
        if (teacher := self._setup.teacher) and scripted and (proposed is not None or self._takeover.plan):
            seen = self._history.rows[-1]
            correction = teacher.correct({key: seen[key] for key in seen.dtype.names}, proposed)
            return (
                (teacher.name, correction.action, math.inf) if correction else ("", None, teacher.tolerance)
            )
        return "", None, math.inf
