"""Whether the robot may move at all, and the reset that begins an episode."""

import logging
from concurrent.futures import Future
from threading import Thread

from setfleet.core.errors import describe
from setfleet.deploy.robot.driver import Driver
from setfleet.deploy.robot.memory import Memory

logger = logging.getLogger("setfleet")


class Arming:
    """A stop or a fault is latched on disk. Only an operator's order to arm clears it."""

    def __init__(self, driver: Driver, memory: Memory, arm_at_start: bool) -> None:
        self.latched = memory.latched
        self.armed = False
        self.wanted = arm_at_start and not self.latched  # it arms once the pose has been checked
        self.refusal: str | None = None
        self.owes_a_hold = False  # the driver has failed to, so the robot may still be moving
        self._driver, self._memory = driver, memory
        self._reset: Future[None] | None = None
        self._reset_cut_short = False

    @property
    def reason(self) -> str:
        """For not moving."""
        return "; ".join(filter(None, (self.latched or "not armed", self.refusal)))

    @property
    def resetting(self) -> bool:
        return self._reset is not None and not self._reset.done()

    def hold(self) -> None:
        """Never raises. It also cuts a reset short, which is then made again."""
        self._reset_cut_short = True
        try:
            self._driver.hold()
            self.owes_a_hold = False
        except Exception as error:
            self.owes_a_hold = True
            self._latch(f"fault: the driver failed to hold: {describe(error)}"[:300])

    def stop(self, reason: str) -> None:
        self.hold()
        self._latch(reason)

    def _latch(self, reason: str) -> None:
        self.armed, self.wanted, self.refusal = False, False, None
        if not self.latched:
            self.latched = reason
            logger.warning(reason)
            try:
                self._memory.latch(reason)
            except OSError as error:
                logger.warning(f"cannot store why: {error.strerror}")

    def try_to_arm(self, problem: str | None) -> None:
        """A refused order is not kept, or the robot would start by itself once the problem is gone."""
        problem = "the driver does not hold" if self.owes_a_hold else problem
        self.wanted = False
        self.refusal = problem and f"cannot arm: {problem}"
        if problem:
            logger.warning(self.refusal)
        else:
            self._memory.unlatch()
            self.armed, self.latched = True, None

    def reset_is_done(self) -> bool:
        """Starts a reset, or looks after the one in progress. Raises what the driver raised."""
        if self._reset and self._reset.done():
            finished, self._reset = self._reset, None
            if not self._reset_cut_short:
                finished.result()
                return True
        if not self._reset:
            self._reset = Future()
            self._reset_cut_short = False
            Thread(target=self._run_reset, args=(self._reset,), daemon=True).start()
        return False

    def _run_reset(self, result: Future[None]) -> None:
        try:
            self._driver.reset()
            result.set_result(None)
        except Exception as error:
            result.set_exception(error)
