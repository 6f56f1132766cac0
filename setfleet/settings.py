"""The sections of a run's configuration. Each component receives only its own.

The defaults are nearly the `fast` preset; `docs/configuration.md` describes every key.
"""

from typing import Annotated, Literal, NamedTuple, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError

Count = Annotated[int, Field(ge=1, le=10**9)]
CountOrZero = Annotated[int, Field(ge=0, le=10**9)]
Steps = Annotated[int, Field(ge=1, le=1024)]
Width = Annotated[int, Field(ge=8, le=16384, multiple_of=8)]
BatchSize = Annotated[int, Field(ge=1, le=65536)]
Amount = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Precision = Literal["auto", "fp32", "bf16"]
Decay = Annotated[float, Field(ge=0, lt=1)]


def _one_complaint(value: object, check: ValidatorFunctionWrapHandler) -> object:
    try:
        return check(value)
    except ValidationError:
        raise PydanticCustomError("share", 'It must be a number from 0 to 1, or "auto"') from None


ShareOrAuto = Annotated[Share | Literal["auto"], WrapValidator(_one_complaint)]


class Compute(NamedTuple):
    """Where and how a network runs. What is left open is chosen by `setfleet.policy.hardware`."""

    device: str = "cpu"
    precision: Precision = "auto"
    compile: bool | None = None


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _no_switch_for_a_number(cls, value: object, info: ValidationInfo) -> object:
        annotation = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and annotation not in (bool, bool | None):
            raise PydanticCustomError("switch", "This setting is not a switch")
        return value


class PolicySettings(Section):
    """Everything that decides what a set of weights means. Stored with them."""

    network: Literal["mlp", "local", "unet"] = "mlp"
    # MLP: the hidden width of each residual block. U-Net: the channels of each level.
    widths: Annotated[tuple[Width, ...], Field(min_length=1, max_length=16)] = (256, 256)
    prediction: Literal["sample", "epsilon"] = "sample"
    anchored: bool = True
    offset_scale: Positive = 1.0
    history: Steps = 2
    horizon: Steps = 16
    past_actions: CountOrZero = 0
    execute_steps: Steps = 4
    diffusion_steps: Steps = 100
    inference_steps: Steps = 10
    spacing: Literal["trailing", "leading"] = "trailing"
    encoder: Literal["small", "resnet18", "resnet18-imagenet"] = "small"
    image_history: Steps = 1
    crop: CountOrZero = 8
    scorer: bool = False  # as in files from before there was one; `fast` has it
    candidates: Annotated[int, Field(ge=1, le=64)] = 1

    @property
    def window_shape(self) -> tuple[int, int, int]:
        return self.history, self.horizon, self.image_history

    @property
    def last_sampling_time(self) -> int:
        return 0 if self.spacing == "leading" else round(self.diffusion_steps / self.inference_steps) - 1

    @property
    def is_large(self) -> bool:
        """Whether arithmetic outweighs overheads, so that a GPU, bf16, compiling or more threads pay."""
        return self.network == "unet" or self.encoder != "small" or max(self.widths) >= 1024

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.past_actions + self.execute_steps > self.horizon:
            most = self.horizon - self.past_actions
            raise ValueError(f"execute_steps is {self.execute_steps}, but horizon leaves room for {most}")
        if self.candidates > 1 and not self.scorer:
            raise ValueError("candidates are ranked by the scorer, so they need scorer = true")
        if self.image_history > self.history:
            raise ValueError("image_history cannot exceed history")
        if self.inference_steps > self.diffusion_steps:
            raise ValueError("inference_steps cannot exceed diffusion_steps")
        if (self.anchored or self.offset_scale != 1) and self.prediction != "sample":
            raise ValueError('anchored and offset_scale need prediction = "sample"')
        if self.network == "unet" and self.horizon % 2 ** (len(self.widths) - 1):
            raise ValueError("each U-Net level after the first halves the horizon, which must stay whole")
        return self


class CameraSettings(Section):
    noise: Amount = 0.0
    blur: Annotated[float, Field(ge=0, le=100)] = 0.0
    occlusion: Share = 0.0
    occlusion_size: Share = 0.25


class TeacherSettings(Section):
    name: str = "scripted"
    threshold: Amount = 0.1
    watch_every: Steps = 2
    takeover_steps: Count = 8
    rest_steps: CountOrZero = 0
    shadow_steps: Steps = 2
    replan_when_watched: bool = False
    noise: Amount = 0.0
    direction_error: Annotated[float, Field(ge=0, le=180)] = 0.0
    max_scale: Amount = 0.0
    partial: bool = False
    execute_noise: bool = True
    reaction_steps: CountOrZero = 0
    lapses: Share = 0.0
    lapse_steps: Count = 10


class SetSettings(Section):
    radius_ratio: ShareOrAuto = 0.1
    demonstration_radius: Share = 0.01
    windows: Literal["every-taught-step", "fully-taught"] = "every-taught-step"
    capacity: Count = 60_000
    fresh_share: Share = 0.25


class LearnerSettings(Section):
    targets: Literal["projection", "snap"] = "projection"
    target_time: CountOrZero = 30
    targets_per_window: Steps = 1
    learning_rate: Amount = 2e-3
    final_learning_rate: Amount = 2e-4
    warmup_updates: CountOrZero = 20
    decay_updates: Count = 3000
    restart_decay: bool = False
    betas: tuple[Decay, Decay] = (0.9, 0.99)
    epsilon: Positive = 1e-8
    weight_decay: Amount = 1e-6
    average: Decay = 0.99
    autoencoder: Amount = 0.2
    encoder_weights: str | None = None
    freeze_encoder: bool = False


class DataSource(Section):
    """Recorded episodes, or the corrections that one teacher gives during the run."""

    path: str | None = None
    teacher: str | None = None
    weight: Annotated[float, Field(ge=0, le=1e9)] = 1.0
    t_min: CountOrZero | None = None
    t_max: CountOrZero | None = None
    annotation: str | None = None
    episodes: Count | None = None
    play: bool = False
    mapping: str | None = None
    # What a file may not say about itself.
    control: Literal["absolute", "velocity"] | None = None
    rate_hz: Positive | None = None
    keys: tuple[str, ...] | None = None
    actions: str | None = None

    @property
    def name(self) -> str:
        return self.path or f"teacher {self.teacher}"

    @property
    def is_restricted(self) -> bool:
        return self.t_max is not None or bool(self.t_min or self.annotation)

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if (self.path is None) == (self.teacher is None):
            raise ValueError("a source needs either a path or a teacher")
        for key in self.model_dump(exclude_defaults=True) if self.teacher is not None else ():
            if key not in ("teacher", "weight", "t_min", "t_max"):
                raise ValueError(f"{key} describes a file, not a teacher")
        return self


class PacingSettings(Section):
    batch_size: BatchSize = 128
    updates_per_step: Amount = 0.25
    updates_per_window: Amount = 0.5
    updates_per_episode: CountOrZero = 0
    episode_batch_size: BatchSize = 64
    min_windows: Count = 16
    max_backlog: CountOrZero = 48

    @model_validator(mode="after")
    def _earns_credit(self) -> Self:
        if not (self.updates_per_step or self.updates_per_window or self.updates_per_episode):
            raise ValueError(
                "no update would ever be made; to switch learning off, set the learning rate to 0"
            )
        return self


class EvaluationSettings(Section):
    every: Count = 500
    episodes: Annotated[int, Field(ge=1, le=1000)] = 10
    confirm_episodes: Count = 60
    final_episodes: CountOrZero = 20


class HelpSettings(Section):
    false_alarms: Annotated[float, Field(ge=0.001, le=0.5)] = 0.05
    train_every: Count = 4
    proposals: bool = False
    allocation: Literal["risk", "random", "round-robin"] = "risk"
    min_lease: Count = 16
    switch_steps: CountOrZero = 4
    audits: Share = 0.02


class GatewaySettings(Section):
    host: str = "127.0.0.1"
    certificate: str | None = None
    key: str | None = None
    insecure: bool = False
    origins: tuple[str, ...] = ()
    max_connections: Annotated[int, Field(ge=1, le=4096)] = 256
    max_drift: Amount = 0.15
    on_outage: Literal["continue", "hold"] = "continue"


class RecoverySettings(Section):
    checkpoint_seconds: Positive = 5.0
    keep_checkpoints: Annotated[int, Field(ge=2, le=10**6)] = 3
    max_restarts: CountOrZero = 20
    call_seconds: Positive = 4.0
    start_seconds: Positive = 300.0
