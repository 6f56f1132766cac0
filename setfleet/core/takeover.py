"""Decides who drives a robot on each tick. Does no I/O, so it serves simulated and real robots alike."""

from setfleet.core.arrays import Array
from setfleet.core.records import Mode, Plan


class Takeover:
    """The state of one episode. Each tick: `offer` a plan if `wants_plan`, read `proposal`, then `advance`.

    The policy keeps planning while a teacher drives, so that a- is known beside a+. Those plans start
    from poses that the teacher has since left, so on release the robot holds until it has a plan from
    an observation made after the teacher's last move.
    """

    def __init__(self, execute_steps: int, shadow_steps: int) -> None:
        self.mode = Mode.HOLD
        self.step = 0
        self.held = False  # on the last tick
        self.plan: Plan | None = None
        self._execute_steps = execute_steps
        self._shadow_steps = shadow_steps
        self._taught_steps = 0  # of the takeover in progress
        self._fresh_from = 0  # plans from earlier steps are never executed

    def wants_plan(self, shadowed: bool = False) -> bool:
        """If `shadowed`, plans come as often while the policy drives as during a takeover."""
        if self.mode is Mode.FAULT:
            return False
        if self.plan is None or self.proposal() is None:
            return True
        if self.mode is Mode.TAKEOVER:
            return self._taught_steps % self._shadow_steps == 0
        interval = min(self._shadow_steps, self._execute_steps) if shadowed else self._execute_steps
        return self.plan.step < self._fresh_from or self.step - self.plan.step >= interval

    def offer(self, plan: Plan) -> None:
        """Keeps whichever plan comes from the later observation."""
        if self.plan is None or plan.step >= self.plan.step:
            self.plan = plan

    def proposal(self) -> Array | None:
        """a-: the newest plan's entry for this step, if it reaches that far."""
        if self.plan is None or not 0 <= self.step - self.plan.step < len(self.plan.actions):
            return None
        action: Array = self.plan.actions[self.step - self.plan.step]
        return action

    @property
    def can_drive(self) -> bool:
        """Whether the policy has an action for this step, from an observation that still holds."""
        return self._is_fresh and self.proposal() is not None

    @property
    def has_run_out(self) -> bool:
        return self._is_fresh and self.proposal() is None

    def advance(self, teacher_engaged: bool, held: bool = False) -> Mode:
        """Returns who drives this tick, and moves on to the next. If `held`, the policy may not."""
        self.held = held
        self.mode = self._decide(teacher_engaged)
        self.step += 1
        self._taught_steps = self._taught_steps + 1 if self.mode is Mode.TAKEOVER else 0
        if held or self.mode is Mode.TAKEOVER:
            self._fresh_from = self.step
        return self.mode

    def skip(self, ticks: int) -> None:
        """For ticks that a robot has missed."""
        self.step += max(0, ticks)

    def fault(self) -> None:
        """Nobody drives again in this episode."""
        self.mode = Mode.FAULT

    def _decide(self, teacher_engaged: bool) -> Mode:
        if self.mode is Mode.FAULT:
            return Mode.FAULT
        if teacher_engaged:
            return Mode.TAKEOVER
        return Mode.AUTONOMOUS if self.can_drive and not self.held else Mode.HOLD

    @property
    def _is_fresh(self) -> bool:
        return self.plan is not None and self.plan.step >= self._fresh_from
