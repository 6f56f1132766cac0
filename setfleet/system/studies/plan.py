"""Everything that can be refused before a study starts, and which of its runs are already done."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from setfleet.core.errors import FormatError, InputError
from setfleet.system.configuration.config import RunConfig, differences, merged, resolve
from setfleet.system.configuration.presets import HUMAN
from setfleet.system.preflight import RunPlan, plan_new_run
from setfleet.system.studies.folder import Entry, Outcome, Protocol, Recipe, StudyFolder
from setfleet.system.studies.job import budgets
from setfleet.system.studies.study import Study, Variant, variants

_NEVER = 10**9  # updates between evaluations
_UNATTENDED = "a study's runs are unattended and side by side"
_RULED_OUT = {
    "address": "give the cluster as --address",
    "spec": "a study needs a simulator",
    "port": _UNATTENDED,
    "metrics_port": _UNATTENDED,
}


@dataclass(frozen=True)
class PlannedRun:
    entry: Entry
    config: RunConfig  # without the `init` that `entry.after` stands for
    recipe: Recipe


def protocol_of(study: Study) -> Protocol:
    return Protocol(
        eval_episodes=study.eval_episodes,
        eval_seed=study.eval_seed,
        points=study.points,
        point_episodes=study.point_episodes or study.eval_episodes,
    )


def plan_study(study: Study) -> list[PlannedRun]:
    """Seed by seed, so that a sweep that is cut short has something to say about every line."""
    checked: dict[str, RunPlan] = {}
    runs: dict[str, PlannedRun] = {}
    found = variants(study)
    for variant in found:
        parent = checked[variant.after.run_name(0)] if variant.after else None
        try:
            checked[variant.place.run_name(0)] = _check(variant, parent, study.points)
        except InputError as error:
            raise InputError(f"{variant.place.label}: {error}") from error
    for seed in study.seeds:
        for variant in found:
            config = checked[variant.place.run_name(0)].config.model_copy(update={"seed": seed})
            after = variant.after.run_name(seed) if variant.after else None
            entry = Entry(place=variant.place, seed=seed, task=config.task, after=after)
            if entry.name in runs:
                raise InputError(f"{variant.place.label} is in the grid twice")
            recipe = Recipe(
                settings=config.model_dump(mode="json", exclude_none=True),
                protocol=protocol_of(study),
                after=runs[after].recipe if after else None,
            )
            runs[entry.name] = PlannedRun(entry, config, recipe)
    return list(runs.values())


def finished_runs(runs: list[PlannedRun], folder: StudyFolder) -> dict[str, Outcome]:
    """By name. Refuses results that the study, as it is now, would not give."""
    finished = {}
    for run in runs:
        name = run.entry.name
        try:
            record = folder.read_record(name)
        except FormatError as error:
            raise FormatError(f"{error}; delete it, and that run is done again") from None
        if record and record.outcome.state == "finished":
            for change in _changes(record.recipe, run.recipe):
                raise InputError(
                    f"{run.entry.label} has finished with other settings: {change}; undo that, "
                    f"rename the line, choose another --out, or delete {folder.record_path(name).parent}"
                )
            finished[name] = record.outcome
    return finished


def _check(variant: Variant, parent: RunPlan | None, points: int) -> RunPlan:
    for key in _RULED_OUT.keys() & variant.settings.keys():
        raise InputError(f"{key} cannot be set: {_RULED_OUT[key]}")
    if "task" not in variant.settings:
        resolve({**variant.settings, "task": ""})  # a misspelt key is the likelier cause
        raise InputError('no task given; put task = "can" under [settings]')
    if parent and "init" in variant.settings:
        raise InputError("give either after or init, not both")
    settings = merged({"lockstep": True, "threads": 1}, _inherited(parent, variant), variant.settings)
    given = resolve(settings)
    if given.teacher.name == HUMAN:
        raise InputError(f"teacher.name cannot be {HUMAN!r}: {_UNATTENDED}")
    if not given.has_simulator:
        raise InputError("a study needs a task with a simulator, to evaluate in")
    if points > 1 and not budgets(dict(given)):
        raise InputError("points needs a budget to divide, such as max_teacher_steps")
    # The study evaluates, so a run does so itself only in order to stop early.
    own_evaluation = {"final_episodes": 0, "every": None if given.stop_at_success else _NEVER}
    settings = merged({"evaluation": own_evaluation}, settings)
    plan = plan_new_run(settings)
    if parent and variant.after:
        plan.spec.require_same(parent.spec, variant.after.label)
        for key, (theirs, ours) in differences(parent.config.policy, plan.config.policy):
            raise InputError(f"policy.{key} is {ours!r}, but {variant.after.label} has {theirs!r}")
    return plan


def _inherited(parent: RunPlan | None, variant: Variant) -> dict[str, Any]:
    """What `init` will bring, once there are weights to take it from."""
    if not parent:
        return {}
    same_task = parent.config.task == variant.settings["task"]
    keys = {"policy", "obs", "control", "step_limit"} if same_task else {"policy"}
    return parent.config.model_dump(include=keys)


def _changes(before: Recipe, now: Recipe) -> Iterator[str]:
    # Resolved again, so that a setting that is newer than the result counts as left at its default.
    settings = differences(resolve(before.settings), resolve(now.settings))
    for key, (old, new) in (*settings, *differences(before.protocol, now.protocol)):
        yield f"{key} was {old!r} and is now {new!r}"
    if before.after and now.after:
        yield from (f"in the run that it comes after, {text}" for text in _changes(before.after, now.after))
    elif before.after or now.after:
        yield "after was added or removed"
