"""Runs a bundle: observations in, chunks of actions out."""

import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from setfleet.core.arrays import Array, Rows
from setfleet.core.errors import FormatError, InputError
from setfleet.core.history import History
from setfleet.core.records import Plan
from setfleet.policy.bundle import Bundle
from setfleet.policy.compiling import BackgroundCompiler
from setfleet.policy.diffusion import DiffusionPolicy
from setfleet.policy.graphs import Graphed, Traced
from setfleet.policy.hardware import choose_hardware
from setfleet.policy.joining import Join, guides
from setfleet.policy.weights import load_weights
from setfleet.settings import Compute


class _Sampler(nn.Module):
    """The part of planning that takes tensors and gives one, and so can be recorded."""

    def __init__(self, policy: DiffusionPolicy, guided: bool) -> None:
        super().__init__()
        self.policy, self._guides = policy, 2 * guided

    def forward(self, noise: Tensor, *inputs: Tensor) -> Tensor:
        guide, observed = inputs[: self._guides], inputs[self._guides :]
        return self.policy.sample(self.policy.encode(*observed), noise, guide)


class Planner:
    """A trained policy. Training, evaluation and `setfleet.load_policy` all plan through this class."""

    def __init__(self, bundle: Bundle, compute: Compute = Compute()) -> None:
        self.spec = bundle.spec
        self.settings = bundle.settings
        self.hardware = choose_hardware(compute, bundle.settings)
        with torch.random.fork_rng(devices=[]):  # the initial weights are discarded
            self._policy = DiffusionPolicy(bundle.spec, bundle.settings, self.hardware)
        self._policy.for_planning().to(self.hardware.device)
        self.swap(bundle)
        self.compiler = BackgroundCompiler([self._policy], trained=False)
        self._samplers = self._new_samplers()

    def swap(self, bundle: Bundle) -> None:
        """Takes on new weights, or raises `FormatError` and keeps the old ones."""
        bundle.verify(self.spec)
        if bundle.settings != self.settings:
            raise FormatError(f"weight version {bundle.version} belongs to another network")
        shapes = {name: tuple(tensor.shape) for name, tensor in self._policy.state_dict().items()}
        if shapes != {name: array.shape for name, array in bundle.weights.items()}:
            raise FormatError(f"weight version {bundle.version} is incomplete")
        load_weights(self._policy, bundle.weights)
        self.weight_version = bundle.version

    def new_history(self) -> History:
        return History(self.spec, self.settings.history)

    def plan(self, observations: Sequence[Mapping[str, ArrayLike]], seed: int | None = None) -> Array:
        """The next actions (steps, action size), given an episode's observations so far, oldest first.

        Execute the first `settings.execute_steps` of them, then plan again.
        """
        if isinstance(observations, Mapping) or not observations:
            raise InputError("plan takes a list of one or more observations, oldest first")
        history = self.new_history()
        for observation in observations[-self.settings.history :]:
            history.push(observation)
        plans: list[Plan] = self.plan_batch([history], [secrets.randbits(63) if seed is None else seed], [0])
        return plans[0].actions

    def plan_batch(
        self, histories: list[History], seeds: list[int], steps: list[int], joins: Sequence[Join | None] = ()
    ) -> list[Plan]:
        """One plan for each robot, from its history, its episode's seed and its present step."""
        packed = b"".join(history.rows.tobytes() for history in histories)  # far faster than joining records
        observations = np.frombuffer(packed, self.spec.observation_dtype).reshape(len(histories), -1)
        chunks = self.chunks(observations, zip(seeds, steps, strict=True), joins)
        actions = self.spec.action.denormalise(chunks[:, self.settings.past_actions :])
        return [Plan(step, chunk, self.weight_version) for step, chunk in zip(steps, actions, strict=True)]

    @torch.inference_mode()
    def chunks(
        self, observations: Rows, seeds: Iterable[Sequence[int]], joins: Sequence[Join | None] = ()
    ) -> Array:
        """Normalised, (B, T, D). A row's noise does not depend on which others share the batch."""
        if self.compiler.switch_if_ready():
            self._samplers = self._new_samplers()
        policy, settings, guided = self._policy, self.settings, any(joins)
        noise = [
            np.random.default_rng(seed).standard_normal(policy.chunk_shape, np.float32) for seed in seeds
        ]
        guide = guides(joins, self.spec.action, settings.horizon, settings.past_actions) if guided else ()
        inputs = (*map(policy.tensor, (np.array(noise), *guide)), *policy.upload(observations))
        return self._samplers[guided](*inputs).cpu().numpy()

    def _new_samplers(self) -> list[Callable[..., Tensor]]:
        """Without a guide, and with one."""
        samplers = [_Sampler(self._policy, guided) for guided in (False, True)]
        if self.hardware.is_gpu:
            return list(map(Graphed, samplers))
        if self.hardware.bf16 or self.hardware.compile:
            return [*samplers]
        if self.settings.is_large:  # tracing its whole loop would take seconds
            self._policy.traced_denoiser = Traced(self._policy.denoiser)
            return [*samplers]
        return list(map(Traced, samplers))
