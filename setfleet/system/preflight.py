"""Everything that can be refused before a run starts."""

from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

from setfleet.core import plugins
from setfleet.core.errors import InputError, unknown_name
from setfleet.core.files import read_toml
from setfleet.core.spec import RECORDED, TaskSpec
from setfleet.deploy.gateway.access import listen
from setfleet.deploy.robot.spec_file import read_spec
from setfleet.deploy.wire import MAX_BYTES
from setfleet.policy.bundle import Bundle
from setfleet.replay.log import LogReader
from setfleet.settings import CameraSettings
from setfleet.system.components import choose_table, open_metrics
from setfleet.system.configuration import config as configs
from setfleet.system.configuration.config import RunConfig
from setfleet.system.configuration.presets import HUMAN
from setfleet.system.data.inheriting import inherited_sources
from setfleet.system.data.source_checks import check_sources, recorded_spec, with_task_of_data
from setfleet.system.data.sources import open_source
from setfleet.system.pretrained import encoder_weights
from setfleet.system.processes.cluster import require_reachable
from setfleet.system.runs import read_bundle, read_mentor
from setfleet.system.storage.run_folder import RunFolder
from setfleet.tasks.catalogue import BUILT_IN, task_spec
from setfleet.tasks.opengl import choose_backend
from setfleet.tasks.pusht.task import PUSHT

_FOR_ANY_TEACHER = ("name", "shadow_steps", "replan_when_watched")
_ADDABLE = {"scorer", "candidates"}  # to the weights of --init
_MESSAGE_OVERHEAD = 2**18  # bytes, for what a request holds beside its observations
_SMALLEST_CROP = 16  # pixels


@dataclass(frozen=True)
class RunPlan:
    config: RunConfig
    spec: TaskSpec
    mentor: Bundle | None = None  # the trained policy that teaches, if one does


def plan_new_run(given: configs.Layer) -> RunPlan:
    described = read_spec(given["spec"]) if isinstance(given.get("spec"), str) else None
    if described:
        if given.get("task", described.name) != described.name:
            raise InputError("give either a TASK or --spec, not both")
        given = configs.merged(given, {"task": described.name})
    if given.get("data") and "task" not in given:
        given = with_task_of_data(given)
    config = configs.resolve(given)
    for file in (source for source in config.data if source.path):
        open_source(file)  # to refuse it now, if it cannot be read
        if file.mapping:
            plugins.load("mapping", file.mapping)  # also so that a cluster is sent its module
    source = read_bundle(config.init) if config.init else None
    inherited: dict[str, Any] = {"policy": source.settings.model_dump(exclude={"scorer"})} if source else {}
    origin = config.init or (config.data[0].path if config.is_offline else None)
    if origin and config.task == PUSHT.name and (earlier := RunFolder(origin).config).exists():
        inherited["step_limit"] = read_toml(earlier).get("step_limit", True)
    if source and source.spec.name == config.task and "data" not in given:
        inherited["data"] = inherited_sources(config)
    if config.task == RECORDED:
        described = source.spec if source else recorded_spec(config)
    if source and source.spec.name == config.task and not described:
        control = source.spec.control if config.task in BUILT_IN else None
        given = configs.merged({"control": control, "obs": "image" if source.spec.images else "state"}, given)
    spec = described or task_spec(
        config.task, configs.resolve(given).task_options, source.spec if source else None
    )
    chosen = {
        "obs": "image" if spec.images else None,
        "control": None if spec.control == "unspecified" else spec.control,
    }
    config = configs.resolve(configs.merged(given, chosen), inherited)
    if source:
        spec.require_same(source.spec, str(config.init))
        for key, (theirs, ours) in configs.differences(source.settings, config.policy):
            if key not in _ADDABLE:
                raise InputError(
                    f"policy.{key} is {ours!r}, but the weights of {config.init} have {theirs!r}"
                )
    _check(config, spec)
    encoder_weights(config, spec)
    return RunPlan(config, spec, _find_mentor(config, spec))


def plan_resumed_run(folder: RunFolder, given: configs.Layer) -> RunPlan:
    config = configs.resolve_resumed(read_toml(folder.config), given)
    logged = LogReader(folder.log).spec if folder.log.exists() else None
    if config.has_simulator:
        spec = task_spec(config.task, config.task_options, logged)
    else:
        spec = logged or (read_spec(config.spec) if config.spec else recorded_spec(config))
    _check(config, spec)
    return RunPlan(config, spec, read_mentor(folder) or _find_mentor(config, spec))


def _check(config: RunConfig, spec: TaskSpec) -> None:
    choose_table(config)
    for kind, name in (("method", config.method), ("teacher", config.teacher.name)):
        if plugins.is_reference(name) and not callable(plugins.load(kind, name)):
            raise InputError(f"{kind} {name!r} must be a function or a class")
    if plugins.is_reference(config.teacher.name):
        preset = configs.resolve({key: getattr(config, key) for key in ("task", "preset", "obs", "control")})
        for key, _ in configs.differences(preset.teacher, config.teacher):
            if key not in _FOR_ANY_TEACHER:
                raise InputError(
                    f"teacher.{key} would have no effect on your own teacher, {config.teacher.name}"
                )
    check_sources(config, spec)
    if config.realtime and not spec.rate_hz:
        raise InputError("realtime needs the task's rate; give its Task a rate_hz")
    if config.camera != CameraSettings() and not spec.images:
        raise InputError("[camera] settings need a task with images; add --obs image")
    for key, size in spec.images.items():
        if min(size) - config.policy.crop < _SMALLEST_CROP:
            raise InputError(
                f"image {key!r}, less policy.crop, must be at least {_SMALLEST_CROP} pixels each way"
            )
    if config.teacher.name == HUMAN and config.robots and config.task not in BUILT_IN:
        raise InputError(
            "only a built-in task can be a fake arm; for your own, add --robots 0 and connect a driver"
        )
    if config.tensorboard and not find_spec("tensorboardX"):
        raise InputError("tensorboard needs tensorboardX: pip install '.[tensorboard]' in a clone")
    if endpoint := open_metrics(config):
        endpoint.close()
    if config.port is not None:
        listen(config.gateway, config.port).close()
        if config.policy.history * spec.observation_dtype.itemsize > MAX_BYTES - _MESSAGE_OVERHEAD:
            raise InputError(
                f"{config.policy.history} observations exceed a message's {MAX_BYTES // 2**20} MiB; "
                "lower policy.history, or the size of the pictures"
            )
    if config.address:
        require_reachable(config.address)
    elif spec.images and config.has_simulator and config.task in BUILT_IN.keys() - {PUSHT.name}:
        choose_backend()


def _find_mentor(config: RunConfig, spec: TaskSpec) -> Bundle | None:
    name = config.teacher.name
    if name in ("scripted", HUMAN) or plugins.is_reference(name):
        return None
    if not RunFolder(name).path.exists():
        raise InputError(
            unknown_name("teacher", name, ["scripted", HUMAN, "module:attribute", "a run folder"])
        )
    mentor = read_bundle(name)
    # The robots report their state even when the pupil sees only cameras, so a teacher may use either.
    needs = replace(config.task_options, obs=config.obs if mentor.spec.images else "state")
    task_spec(config.task, needs, mentor.spec).require_same(mentor.spec, f"the teacher {name}")
    return mentor
