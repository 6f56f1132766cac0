"""`setfleet data annotate`: at which diffusion times poor data can stand in for good."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from setfleet.core.errors import InputError
from setfleet.core.files import PathLike, read_toml, write_atomically, writing
from setfleet.policy import tensor_file
from setfleet.replay.log import LogReader
from setfleet.replay.mixture import NoiseWindows
from setfleet.replay.stored import StoredWindows
from setfleet.system.configuration.config import merged
from setfleet.system.data.sources import READING_KEYS, Annotation, stage_sources
from setfleet.system.preflight import plan_new_run
from setfleet.system.storage.run_folder import RunFolder

_FEWEST_EPISODES = 2  # one to train the classifier on, and one to hold out
_SHARING = 4  # neighbouring windows are nearly the same, so this many share one verdict
_FILE_KEYS = ("episodes", "mapping", *READING_KEYS)


def annotate(
    path: PathLike,
    good: PathLike,
    task: str | None = None,
    out: PathLike | None = None,
    config: PathLike | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """`t_min` and `t_max` for the source at `path`. `out` gets them for each of its steps.

    `config` and `settings` are those of the run to be, and its `[[data]]` tables say how to read the two.
    """
    given = merged(read_toml(config) if config else {}, settings, {"task": task})
    tables = [table for table in given.get("data", []) if isinstance(table, dict) and "path" in table]
    described = {
        Path(table["path"]).resolve(): {k: table[k] for k in _FILE_KEYS if k in table} for table in tables
    }
    sources = [{"path": one, **described.get(Path(one).resolve(), {})} for one in (good, path)]
    if out and not (out := Path(out).expanduser()).parent.is_dir():
        raise InputError(f"cannot write {out}: its folder does not exist")
    if out and Path(out).exists() and tensor_file.kind_of(Path(out)) != "annotation":
        raise InputError(f"{out} exists and is no annotation; choose another --out")
    plan = plan_new_run({**given, "data": sources})
    policy = plan.config.policy
    with tempfile.TemporaryDirectory() as scratch:
        stage_sources(folder := RunFolder(scratch), plan.config, plan.spec)
        from setfleet.learner.annotation import Chunks, find_windows

        chunks = []
        for number in range(len(sources)):
            store = StoredWindows(plan.spec, policy, plan.config.sets)
            for segment in LogReader(folder.source_log(number)):
                store.add(segment)
            whole = np.flatnonzero(store.steps_left >= policy.horizon)  # padding would look like a jolt
            picked = whole[:: _SHARING if number else 1]
            if len(np.unique(store.episodes[picked])) < _FEWEST_EPISODES:
                least = f"{_FEWEST_EPISODES} taught episodes of over {policy.horizon} steps"
                raise InputError(f"{(good, path)[number]} needs at least {least}")
            chunks.append(Chunks(store.rows["centre"][picked], store.episodes[picked]))
        found = find_windows(chunks[0], chunks[1], policy, plan.config.seed)
        if out:
            nearest = np.searchsorted(store.steps[picked][1:], np.arange(store.total_steps), "right")
            windows = NoiseWindows(*(edge[nearest].astype(np.int16) for edge in (found.t_min, found.t_max)))
            with writing(Path(out)):
                write_atomically(Path(out), Annotation.of(windows, policy, folder.source_log(1)).encode())
    return {
        "t_min": found.source_t_min,
        "t_max": found.source_t_max,
        "t_min_quartiles": np.percentile(found.t_min, [25, 50, 75]).tolist(),
        "t_max_quartiles": np.percentile(found.t_max, [25, 50, 75]).tolist(),
        "accuracy": round(found.accuracy, 3),
        "annotation": str(out) if out else None,
    }
