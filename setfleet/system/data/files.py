"""`setfleet data info`, `import` and `export`. Data moves an episode at a time, and pictures one by one."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from setfleet.core.errors import InputError, unknown_name
from setfleet.core.files import PathLike, sync_folder
from setfleet.core.spec import TaskSpec
from setfleet.datasets.bounds import fitted_spec, normalised
from setfleet.datasets.counting import OnProgress, Tally, reported
from setfleet.datasets.observations import Choice
from setfleet.datasets.recognising import read_dataset, recognise
from setfleet.datasets.recording import Recording
from setfleet.system.data.logs import read_log_recording, write_log_file
from setfleet.system.storage.run_folder import RunFolder
from setfleet.tasks.options import TaskOptions

_CONTROLS = ("absolute", "velocity")
_EXPORTS = ("robomimic", "sdp", "lerobot")


def open_recording(
    path: PathLike,
    *,
    control: str | None = None,
    rate_hz: float | None = None,
    keys: Sequence[str] | None = None,
    actions: str | None = None,
) -> Recording:
    """A dataset in any supported format, or a run.

    `control` and `rate_hz` win over what the file says. `keys` selects observations, and `actions`
    names an array to read in place of the usual one.
    """
    _require_one_of("control mode", control, _CONTROLS)
    if rate_hz is not None and not 0 < rate_hz < math.inf:
        raise InputError(f"the rate must be above 0, not {rate_hz}")
    recording = _open(path, Choice(keys, actions))
    if recording.missing:
        rest = ",".join(
            key for key in (*recording.vectors, *recording.images) if key not in recording.missing
        )
        way_out = f"; to do without, give its [[data]] table keys, or add --keys {rest}" if rest else ""
        raise InputError(f"{recording.path}: {'; '.join(recording.missing.values())}{way_out}")
    control = control or recording.control
    rate_hz = rate_hz or recording.rate_hz
    spec = recording.spec and replace(recording.spec, control=control or "unspecified", rate_hz=rate_hz)
    return replace(recording, control=control, rate_hz=rate_hz, spec=spec)


def write_log(recording: Recording, path: PathLike, on_progress: OnProgress | None = None) -> None:
    """The file appears whole or not at all. A recording without a spec is read twice, to fit one."""
    spec = _spec_of(recording, on_progress)
    with _staged(Path(path)) as partial:
        write_log_file(reported(recording, "writing", on_progress), spec, partial)


def data_info(
    path: PathLike,
    *,
    keys: Sequence[str] | None = None,
    actions: str | None = None,
    on_progress: OnProgress | None = None,
) -> dict[str, Any]:
    """What a dataset or run holds. Reads and checks every vector, but decodes no picture."""
    tally = Tally(_open(path, Choice(keys, actions)))
    for _ in reported(tally.recording, "reading", on_progress).read():
        pass
    return tally.figures()


def import_data(
    path: PathLike,
    out: PathLike,
    *,
    task: str | None = None,
    obs: Literal["state", "image"] | None = None,
    control: str | None = None,
    rate_hz: float | None = None,
    keys: Sequence[str] | None = None,
    actions: str | None = None,
    task_control: Literal["absolute", "velocity"] | None = None,
    mapping: str | None = None,
    on_progress: OnProgress | None = None,
) -> dict[str, Any]:
    """Writes `out`/episodes.log, and returns what it holds. With `task`, in that task's terms."""
    folder = RunFolder(out)
    if folder.log.exists() or folder.config.exists():
        raise InputError(f"{folder.path} already holds a log or a run; choose another --out")
    if task is None and (obs or task_control or mapping):
        raise InputError("--obs, --task-control and --mapping fit the data to a task, so they need --task")
    _require_one_of("kind of observation", obs, ("state", "image"))
    _require_one_of("control mode", task_control, _CONTROLS)
    recording = _with_steps(
        open_recording(path, control=control, rate_hz=rate_hz, keys=keys, actions=actions)
    )
    if task is not None:
        from setfleet.system.data.sources import fit_to_task

        recording = fit_to_task(recording, task, TaskOptions(control=task_control, obs=obs), mapping)
    tally = Tally(recording)
    write_log(tally.recording, folder.log, on_progress)
    return tally.figures() | {"path": str(folder.path), "format": "setfleet"}


def export_data(
    path: PathLike,
    out: PathLike,
    *,
    format: str,
    control: str | None = None,
    rate_hz: float | None = None,
    keys: Sequence[str] | None = None,
    actions: str | None = None,
    normalise: bool = False,
    on_progress: OnProgress | None = None,
) -> dict[str, Any]:
    """Writes a run or any readable dataset in `format`, and returns what it holds.

    With `normalise`, vectors and actions are mapped from their bounds to [-1, 1].
    """
    _require_one_of("format", format, _EXPORTS)
    target = Path(out).expanduser()
    if target.exists() and not (format == "lerobot" and target.is_dir() and not any(target.iterdir())):
        raise InputError(f"{target} already exists; choose another --out")
    recording = _with_steps(
        open_recording(path, control=control, rate_hz=rate_hz, keys=keys, actions=actions)
    )
    spec = _spec_of(recording, on_progress)
    if normalise:
        recording, spec = normalised(recording, spec)
    writer = import_module(f"setfleet.datasets.{format}_writer")
    tally = Tally(recording)
    with _staged(target) as partial:
        writer.write(reported(tally.recording, "writing", on_progress), spec, partial)
    return tally.figures() | {"path": str(target), "format": format}


def _open(path: PathLike, choice: Choice) -> Recording:
    found, kind = recognise(Path(path).expanduser())
    recording = read_log_recording(found, choice) if kind == "log" else read_dataset(found, kind, choice)
    if not (spec := recording.spec):
        return recording
    return replace(
        recording, control=spec.control if spec.control in _CONTROLS else None, rate_hz=spec.rate_hz
    )


def _with_steps(recording: Recording) -> Recording:
    if not recording.episode_count:
        raise InputError(f"{recording.path} holds no steps yet")
    return recording


def _spec_of(recording: Recording, on_progress: OnProgress | None) -> TaskSpec:
    return recording.spec or fitted_spec(reported(recording, "finding bounds", on_progress))


def _require_one_of(kind: str, given: str | None, valid: Sequence[str]) -> None:
    if given is not None and given not in valid:
        raise InputError(unknown_name(kind, given, valid))


@contextmanager
def _staged(path: Path) -> Iterator[Path]:
    """Where to write the file or folder that becomes `path` if all goes well. Otherwise nothing is left."""
    path = path.absolute()
    created = [folder for folder in path.parents if not folder.exists()]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as scratch:
            yield Path(scratch, path.name)
            Path(scratch, path.name).replace(path)
        sync_folder(path.parent)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        for folder in created:
            with suppress(OSError):  # it is not empty, if the result is in it
                folder.rmdir()
