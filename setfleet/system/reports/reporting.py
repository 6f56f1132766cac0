"""`setfleet report`, and the report that every run writes at its end."""

import csv
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from setfleet.core.arrays import Array, Rows
from setfleet.core.errors import describe
from setfleet.core.files import PathLike, write_atomically, writing
from setfleet.deploy.decisions import Decisions
from setfleet.deploy.monitoring.charts import Correction
from setfleet.deploy.monitoring.page import page_path
from setfleet.replay.log import LogReader
from setfleet.system.configuration.config import RunConfig
from setfleet.system.reports.digest import Example, digest
from setfleet.system.reports.page import Contents, render
from setfleet.system.runs import read_bundle, read_config, status
from setfleet.system.storage.journal import logger
from setfleet.system.storage.run_folder import RunFolder, Summary
from setfleet.system.trials.testing import film_policy, unseen_seeds

Sampler = Callable[[Rows], Array | None]  # (B, history) observations -> (B, T, D) normalised chunks
_SAMPLES = 8  # for each correction
_NOTABLE = ("stop", "promote", "rollback", "unpin", "retract", "restore", "reject")
_WITHOUT_FILM = "To add a film, run: setfleet report"


def report(run: PathLike, out: PathLike | None = None, film: bool = True) -> str:
    """Writes a run's report, by default into its folder, and returns the path. The run may still be going."""
    folder = RunFolder(run)
    summary = status(run)
    path = page_path(out or folder.report)
    config = read_config(folder)

    def sample(observations: Rows) -> Array | None:
        from setfleet.policy.planner import Planner

        seeds = ((row,) for row in range(len(observations)))
        return Planner(read_bundle(run)).chunks(observations, seeds) if folder.policy.exists() else None

    with writing(path):
        write_report(folder, config, summary, sample, _film(folder, config) if film else _WITHOUT_FILM, path)
    return str(path)


def write_report(
    folder: RunFolder,
    config: RunConfig,
    summary: Summary,
    sample: Sampler,
    film: bytes | str = _WITHOUT_FILM,
    path: Path | None = None,
) -> None:
    log = LogReader(folder.log)
    decisions = Decisions(folder.decisions)
    found = digest(log, config, list(decisions.standing.retractions.values()))
    takeovers, examples = found.takeovers, found.examples
    robots = {*takeovers, *(step.robot for *steps, _ in found.contradictions.worst for step in steps)}
    names = {robot: decisions.standing.robots.get(robot, f"robot {robot}") for robot in robots}
    names = {
        robot: name if list(names.values()).count(name) == 1 else f"{name} {robot}"
        for robot, name in names.items()
    }
    chunks = sample(np.repeat([e.observations for e in examples], _SAMPLES, axis=0)) if examples else None
    corrections = {}
    for number, example in enumerate(examples):
        own = None if chunks is None else chunks[number * _SAMPLES :][:_SAMPLES, config.policy.past_actions :]
        axes, picture = _correction(example, own)
        caption = f"{names[example.robot]}, episode {example.episode}, step {example.step}; {axes}"
        corrections[caption] = picture
    contents = Contents(
        summary,
        _columns(folder.results),
        _columns(folder.progress),
        {names[robot]: taught for robot, taught in takeovers.items()},
        corrections,
        found.contradictions,
        found.rules,
        names,
        [entry for entry in decisions.entries if entry["what"] in _NOTABLE],
        config.to_toml(),
        log.problems,
        film,
    )
    write_atomically(path or folder.report, render(contents), durable=False)


def _correction(example: Example, chunks: Array | None) -> tuple[str, Correction]:
    """In the two of the first three dimensions, usually the position, along which the teacher moved most."""
    taught, proposed, radii = example.balls
    samples = np.empty((0, *taught.shape)) if chunks is None else chunks[:, : len(taught)]
    if taught.shape[1] == 1:
        steps = np.linspace(-1, 1, len(taught))[:, None]
        paths = [
            np.concatenate(np.broadcast_arrays(steps, one), axis=-1) for one in (taught, proposed, samples)
        ]
        return "against time", Correction(paths[0], paths[1], np.nan_to_num(radii), paths[2])
    x, y = shown = sorted(np.argsort(-np.ptp(taught[:, :3], axis=0))[:2].tolist())
    picture = Correction(taught[:, shown], proposed[:, shown], np.nan_to_num(radii), samples[..., shown])
    return f"axes {x}, {y}", picture


def _columns(path: Path) -> dict[str, Array]:
    """NaN where a cell is empty or no number. A row that a crash has cut short is left out."""

    def number(cell: str) -> float:
        try:
            return float(cell)
        except ValueError:
            return np.nan

    lines = path.read_text("utf-8-sig", errors="replace").splitlines() if path.exists() else []
    header, *rows = list(csv.reader(lines)) or [[]]
    whole = [row for row in rows if len(row) == len(header)]
    return {name: np.array([number(row[column]) for row in whole]) for column, name in enumerate(header)}


def _film(folder: RunFolder, config: RunConfig) -> bytes | str:
    if not config.has_simulator:
        return "No film: this run has no simulator."
    with tempfile.TemporaryDirectory() as scratch:
        try:
            film_policy(
                path := Path(scratch, "film.mp4"),
                config,
                read_bundle(folder.path),
                None,
                unseen_seeds(1, 0),
                False,
            )
        except Exception as error:  # the rest of the report does not depend on it
            logger.warning(note := f"No film: {describe(error)}")
            return note
        return path.read_bytes()
