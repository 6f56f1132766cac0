"""A run and a study of any size, to time commands and pages on."""

import shutil
from contextlib import closing
from dataclasses import replace
from itertools import count
from pathlib import Path

import setfleet
from setfleet.core.files import write_json
from setfleet.replay.log import EpisodeLog
from setfleet.system.studies.folder import Manifest, Outcome, Point, Record, StudyFolder
from setfleet.system.studies.job import EFFORTS
from setfleet.system.studies.plan import plan_study, protocol_of
from setfleet.system.studies.study import read_study


def weak_run(out: Path) -> Path:
    """It fails about every other episode, as `tap detect` needs."""
    setfleet.train("lift", out=out, lockstep=True, max_updates=56)
    return out


def lengthened(run: Path, out: Path, steps: int) -> Path:
    """A copy in which the episodes come again and again."""
    shutil.copytree(run, out)
    reader = setfleet.read_log(run)
    segments = list(reader)
    assert reader.spec
    episodes = 1 + max(segment.episode for segment in segments)
    with closing(EpisodeLog(out / "episodes.log", reader.spec)) as log:
        for offset in count(episodes, episodes):
            if log.ledger.totals.steps >= steps:
                break
            log.append([replace(segment, episode=segment.episode + offset) for segment in segments])
    write_json(out / "summary.json", setfleet.status(run) | {"run": str(out)})
    return out


def study_file(path: Path, seeds: int) -> Path:
    """Two runs for each seed, so short that they show only what a sweep adds to them."""
    settings = 'task = "maze"\nmax_updates = 8\nmax_steps = 20\n'
    grid = 'method = ["sdp", "dp"]\n'
    path.write_text(f"seeds = {[*range(seeds)]}\neval_episodes = 1\n[settings]\n{settings}[grid]\n{grid}")
    return path


def finished_study(out: Path, seeds: int) -> Path:
    """With made-up results, at 20 snapshots each."""
    study = read_study(study_file(out.with_suffix(".toml"), seeds)).model_copy(update={"points": 20})
    runs, folder = plan_study(study), StudyFolder(out)
    folder.write_manifest(Manifest(name="timed", protocol=protocol_of(study), runs=[r.entry for r in runs]))
    for number, run in enumerate(runs):
        points = [
            Point(
                effort=dict.fromkeys(EFFORTS, 100 * n), success=n / (20 + number % 7), scores={}, episodes=1
            )
            for n in range(1, 21)
        ]
        outcome = Outcome(state="finished", cause="max_updates", points=points)
        folder.write_record(run.entry.name, Record(recipe=run.recipe, outcome=outcome))
    return out
