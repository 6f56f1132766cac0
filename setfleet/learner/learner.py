"""Trains the policy on batches of desired sets."""

import copy
import math
import statistics
import time
from collections import deque
from typing import NamedTuple

import numpy as np
import torch

from setfleet.core.arrays import Array, Rows
from setfleet.core.batches import Batch, Position
from setfleet.core.errors import RunError
from setfleet.core.seeds import Stream, derive_seed
from setfleet.core.spec import TaskSpec
from setfleet.learner.autoencoder import Decoders
from setfleet.learner.losses import Loss, LossFunction
from setfleet.learner.scoring import Scoring
from setfleet.learner.state import LearnerReport, LearnerState
from setfleet.learner.targets import DesiredSets, Targets, project, snap
from setfleet.policy.bundle import Bundle
from setfleet.policy.compiling import BackgroundCompiler
from setfleet.policy.diffusion import Condition, DiffusionPolicy
from setfleet.policy.encoders import freeze
from setfleet.policy.hardware import choose_hardware
from setfleet.policy.schedule import make_scheduler
from setfleet.policy.tensor_file import checksum
from setfleet.policy.weights import export_weights, load_weights
from setfleet.settings import Compute, HelpSettings, LearnerSettings, PolicySettings

MAX_SKIPS_IN_A_ROW = 10
_GENTLE_UPDATES = 1000
_MOMENTS = ("step", "exp_avg", "exp_avg_sq")  # AdamW's state for each parameter
# Exports take at most this share of the time. Passing one on copies it twice more, so all three fit in 4%.
_EXPORT_SHARE = 0.04 / 3


class _Uploaded(NamedTuple):
    observed: list[torch.Tensor]
    sets: DesiredSets
    seed: int
    play: list[torch.Tensor] | None
    scored: torch.Tensor | None  # the rows that the scorer learns from, if it does this time


def learning_rate(settings: LearnerSettings, update: int) -> float:
    """A linear warm-up, then a cosine from the peak down to the final rate."""
    if settings.restart_decay:
        update %= settings.decay_updates
    floor = min(settings.final_learning_rate, settings.learning_rate)
    if update < settings.warmup_updates:
        height = update / settings.warmup_updates
    else:
        span = max(1, settings.decay_updates - settings.warmup_updates)
        height = (1 + math.cos(math.pi * min(1.0, (update - settings.warmup_updates) / span))) / 2
    return floor + height * (settings.learning_rate - floor)


class Learner:
    def __init__(
        self,
        spec: TaskSpec,
        policy: PolicySettings,
        settings: LearnerSettings,
        loss: LossFunction,
        seed: int,
        compute: Compute = Compute(),
        pretrained: bool = False,
        helping: HelpSettings = HelpSettings(),
    ) -> None:
        self.position = Position()
        self._settings, self._loss_function, self._seed = settings, loss, seed
        self._pretrained = pretrained
        self.hardware = choose_hardware(compute, policy)
        self._scheduler = make_scheduler(policy)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derive_seed(Stream.NETWORK, seed))
            self._live = DiffusionPolicy(spec, policy, self.hardware)
            decoded = len(spec.images) if settings.autoencoder and not settings.freeze_encoder else 0
            self._decoders = Decoders(decoded).to(self.hardware.device)
        for encoder in self._live.encoders if settings.freeze_encoder else ():
            freeze(encoder, policy)
        self._live.set_schedule(self._scheduler.alphas_cumprod, self._scheduler.timesteps)
        self._live.to(self.hardware.device)
        self._average = copy.deepcopy(self._live) if settings.average else self._live
        self._parameters: list[torch.Tensor] = list(self._live.parameters())
        self._averaged_parameters: list[torch.Tensor] = list(self._average.parameters())
        self._scoring = Scoring(self._live, self._average, helping, seed, settings.freeze_encoder)
        self._helpers = dict(self._decoders.named_parameters("decoders"))  # trained, but in no bundle
        self._trained = dict(self._live.named_parameters()) | self._helpers
        self._optimiser = torch.optim.AdamW(
            self._trained.values(),
            betas=settings.betas,
            eps=settings.epsilon,
            weight_decay=settings.weight_decay,
            fused=True,
        )
        self._generator = torch.Generator(self._live.alpha.device)
        self.compiler = BackgroundCompiler(list({self._live, self._average}), trained=True)
        self._skips_in_a_row = 0
        self._next_export = 0.0
        self._export_seconds: deque[float] = deque(maxlen=4)  # several, so that one stall sets no pace
        self._idle_since = time.monotonic()

    def train(self, batches: list[Batch], always_export: bool = True) -> LearnerReport:
        """Makes one update per batch. A repeated call makes none, and reports the same weights.

        Unless `always_export`, the weights are reported only as often as their size allows.
        """
        started = time.monotonic()
        self.compiler.switch_if_ready()
        due = [batch for batch in batches if batch.after.updates > self.position.updates]
        if due and due[0].after.updates > self.position.updates + 1:
            due = []  # sent to the learner before this one, which had come further
        losses = self._update_all(due)
        trained = time.monotonic()
        bundle = None
        if (losses or not due) and (always_export or trained >= self._next_export):
            bundle = self.export()
            self._export_seconds.append(time.monotonic() - trained)
            self._next_export = trained + min(self._export_seconds) / _EXPORT_SHARE
        idle = started - self._idle_since
        self._idle_since = time.monotonic()
        radii = due[-1].windows["radius"] if due else np.empty(0)
        shares = [share for _, share in losses if share is not None]
        return LearnerReport(
            position=self.position,
            bundle=bundle,
            first_uses=[use for batch in batches for use in batch.first_uses],
            loss=statistics.fmean(value for value, _ in losses) if losses else None,
            inside_share=statistics.fmean(shares) if shares else None,
            set_radius=float(radii[np.isfinite(radii)].mean()) if losses else None,
            skipped=len(due) - len(losses),
            idle_seconds=idle,
            update_seconds=trained - started,
            export_seconds=self._idle_since - trained,
        )

    def export(self) -> Bundle:
        if (policy := self._average).scorer:
            policy.scorer.embed_examples()
        weights = export_weights(policy)
        updates = self.position.updates
        return Bundle(
            policy.spec,
            policy.settings,
            weights,
            checksum(weights),
            updates,
            calibration=self._scoring.calibration,
        )

    @torch.inference_mode()
    def imagine(self, observations: Rows) -> Array:
        """One normalised chunk for each history, from the averaged weights."""
        policy = self._average
        noise = np.random.default_rng(0).standard_normal((len(observations), *policy.chunk_shape))
        return policy.sample(policy.condition(observations), policy.tensor(noise)).cpu().numpy()

    def save(self) -> LearnerState:
        training = {f"live/{name}": array for name, array in export_weights(self._live).items()}
        training |= {
            f"live/{name}": p.detach().to("cpu", copy=True).numpy() for name, p in self._helpers.items()
        }
        for name, parameter in self._trained.items():
            for moment, tensor in self._optimiser.state.get(parameter, {}).items():
                training[f"{moment}/{name}"] = tensor.to("cpu", copy=True).numpy()
        return LearnerState(self.export(), training, self.position)

    def restore(self, state: LearnerState) -> None:
        """With no training state, starts from the bundle's weights and a new optimiser."""
        self.position = state.position
        own = export_weights(self._average)
        stored = state.training
        weights = {name: state.bundle.weights.get(name, own[name]) for name in own}  # a scorer may be new
        self._scoring.calibration = state.bundle.calibration if self._average.scorer else None
        load_weights(self._average, weights)
        load_weights(self._live, {name: stored.get(f"live/{name}", weights[name]) for name in weights})
        for name, parameter in self._helpers.items():
            if f"live/{name}" in stored:
                parameter.data.copy_(torch.tensor(stored[f"live/{name}"]))
        moments = {
            index: {moment: torch.tensor(stored[f"{moment}/{name}"]) for moment in _MOMENTS}
            for index, name in enumerate(self._trained)
            if f"step/{name}" in stored
        }
        self._optimiser.load_state_dict({**self._optimiser.state_dict(), "state": moments})

    def adopt_encoders(self, weights: dict[str, Array]) -> None:
        for policy in (self._live, self._average):
            load_weights(policy, export_weights(policy) | weights)

    def _update_all(self, batches: list[Batch]) -> list[tuple[float, float | None]]:
        """The loss and inside share of each update that was not skipped."""
        losses = []
        uploads = map(self._upload, batches)
        uploaded = next(uploads, None)
        for batch in batches:
            assert uploaded
            loss = self._differentiate(uploaded)
            uploaded = next(uploads, None)  # while a GPU is still busy with the gradient
            if self._step(loss):
                losses.append(
                    (loss.value.item(), None if (share := loss.inside_share) is None else share.item())
                )
            self.position = batch.after
            self._scoring.calibrate_if_due(batch)
        return losses

    def _upload(self, batch: Batch) -> _Uploaded:
        policy, windows, copies = self._live, batch.windows, self._settings.targets_per_window
        seed = derive_seed(Stream.UPDATE, self._seed, batch.after.updates - 1)
        crops = np.random.default_rng(seed) if policy.spec.images else None
        centre, radius, rejected = (
            policy.tensor(windows[key].repeat(copies, axis=0)) for key in ("centre", "radius", "rejected")
        )
        times = None if batch.times is None else self.hardware.upload(batch.times.repeat(copies))
        observed = policy.upload(windows["observation"], crops)
        play = None
        if batch.play is not None and self._decoders.each:
            play = policy.upload(batch.play[:, None].repeat(policy.settings.history, axis=1), crops)
        sets = DesiredSets(centre, radius[..., None], rejected, times)
        return _Uploaded(observed, sets, seed, play, self._scoring.rows_of(batch, copies, seed))

    def _differentiate(self, batch: _Uploaded) -> Loss:
        for parameter in self._trained.values():
            parameter.grad = None
        self.compiler.begin_update()
        self._generator.manual_seed(batch.seed)
        encoded = self._live.encode(*batch.observed)
        condition = encoded.repeated(self._settings.targets_per_window)
        loss = self._loss_function(self._live, condition, batch.sets, self._generator, self._draw_targets)
        loss = loss if isinstance(loss, Loss) else Loss(loss)
        if not isinstance(loss.value, torch.Tensor) or loss.value.ndim or not loss.value.requires_grad:
            raise RunError("the loss must be a scalar tensor that depends on the policy's weights")
        total = loss.value
        if batch.play:
            played = self._live.encode(*batch.play)
            errors = self._decoders(encoded.features, batch.observed) + self._decoders(
                played.features, batch.play
            )
            total = total + self._settings.autoencoder * errors
        if (rows := batch.scored) is not None:
            total = total + self._scoring.loss(condition.rows(rows), batch.sets.rows(rows), self._generator)
        total.backward()
        return loss

    def _step(self, loss: Loss) -> bool:
        """False if the update was skipped."""
        update = self.position.updates
        gradients = [p.grad for p in self._parameters if p.grad is not None]
        if not math.isfinite(torch.stack([loss.value.detach(), *torch._foreach_norm(gradients)]).sum()):
            self._skips_in_a_row += 1
            if self._skips_in_a_row >= MAX_SKIPS_IN_A_ROW:
                raise RunError(f"the loss was not finite in {MAX_SKIPS_IN_A_ROW} updates in a row")
            return False
        self._skips_in_a_row = 0
        # A random start is best forgotten quickly. Pretrained weights are not, while the table is small.
        care = min(1.0, (update + 1) / _GENTLE_UPDATES) ** 2 if self._pretrained else 1.0
        self._optimiser.param_groups[0]["lr"] = care * learning_rate(self._settings, update)
        self._optimiser.step()
        if self._average is not self._live:
            decay = min(self._settings.average, 1.0 if self._pretrained else (1 + update) / (10 + update))
            with torch.no_grad():
                torch._foreach_lerp_(self._averaged_parameters, self._parameters, 1 - decay)
        return True

    def _draw_targets(self, condition: Condition, sets: DesiredSets, generator: torch.Generator) -> Targets:
        time = self._settings.target_time
        if self._settings.targets == "snap":
            return snap(self._average, condition, sets, time, generator, self._scheduler)
        return project(self._average, condition, sets, time, generator)
