"""Asks for the next chunk while this one plays, and lets through only the answer that is waited for."""

import math
from collections import deque

import numpy as np

from setfleet.core.history import History
from setfleet.core.records import Mode, Plan
from setfleet.core.takeover import Takeover
from setfleet.deploy.wire import Message

_STAMP = ("episode", "takeovers", "step", "observed_at")
_RECENT = 10  # answers, whose longest delay is what the next is expected to take


class Chunks:
    def __init__(self, period: float, length: int, execute_steps: int, max_age: float) -> None:
        self.length = max(1, min(length, math.floor(max_age / period + 1e-9)))  # that is ever played
        self.refusal: str | None = None  # why the gateway gives no plans, if it has said so
        self._period, self._execute_steps = period, execute_steps
        self._asked: Message | None = None
        self._delays = deque([1], maxlen=_RECENT)  # in ticks
        self._takeovers = 0

    def void(self) -> None:
        """No chunk that was asked for until now will be played."""
        self._asked, self._takeovers = None, self._takeovers + 1

    def request(
        self, takeover: Takeover, history: History, episode: int, now: float, driving: bool
    ) -> Message | None:
        """None unless one is due. Only while the policy is `driving` must it join the present chunk."""
        if self._asked and now - self._asked["observed_at"] < self.length * self._period:
            return None
        plan = takeover.plan
        delay = max(self._delays)
        age = takeover.step - plan.step if plan else self.length
        spare = delay + 1  # ticks; a slow answer varies more than a quick one
        early = age >= min(self._execute_steps, self.length - delay - spare)
        shadowing = takeover.mode is Mode.TAKEOVER and takeover.wants_plan()
        if not (early or shadowing or (driving and not takeover.can_drive)):
            return None
        self._asked = dict(zip(_STAMP, (episode, self._takeovers, takeover.step, now), strict=True))
        committed = plan.actions[age:] if plan and driving and takeover.can_drive else None
        return {
            "type": "ask",
            **self._asked,
            "observations": history.rows.tobytes(),
            "committed": committed,
            "delay": delay,
            "version": plan.weight_version if plan else None,
        }

    def accept(self, chunk: Message, takeover: Takeover, size: int, now: float) -> None:
        """A late, repeated or misshapen chunk is dropped, and so is one from before a takeover."""
        asked = self._asked
        if not asked or any(chunk.get(key) != asked[key] for key in _STAMP):
            return
        self.refusal, actions = chunk.get("refusal"), chunk.get("actions")
        if self.refusal:
            return  # the request stays open, which spaces out the next
        self._asked = None
        self._delays.append(max(1, takeover.step - asked["step"]))
        in_time = now - asked["observed_at"] < self.length * self._period
        if in_time and isinstance(actions, np.ndarray) and actions.shape[1:] == (size,):
            takeover.offer(Plan(asked["step"], actions[: self.length], int(chunk["version"])))
