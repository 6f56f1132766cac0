"""Turns a robot's steps into windows: an observation history and the set of chunks desired after it.

Each position of the chunk gets a ball, in normalised coordinates:

    taught step               centre a+      radius r |a+ - a-|, or a fixed one without an a-
    step the teacher let pass centre as sent radius the teacher's tolerance
    any other step            centre as sent radius infinite

The first row is the desired set of Set-Supervised Diffusion Policy. The other two let a takeover
shorter than the chunk give windows too.
"""

from typing import NamedTuple

import numpy as np

from setfleet.core.arrays import Array, Rows
from setfleet.core.batches import window_dtype
from setfleet.core.records import Cursor, Mode, Outcome, Segment, step_dtype
from setfleet.core.spec import TaskSpec
from setfleet.replay.radii import RadiusRule, taught_balls
from setfleet.settings import PolicySettings, SetSettings


class Arrival(NamedTuple):
    number: int  # among those that were read together
    segment: Segment
    rule: RadiusRule


class Windows(NamedTuple):
    rows: Rows
    cursors: list[Cursor]  # of each window's newest observation
    completed_at: Array  # the robot's time at each window's last step
    completed_by: Array  # the number of the segment that completed each window
    teachers: list[str]  # of each window's first step

    def where(self, chosen: Array) -> "Windows":
        places = np.flatnonzero(chosen).tolist()
        cursors = [self.cursors[n] for n in places]
        teachers = [self.teachers[n] for n in places]
        return Windows(
            self.rows[chosen], cursors, self.completed_at[chosen], self.completed_by[chosen], teachers
        )


class WindowBuilder:
    """Follows one robot. Given their radius rules, it does not matter how steps were cut into segments."""

    def __init__(
        self, spec: TaskSpec, policy: PolicySettings, sets: SetSettings, plain_radius: float = 0.0
    ) -> None:
        """`plain_radius` is that of a taught step with no a-."""
        self._plain_radius = plain_radius
        self._box = spec.action
        self._sets = sets
        self._dtype = window_dtype(spec, *policy.window_shape)
        self._step_dtype = step_dtype(spec)
        self._past_actions = policy.past_actions
        self._history_offsets = np.arange(1 - policy.history, 1)
        self._chunk_offsets = np.arange(policy.horizon) - policy.past_actions
        self._look_back = max(policy.history - 1, policy.past_actions)
        self._episode = -1
        self._pending = b""  # packed steps that unfinished windows need; bytes join faster than records
        self._arrivals: list[int] = []  # the number of each pending step's segment
        self._teachers: list[str] = []  # of each pending step
        self._rules: list[RadiusRule] = []  # of each pending step
        self._first_step = 0  # of `_pending`
        self._next_step = 0  # the first whose window is not yet decided

    def add(self, arrivals: list[Arrival]) -> list[Windows]:
        """Takes gapless segments in order, and returns the windows that they complete."""
        built = []
        for number, segment, rule in arrivals:
            if segment.episode != self._episode:
                built.append(self._build(Outcome.ABORTED, number))
                self._episode = segment.episode
            self._pending += segment.steps.tobytes()
            self._arrivals += [number] * len(segment.steps)
            self._teachers += [segment.teacher] * len(segment.steps)
            self._rules += [rule] * len(segment.steps)
            if segment.outcome is not Outcome.RUNNING:
                built.append(self._build(segment.outcome, number))
        built.append(self._build(Outcome.RUNNING, arrivals[-1].number))
        return [windows for windows in built if windows]

    def _build(self, outcome: Outcome, number: int) -> Windows | None:
        steps = np.frombuffer(self._pending, self._step_dtype)
        first = self._first_step
        arrivals, teachers, rules = [*self._arrivals, number], self._teachers, self._rules
        begin = self._next_step - first
        stop = len(steps)
        if outcome is Outcome.RUNNING:
            stop = max(begin, stop - int(self._chunk_offsets[-1]))
            keep = max(0, stop - self._look_back)
            self._first_step, self._next_step = first + keep, first + stop
        else:
            keep = len(steps)
            self._first_step = 0
            self._next_step = 0
        self._pending = steps[keep:].tobytes()
        self._arrivals, self._teachers, self._rules = self._arrivals[keep:], teachers[keep:], rules[keep:]

        taught = steps["mode"] == Mode.TAKEOVER.value
        starts = begin + np.flatnonzero(taught[begin:stop])
        wanted = starts[:, None] + self._chunk_offsets
        chunks = wanted.clip(0, len(steps) - 1)
        # After a success the last action is repeated; after any other end, nothing is known.
        unknown = (wanted >= len(steps)) & (outcome is not Outcome.SUCCESS)
        if self._sets.windows == "fully-taught":
            whole = (taught[chunks] & ~unknown & (wanted >= 0)).all(axis=1)
            starts, chunks, unknown = starts[whole], chunks[whole], unknown[whole]
        if not len(starts):
            return None

        centres, radii, rejected = self._balls(steps, taught, rules)
        rows = np.empty(len(starts), self._dtype)
        seen = rows["observation"]
        past = (starts[:, None] + self._history_offsets).clip(0)
        for key in seen.dtype.names or ():
            seen[key] = steps["observation"][key][past[:, -seen[key].shape[1] :]]
        rows["centre"], rows["rejected"] = centres[chunks], rejected[chunks]
        rows["radius"] = np.where(unknown, np.inf, radii[chunks])
        rows["radius"][:, : self._past_actions] = 0  # already executed, so not the policy's to choose
        cursors = [Cursor(self._episode, first + start) for start in starts.tolist()]
        completed_by = np.take(arrivals, starts + self._chunk_offsets[-1], mode="clip")
        completed_at = steps["time"][chunks[:, -1]]
        return Windows(rows, cursors, completed_at, completed_by, [teachers[n] for n in starts.tolist()])

    def _balls(self, steps: Rows, taught: Array, rules: list[RadiusRule]) -> tuple[Array, Array, Array]:
        """Each step's centre (steps, D), radius (steps,) and rejected action (steps, D)."""
        wanted, proposed, radii = taught_balls(steps, self._box, rules)
        centres = np.where(taught[:, None], wanted, self._box.normalise(steps["sent"]).clip(-1, 1))
        paired = taught & np.isfinite(radii)
        let_pass = np.where(steps["mode"] == Mode.AUTONOMOUS.value, steps["tolerance"], np.inf)
        rejected = np.where(paired[:, None], proposed.clip(-1, 1), centres).astype(np.float16)
        return centres, np.where(paired, radii, np.where(taught, self._plain_radius, let_pass)), rejected
