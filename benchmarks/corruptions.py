"""The scorer against corruptions that it never trained on, over five folds of Push-T demonstrations.

python -m benchmarks.corruptions pusht_cchi_v7_replay.zarr

Each fold trains on three fifths of the episodes, sets its thresholds on a fourth and scores the fifth.
"""

import json
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np

import setfleet
from setfleet.core.arrays import Array, Rows
from setfleet.core.detection import auroc
from setfleet.datasets.recording import RecordedEpisode
from setfleet.policy.planner import Planner
from setfleet.system.data.files import open_recording, write_log
from setfleet.system.data.sources import fit_to_task
from setfleet.tasks.options import TaskOptions

_FOLDS, _FALSE_ALARMS, _PERCENTILE = 5, 0.01, 90
# Only the scorer matters here, so the policy is tiny and the scorer learns at every update.
_SCORER_ONLY: dict[str, Any] = {
    "evaluation": {"final_episodes": 0, "every": 10**9},
    "policy": {"widths": [8]},
    "help": {"train_every": 1},
    "pacing": {"batch_size": 32},
    "method": "dp",
}


def _delayed(chunks: Array, random: np.random.Generator) -> Array:
    steps = (np.arange(chunks.shape[1]) - random.integers(3, 8, (len(chunks), 1))).clip(0)
    return np.take_along_axis(chunks, steps[..., None], axis=1)


# Of normalised chunks (N, T, D), at the sizes that TAP-Score published.
CORRUPTIONS: dict[str, Callable[[Array, np.random.Generator], Array]] = {
    "scale": lambda chunks, random: chunks * random.choice([0.5, 0.7, 1.5, 2.0], (len(chunks), 1, 1)),
    "bias": lambda chunks, random: chunks + random.normal(0, 0.3, chunks[:, :1].shape),
    "stuck": lambda chunks, random: chunks[:, :1].repeat(chunks.shape[1], axis=1),
    "delay": _delayed,
}


def _windows(episode: RecordedEpisode, policy: Planner) -> tuple[Rows, Array]:
    """Every history whose chunk lies within the episode, and that chunk."""
    steps = np.arange(len(episode) - policy.settings.horizon + 1)[:, None]
    seen = np.empty(len(episode), policy.spec.observation_dtype)
    for key, values in episode.vectors.items():
        seen[key] = values
    chunks = policy.spec.action.normalise(episode.sent[steps + np.arange(policy.settings.horizon)])
    return seen[(steps + np.arange(1 - policy.settings.history, 1)).clip(0)], chunks


def _reach(seen: Rows, chunks: Array, policy: Planner) -> Array:
    """The log of each chunk's mean distance from the pusher."""
    pusher = policy.spec.action.normalise(seen["pusher_position"][:, -1:])
    return np.asarray(np.log(np.linalg.norm(chunks - pusher, axis=2).mean(axis=1) + 1e-6))


def _suspicion(
    episodes: list[RecordedEpisode], policy: Planner, random: np.random.Generator, usual: float
) -> dict[tuple[str, str, str], Array]:
    """By detector, level and kind of chunk. "motion" is how far a chunk's reach is from `usual`."""
    found: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    for seen, clean in (_windows(episode, policy) for episode in episodes):
        kinds = {"clean": clean} | {name: spoil(clean, random) for name, spoil in CORRUPTIONS.items()}
        drawn = random.integers(len(CORRUPTIONS), size=len(clean))  # one kind for each step, as published
        kinds["mixed"] = np.stack([kinds[name] for name in CORRUPTIONS])[drawn, np.arange(len(clean))]
        for kind, chunks in kinds.items():
            margins = policy.score_batch(seen, policy.spec.action.denormalise(chunks))
            motion = _reach(seen, chunks, policy)
            magnitude = np.linalg.norm(chunks, axis=2).mean(axis=1)
            for detector, scores in {
                "tap": -margins,
                "magnitude": magnitude,
                "motion": abs(motion - usual),
            }.items():
                found[detector, "chunk", kind] += scores.tolist()
                found[detector, "episode", kind].append(float(np.percentile(scores, _PERCENTILE)))
    return {key: np.array(scores) for key, scores in found.items()}


@click.command(help=__doc__)
@click.argument("path")
@click.option("--updates", default=4000)
def main(path: str, updates: int) -> None:
    recording = fit_to_task(open_recording(path), "pusht", TaskOptions(), None)
    episodes = list(recording.read())
    random = np.random.default_rng(0)
    figures = defaultdict(list)
    for fold in range(_FOLDS):
        scored, held, *rest = (episodes[(fold + n) % _FOLDS :: _FOLDS] for n in range(_FOLDS))
        trained = [episode for part in rest for episode in part]
        with tempfile.TemporaryDirectory() as scratch:
            write_log(
                replace(recording, read=trained.__iter__, episode_count=len(trained)),
                data := Path(scratch, "fold.log"),
            )
            run = Path(scratch, "run")
            setfleet.train("pusht", out=run, lockstep=True, data=data, max_updates=updates, **_SCORER_ONLY)
            policy = setfleet.load_policy(run)
        usual = float(
            np.median(np.concatenate([_reach(*_windows(episode, policy), policy) for episode in trained]))
        )
        scores, calibration = (_suspicion(part, policy, random, usual) for part in (scored, held))
        for (detector, level, kind), values in scores.items():
            threshold = np.quantile(calibration[detector, level, "clean"], 1 - _FALSE_ALARMS, method="higher")
            figures[detector, level, kind].append(
                (auroc(values, scores[detector, level, "clean"]), float(np.mean(values > threshold)))
            )
    for (detector, level, kind), folds in sorted(figures.items()):
        area, flagged = np.mean(folds, axis=0).round(4)
        click.echo(
            json.dumps({"detector": detector, "per": level, "kind": kind, "auroc": area, "flagged": flagged})
        )


if __name__ == "__main__":
    main()
