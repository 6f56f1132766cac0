"""A run's configuration: the preset, overridden by the config file, overridden by flags."""

import os
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import BaseModel, Field, ValidationError, field_validator, model_validator

from setfleet.core import plugins
from setfleet.core.errors import InputError, unknown_name
from setfleet.core.spec import RECORDED
from setfleet.settings import (
    CameraSettings,
    Compute,
    Count,
    CountOrZero,
    DataSource,
    EvaluationSettings,
    GatewaySettings,
    HelpSettings,
    LearnerSettings,
    PacingSettings,
    PolicySettings,
    Positive,
    Precision,
    RecoverySettings,
    Section,
    SetSettings,
    TeacherSettings,
)
from setfleet.system.configuration.complaints import explain
from setfleet.system.configuration.presets import (
    HUMAN,
    asks_for_offline,
    deployment_layer,
    offline_layer,
    preset_layers,
)
from setfleet.tasks.options import TaskOptions

Layer = Mapping[str, Any]
METHODS = ("sdp", "dp", "dpo")
MAX_ROBOTS, _MAX_SOURCES = 4096, 256
LIMITS = (
    "stop_at_success",
    "max_episodes",
    "max_teacher_steps",
    "max_operator_steps",
    "max_updates",
    "max_seconds",
)
# These say where and how long a run goes on, not what it learns, so `--resume` may change them.
_PLACING = ("robots", "operators", "actors", "threads", "lockstep", "realtime", "address", "replay", "port")
_WATCHING = ("metrics_port", "metrics_host", "tensorboard")
_ADJUSTABLE = (*LIMITS, *_WATCHING, *_PLACING, *Compute._fields)
_ADJUSTABLE_SECTIONS = ("evaluation", "help", "gateway", "recovery")


class RunConfig(Section):
    task: str
    spec: str | None = None  # the file that describes a real robot, in place of a simulated task
    preset: Literal["fast", "paper"] = "fast"
    method: str = "sdp"
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    init: str | None = None
    obs: Literal["state", "image"] | None = None
    control: Literal["absolute", "velocity"] | None = None
    max_steps: Count | None = None
    stock: bool = False
    step_limit: bool = True
    data: Annotated[tuple[DataSource, ...], Field(max_length=_MAX_SOURCES)] = ()

    robots: Annotated[int, Field(ge=0, le=MAX_ROBOTS)] = 4
    operators: Annotated[int, Field(ge=1, le=MAX_ROBOTS)] | None = None
    actors: Annotated[int, Field(ge=1, le=MAX_ROBOTS)] | None = None
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None
    lockstep: bool = False
    realtime: bool = False
    address: str | None = None
    port: Annotated[int, Field(ge=0, le=65535)] | None = None
    metrics_port: Annotated[int, Field(ge=0, le=65535)] | None = None
    metrics_host: str = "127.0.0.1"
    tensorboard: bool = False
    replay: Literal["auto", "reverb", "memory"] = "auto"
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    precision: Precision = "auto"
    compile: bool | None = None

    stop_at_success: Annotated[float, Field(gt=0, le=1)] | None = None
    max_episodes: Count | None = None
    max_teacher_steps: Count | None = None
    max_operator_steps: Count | None = None
    max_updates: CountOrZero | None = None
    max_seconds: Positive | None = None

    policy: PolicySettings = PolicySettings()
    camera: CameraSettings = CameraSettings()
    teacher: TeacherSettings = TeacherSettings()
    sets: SetSettings = SetSettings()
    learner: LearnerSettings = LearnerSettings()
    pacing: PacingSettings = PacingSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    help: HelpSettings = HelpSettings()
    gateway: GatewaySettings = GatewaySettings()
    recovery: RecoverySettings = RecoverySettings()

    @field_validator("actors", "threads", "compile", mode="before")
    @classmethod
    def _auto_is_unset(cls, value: object) -> object:
        return None if value == "auto" else value

    @field_validator("data", mode="before")
    @classmethod
    def _a_path_is_a_source(cls, value: object) -> object:
        sources = value if isinstance(value, list | tuple) else [value]
        tables = [{"path": one} if isinstance(one, str | os.PathLike) else one for one in sources]
        return [merged(table) if isinstance(table, Mapping) else table for table in tables]

    @model_validator(mode="after")
    def _data_fits(self) -> Self:
        steps = self.policy.diffusion_steps
        teachers = [s.teacher for s in self.data if s.teacher is not None]
        for source in self.data:
            if max(source.t_min or 0, source.t_max or 0) > steps:
                raise ValueError(
                    f"t_min and t_max of {source.name} cannot exceed policy.diffusion_steps, {steps}"
                )
            if source.is_restricted and plugins.is_reference(self.method):
                raise ValueError(
                    f"your own loss draws its own times, so {source.name} cannot have t_min or t_max"
                )
        if len(set(teachers)) < len(teachers):
            raise ValueError("two [[data]] tables name the same teacher")
        if self.is_offline and not any(source.path for source in self.data):
            raise ValueError(
                "robots cannot be 0 without --data to learn from, or --port for real ones to join"
            )
        if self.is_offline and self.max_updates is None and not self.max_seconds:
            raise ValueError("a run with no robots needs --max-updates or --max-seconds")
        if self.task == RECORDED and (not self.is_offline or self.stop_at_success):
            raise ValueError("robots and --stop-at-success need a TASK")
        if self.learner.encoder_weights and self.init:
            raise ValueError("--init brings its own encoders, so leave out learner.encoder_weights")
        return self

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.method not in METHODS and not plugins.is_reference(self.method):
            raise ValueError(unknown_name("method", self.method, [*METHODS, "module:attribute"]))
        if self.operators and self.is_offline:
            raise ValueError("operators need robots; add --robots")
        if self.operators and self.help.allocation == "risk" and not self.policy.scorer:
            raise ValueError("allocating operators by risk needs policy.scorer = true, which --init can add")
        if self.max_operator_steps and not (self.operators and self.simulated_robots):
            raise ValueError("max_operator_steps counts the steps of simulated operators; add --operators")
        if self.lockstep and self.port is not None:
            raise ValueError("lockstep is exactly repeatable, which rules out real robots and people")
        if self.spec and (
            self.robots or self.stop_at_success or self.teacher.name not in ("scripted", HUMAN)
        ):
            raise ValueError(
                "--spec describes real robots; --robots, --teacher and --stop-at-success need a simulator"
            )
        if self.lockstep and self.address:
            raise ValueError("lockstep runs in one process, so it takes no address")
        if self.lockstep and (self.realtime or self.compile):
            raise ValueError("lockstep is exactly repeatable, which rules out realtime and compile")
        if self.lockstep and self.replay == "reverb":
            raise ValueError("lockstep uses the memory table, because Reverb's sampling cannot be seeded")
        if self.learner.target_time >= self.policy.diffusion_steps:
            raise ValueError("learner.target_time must be below policy.diffusion_steps")
        if self.learner.targets == "snap" and self.learner.target_time < self.policy.last_sampling_time:
            lowest = self.policy.last_sampling_time
            raise ValueError(f"the snap sampler has no step below time {lowest}; raise learner.target_time")
        if self.sets.windows == "fully-taught" and self.teacher.takeover_steps < self.policy.horizon:
            raise ValueError(
                "a takeover shorter than policy.horizon gives no fully taught window; "
                'lengthen it, or set sets.windows = "every-taught-step"'
            )
        return self

    @property
    def task_options(self) -> TaskOptions:
        return TaskOptions(self.control, self.obs, self.max_steps, self.stock, step_limit=self.step_limit)

    @property
    def has_simulator(self) -> bool:
        return not self.spec and self.task != RECORDED

    @property
    def is_offline(self) -> bool:
        return not self.robots and self.port is None

    @property
    def simulated_robots(self) -> int:
        """In actors. Those that a person teaches are fake arms, which come through the gateway."""
        return 0 if self.teacher.name == HUMAN else self.robots

    @property
    def learner_compute(self) -> Compute:
        return Compute(self.device, self.precision, False if self.lockstep else self.compile)

    @property
    def planner_compute(self) -> Compute:
        """A small network plans sooner on the CPU beside its robots."""
        return self.learner_compute if self.policy.is_large else Compute(precision=self.precision)

    @property
    def references(self) -> list[str]:
        """The `module:attribute` names of the user's own code."""
        mappings = (source.mapping for source in self.data if source.mapping)
        return list(filter(plugins.is_reference, (self.task, self.method, self.teacher.name, *mappings)))

    def to_toml(self) -> str:
        return tomli_w.dumps(self.model_dump(exclude_none=True))


def merged(*layers: Layer) -> dict[str, Any]:
    """Later layers win, key by key within each section. None means "not given"."""
    result: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            if isinstance(value, Mapping):
                below = result.get(key)
                result[key] = merged(below if isinstance(below, Mapping) else {}, value)
            elif value is not None:
                result[key] = os.fspath(value) if isinstance(value, os.PathLike) else value
    return result


def resolve(given: Layer, inherited: Layer | None = None) -> RunConfig:
    """The configuration of a new run. `inherited` comes between the preset and what is `given`."""
    chosen = (str(given.get(key)) for key in ("task", "obs", "control"))
    preset = preset_layers(str(given.get("preset", "fast")), *chosen)  # unknown names fail validation
    offline = asks_for_offline(given)
    base = merged(*preset, inherited or {}, {} if offline else deployment_layer(given))
    if offline:
        base = merged(_without_limits(merged(*preset)), offline_layer(given), inherited or {})
        if given.get("max_seconds") is None:  # no other limit would be sure to end it
            given = merged({"max_updates": base["max_updates"]}, given)
    if merged(base, given).get("port") is not None:  # a shift must not end by itself
        base = _without_limits(base)
    return _validated(_overridden(base, given))


def resolve_stored(stored: Layer, here: Layer) -> RunConfig:
    """A run's configuration, as it is to be used `here`."""
    return _validated(merged(stored, here))


def resolve_resumed(stored: Layer, given: Layer) -> RunConfig:
    opens_gateway = given.get("port") is not None and stored.get("port") is None  # so it is now a shift
    before = _validated(stored)
    after = _validated(_overridden(_without_limits(stored) if opens_gateway else stored, given))
    for key, (old, new) in differences(before, after):
        if key not in _ADJUSTABLE and key.split(".")[0] not in _ADJUSTABLE_SECTIONS:
            raise InputError(f"--resume cannot change {key} from {old!r} to {new!r}; start anew with --init")
    return after


def differences(first: BaseModel, second: BaseModel) -> Iterator[tuple[str, tuple[Any, Any]]]:
    for (key, old), (_, new) in zip(first, second, strict=True):
        if isinstance(old, BaseModel):
            yield from ((f"{key}.{inner}", values) for inner, values in differences(old, new))
        elif old != new:
            yield key, (old, new)


def _overridden(base: Layer, given: Layer) -> dict[str, Any]:
    """Any limit that is given replaces all of the base's, so `--max-seconds 600` runs for 600 seconds."""
    return merged(_without_limits(base) if any(given.get(key) is not None for key in LIMITS) else base, given)


def _without_limits(layer: Layer) -> dict[str, Any]:
    return {key: value for key, value in layer.items() if key not in LIMITS}


def _validated(values: Layer) -> RunConfig:
    try:
        return RunConfig.model_validate(values)
    except ValidationError as error:
        # A misspelt key often causes the other errors, so it comes first.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise InputError(explain(first, RunConfig)) from None
