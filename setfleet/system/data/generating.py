"""`setfleet data generate`: demonstrations by a task's scripted expert."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from setfleet.core.errors import InputError
from setfleet.core.files import PathLike
from setfleet.core.records import Outcome
from setfleet.core.seeds import Stream, derive_seed
from setfleet.datasets.counting import OnProgress
from setfleet.datasets.demonstrating import demonstrate
from setfleet.datasets.recording import RecordedEpisode, Recording
from setfleet.system.configuration.config import resolve
from setfleet.system.data.files import write_log
from setfleet.system.storage.run_folder import RunFolder
from setfleet.system.trials.testing import unseen_seeds
from setfleet.tasks.catalogue import find_task, task_spec


def generate_data(
    task: str,
    out: PathLike,
    episodes: int = 50,
    variant: str | None = None,
    seed: int = 0,
    obs: str | None = None,
    control: str | None = None,
    on_progress: OnProgress | None = None,
) -> dict[str, Any]:
    """Writes them as `data import` does. Episodes in which the expert fails are kept, and marked so."""
    unseen_seeds(episodes, seed)  # has the same limits
    options = replace(resolve({"task": task, "obs": obs, "control": control}).task_options, variant=variant)
    spec = task_spec(task, options)
    folder = RunFolder(out)
    lengths = []
    outcomes = []
    if folder.path.is_file() or any(folder.path.glob("*")):
        raise InputError(f"{folder.path} is not an empty folder; choose another --out")

    def read() -> Iterator[RecordedEpisode]:
        robot = find_task(task).make_robot(options)
        for number in range(episodes):
            episode = demonstrate(robot, spec, derive_seed(Stream.DEMONSTRATING, seed, bool(variant), number))
            lengths.append(len(episode))
            outcomes.append(episode.outcome)
            yield episode

    sizes = {key: box.size for key, box in spec.observations.items()}
    recording = Recording(
        folder.path, "setfleet", episodes, read, sizes, spec.images, spec.action.size, spec=spec
    )
    write_log(recording, folder.log, on_progress)
    return {
        "out": str(folder.path),
        "episodes": episodes,
        "steps": sum(lengths),
        "successes": outcomes.count(Outcome.SUCCESS),
    }
