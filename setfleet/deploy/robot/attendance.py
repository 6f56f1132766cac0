"""Who has the robot, and whether its policy must wait for a person."""

from setfleet.deploy.robot.steering import Input, Seat
from setfleet.deploy.wire import Message

LOST = "lost its operator"
UNATTENDED = "waits for an operator"


class Attendance:
    def __init__(self, attended: bool) -> None:
        self.is_required = attended  # then the policy drives only while somebody watches
        self.remote: Seat | None = None
        self.local: Seat | None = None  # somebody beside the robot, who comes first
        self.paused: str | None = None  # until a person resumes it, or takes over and lets go

    @property
    def seats(self) -> list[Seat]:
        return [seat for seat in (self.local, self.remote) if seat]

    @property
    def engaged(self) -> Seat | None:
        return next((seat for seat in self.seats if seat.input.engaged), None)

    @property
    def reason_to_wait(self) -> str | None:
        return self.paused or (UNATTENDED if self.is_required and not self.seats else None)

    def hear(self, message: Message, now: float) -> None:
        """Of the gateway's messages about leases. Only the current lease counts."""
        seat, lease = self.remote, message["lease"]
        if message["type"] == "lease":
            self.leave(cleanly=False)
            self.remote = Seat(str(message["operator"]), lease, now)
            self.remote.let_go()
        elif seat and seat.lease == lease and message["type"] == "release":
            self.leave(cleanly=bool(message["cleanly"]))
        elif seat and seat.lease == lease:
            self.check(now)  # so that input which was held up cannot cover the silence before it
            seat.hear(Input(**message["input"]), message["sequence"], now)

    def check(self, now: float) -> None:
        """Silence means hold, never a return to the policy."""
        for seat in self.seats:
            if seat.is_lost(now):
                seat.let_go()
                self.paused = self.paused or LOST
                self.local = None if seat is self.local else self.local

    def let_go(self) -> None:
        for seat in self.seats:
            seat.let_go()

    def leave(self, cleanly: bool) -> None:
        if self.remote and not cleanly:
            self.paused = self.paused or LOST
        self.remote = None
