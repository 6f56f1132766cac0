"""Carries out what people decide while a run goes on: rollbacks, retractions and rewinds."""

from setfleet.core.errors import FormatError
from setfleet.deploy.versions import Versions
from setfleet.learner.state import LearnerState
from setfleet.system.loop.context import RunContext
from setfleet.system.loop.feeding import REPLAY
from setfleet.system.loop.learning import LEARNER
from setfleet.system.storage.checkpoints import CheckpointStore


class Undoing:
    def __init__(self, run: RunContext, store: CheckpointStore) -> None:
        self.rewound = 0  # the id of the last rewind that the learner's state follows from
        self._run, self._store = run, store
        self._retractions = set(run.decisions.standing.retractions)
        self._pinned: int | None = None
        self._problem = ""

    def learner_state(self) -> LearnerState | None:
        """What the learner starts or restarts from. None is from nothing."""
        run = self._run
        rewinds = self._run.decisions.standing.rewinds
        checkpoint = self._store.newest()
        if not checkpoint and run.broadcast.bundle:
            raise FormatError(f"the learner cannot restart: {run.folder.checkpoints} is empty")
        self.rewound = max(rewinds, default=0)
        if checkpoint and checkpoint.rewound < self.rewound:
            checkpoint = self._store.newest_before(rewinds)
            updates = checkpoint.learner.position.updates if checkpoint else 0
            run.journal.note(f"the learner goes back to update {updates}, before the retracted steps")
            first = checkpoint.learner.bundle.version + 1 if updates and checkpoint else 1
            self._withdraw(first, run.broadcast.retire())
        return checkpoint.learner if checkpoint else None

    def follow(self) -> bool:
        """Returns whether the learner was rewound."""
        run, standing = self._run, self._run.decisions.standing
        try:
            run.decisions.refresh()
            self._follow_pin(standing.pinned)
        except FormatError as error:
            if str(error) != self._problem:
                run.journal.warn(str(error))
            self._problem = str(error)
        if self._retractions != standing.retractions.keys():
            self._retractions = set(standing.retractions)
            run.journal.note(f"retractions in force: {len(self._retractions)}; replay reads the log again")
            run.supervisor.renew(REPLAY)
        if rewinds := self.rewound < max(standing.rewinds, default=0):
            run.supervisor.renew(LEARNER)
        return rewinds

    def _withdraw(self, first: int, last: int) -> None:
        def record() -> None:
            self._run.decisions.record("withdraw", "learner", first=first, last=last)

        self._run.journal.attempt("the decisions", record)

    def _follow_pin(self, version: int | None) -> None:
        if version != self._pinned:
            run, self._pinned = self._run, version
            bundle = None if version is None else Versions(run.folder.weights, run.decisions).read(version)
            run.broadcast.pinned = bundle and run.supervisor.layout.share(bundle)
            run.journal.note(
                f"robots are pinned to version {version}" if bundle else "robots follow the learner again"
            )
