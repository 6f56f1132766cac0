"""Runs a bundle: observations in, chunks of actions out."""

import math
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from setfleet.core.arrays import Array, Rows
from setfleet.core.errors import FormatError, InputError
from setfleet.core.history import History
from setfleet.core.records import Plan
from setfleet.core.risk import Assessment, Calibration
from setfleet.policy.bundle import Bundle
from setfleet.policy.compiling import BackgroundCompiler
from setfleet.policy.diffusion import DiffusionPolicy
from setfleet.policy.graphs import Graphed, Traced
from setfleet.policy.hardware import choose_hardware
from setfleet.policy.joining import Join, guides
from setfleet.policy.weights import load_weights
from setfleet.settings import Compute

_LOSS_TIMES = 16


class _Sampler(nn.Module):
    """The part of planning that takes tensors and gives one, and so can be recorded."""

    def __init__(self, policy: DiffusionPolicy, guided: bool, ranks: bool) -> None:
        super().__init__()
        self.policy, self._guides, self._ranks = policy, 2 * guided, ranks

    def forward(self, noise: Tensor, *inputs: Tensor) -> Tensor:
        """From noise (B, candidates, T, D). Each row is a flat chunk, then any margin and features."""
        policy, count = self.policy, noise.shape[1]
        guide = inputs[: self._guides]
        condition = policy.encode(*inputs[self._guides :]).repeated(count)
        guide = tuple(part.repeat_interleave(count, dim=0) for part in guide) if count > 1 else guide
        chunks = policy.sample(condition, noise.flatten(0, 1), guide)
        if not policy.scorer:
            return chunks.flatten(1)
        margins = policy.margins(chunks, condition)
        rows = torch.cat([chunks.flatten(1), margins[:, None], condition.features], dim=1)
        if count == 1 or not self._ranks:
            return rows[::count]
        best = margins.view(-1, count).argmax(dim=1)
        return torch.take_along_dim(rows.unflatten(0, (-1, count)), best[:, None, None], dim=1)[:, 0]


def _assessments(
    output: Array, chunks: Array, steps: Sequence[int], calibration: Calibration | None
) -> list[Assessment]:
    margins, features = output[:, chunks[0].size], output[:, chunks[0].size + 1 :]
    columns: list[Iterable[Any]] = [steps, chunks, features, margins.tolist()]
    if calibration:
        columns += [*calibration.memory.recall(features), repeat(calibration.scale)]
    return list(map(Assessment, *columns))


class Planner:
    """A trained policy. Training, evaluation and `setfleet.load_policy` all plan through this class."""

    def __init__(self, bundle: Bundle, compute: Compute = Compute(), ranks: bool = True) -> None:
        """Unless it `ranks`, it draws `settings.candidates` chunks and takes the first."""
        self._ranks = ranks
        self.spec = bundle.spec
        self.settings = bundle.settings
        self.hardware = choose_hardware(compute, bundle.settings)
        with torch.random.fork_rng(devices=[]):  # the initial weights are discarded
            self._policy = DiffusionPolicy(bundle.spec, bundle.settings, self.hardware)
        self._policy.for_planning().to(self.hardware.device)
        self._shapes = {name: tuple(tensor.shape) for name, tensor in self._policy.state_dict().items()}
        self.swap(bundle)
        self.compiler = BackgroundCompiler([self._policy], trained=False)
        self._samplers = self._new_samplers()

    def swap(self, bundle: Bundle) -> None:
        """Takes on new weights, or raises `FormatError` and keeps the old ones."""
        bundle.verify(self.spec)
        if bundle.settings != self.settings:
            raise FormatError(f"weight version {bundle.version} belongs to another network")
        if self._shapes != {name: array.shape for name, array in bundle.weights.items()}:
            raise FormatError(f"weight version {bundle.version} is incomplete")
        load_weights(self._policy, bundle.weights)
        self.weight_version, self.calibration = bundle.version, bundle.calibration

    def new_history(self) -> History:
        return History(self.spec, self.settings.history)

    def plan(self, observations: Sequence[Mapping[str, ArrayLike]], seed: int | None = None) -> Array:
        """The next actions (steps, action size), given an episode's observations so far, oldest first.

        Execute the first `settings.execute_steps` of them, then plan again.
        """
        history = self._history_of(observations)
        plans: list[Plan] = self.plan_batch([history], [secrets.randbits(63) if seed is None else seed], [0])
        return plans[0].actions

    def plan_batch(
        self, histories: list[History], seeds: list[int], steps: list[int], joins: Sequence[Join | None] = ()
    ) -> list[Plan]:
        """One plan for each robot, from its history, its episode's seed and its present step."""
        packed = b"".join(history.rows.tobytes() for history in histories)  # far faster than joining records
        observations = np.frombuffer(packed, self.spec.observation_dtype).reshape(len(histories), -1)
        output = self._sample(observations, zip(seeds, steps, strict=True), joins)
        chunks = self._chunks_of(output)
        actions = self.spec.action.denormalise(chunks[:, self.settings.past_actions :])
        assessed = (
            _assessments(output, chunks, steps, self.calibration) if self.settings.scorer else repeat(None)
        )
        return list(map(Plan, steps, actions, repeat(self.weight_version), assessed))

    def chunks(
        self, observations: Rows, seeds: Iterable[Sequence[int]], joins: Sequence[Join | None] = ()
    ) -> Array:
        """Normalised, (B, T, D). A row's noise does not depend on which others share the batch."""
        return self._chunks_of(self._sample(observations, seeds, joins))

    def score(self, observations: Sequence[Mapping[str, ArrayLike]], actions: ArrayLike) -> float:
        """The scorer's margin for what `plan` takes and gives. Low is suspicious."""
        chunk = np.asarray(actions, np.float32)
        past = self.settings.past_actions
        if chunk.shape != (shape := (self.settings.horizon - past, self.spec.action.size)):
            raise InputError(f"the actions have shape {chunk.shape}, but a chunk has {shape}")
        whole = np.pad(chunk, ((past, 0), (0, 0)), "edge")
        return float(self.score_batch(self._history_of(observations).rows[None], whole[None])[0])

    @torch.inference_mode()
    def score_batch(self, observations: Rows, actions: Array) -> Array:
        """For histories (B, history) and whole chunks (B, T, D), in physical units."""
        policy = self._policy
        if not policy.scorer:
            raise InputError("this policy has no scorer; train on from it with --init to add one")
        chunks = policy.tensor(self.spec.action.normalise(actions))
        return policy.margins(chunks, policy.condition(observations)).cpu().numpy()

    @torch.inference_mode()
    def other_signals(self, observations: Rows, chunks: Array) -> dict[str, Array]:
        """What else might tell of trouble: a chunk's size, and the policy's training loss on it."""
        policy = self._policy
        generator = torch.Generator().manual_seed(0)
        condition = policy.condition(observations)
        clean = policy.tensor(chunks)
        loss = torch.zeros_like(clean[:, 0, 0])
        for time in torch.linspace(0, len(policy.alpha) - 1, _LOSS_TIMES).long():
            noise = torch.randn(clean.shape, generator=generator).to(clean)
            times = time.repeat(len(clean)).to(clean.device)
            prediction = policy(policy.add_noise(clean, noise, times), times, condition)
            wanted = clean if self.settings.prediction == "sample" else noise
            loss += (prediction - wanted).square().mean(dim=(1, 2)) / _LOSS_TIMES
        magnitude = policy.relative(clean, condition).norm(dim=2).mean(dim=1)
        return {"magnitude": magnitude.cpu().numpy(), "denoising_loss": loss.cpu().numpy()}

    def _history_of(self, observations: Sequence[Mapping[str, ArrayLike]]) -> History:
        if isinstance(observations, Mapping) or not observations:
            raise InputError("give a list of one or more observations, oldest first")
        history = self.new_history()
        for observation in observations[-self.settings.history :]:
            history.push(observation)
        return history

    def _chunks_of(self, output: Array) -> Array:
        shape = self._policy.chunk_shape
        return output[:, : math.prod(shape)].reshape(-1, *shape)

    @torch.inference_mode()
    def _sample(
        self, observations: Rows, seeds: Iterable[Sequence[int]], joins: Sequence[Join | None]
    ) -> Array:
        if self.compiler.switch_if_ready():
            self._samplers = self._new_samplers()
        policy = self._policy
        settings = self.settings
        guided = any(joins)
        shape = settings.candidates, *policy.chunk_shape
        noise = [np.random.default_rng(seed).standard_normal(shape, np.float32) for seed in seeds]
        guide = guides(joins, self.spec.action, settings.horizon, settings.past_actions) if guided else ()
        inputs = (*map(policy.tensor, (np.array(noise), *guide)), *policy.upload(observations))
        return self._samplers[guided](*inputs).cpu().numpy()

    def _new_samplers(self) -> list[Callable[..., Tensor]]:
        """Without a guide, and with one."""
        samplers = [_Sampler(self._policy, guided, self._ranks) for guided in (False, True)]
        if self.hardware.is_gpu:
            return list(map(Graphed, samplers))
        if self.hardware.bf16 or self.hardware.compile:
            return [*samplers]
        if self.settings.is_large:  # tracing its whole loop would take seconds
            self._policy.traced_denoiser = Traced(self._policy.denoiser)
            return [*samplers]
        return list(map(Traced, samplers))
