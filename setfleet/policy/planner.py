"""Runs a bundle: observations in, chunks of actions out."""

import math
import secrets
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from setfleet.core.arrays import Array, Rows
from setfleet.core.errors import FormatError, InputError
from setfleet.core.records import Plan
from setfleet.core.spec import TaskSpec
from setfleet.policy.bundle import Bundle
from setfleet.policy.compiling import BackgroundCompiler
from setfleet.policy.diffusion import DiffusionPolicy
from setfleet.policy.graphs import Graphed, Traced
from setfleet.policy.hardware import choose_hardware
from setfleet.policy.weights import load_weights
from setfleet.settings import Compute


class History:
    """The last few observations of an episode. Until there are enough, the first one is repeated."""

    def __init__(self, spec: TaskSpec, length: int) -> None:
        self.rows: Rows = np.zeros(length, spec.observation_dtype)  # oldest first
        self._empty = True

    def push(self, observation: Mapping[str, ArrayLike]) -> None:
        """Keys that the policy does not use are ignored."""
        newest = np.zeros((), self.rows.dtype)
        for key in (keys := newest.dtype.names or ()):
            if key not in observation:
                raise InputError(f"the observation has no {key!r}; it needs {', '.join(keys)}")
            values, wanted = np.asarray(observation[key]), newest[key]
            if wanted.ndim > 1 and (values.shape, values.dtype) != (wanted.shape, wanted.dtype):
                raise InputError(f"image {key!r} is {values.dtype} {values.shape}, not uint8 {wanted.shape}")
            if values.size != wanted.size:
                raise InputError(f"observation {key!r} has {values.size} values, not {wanted.size}")
            newest[key] = values.reshape(wanted.shape)
            if wanted.ndim == 1 and not math.isfinite(sum(wanted.tolist())):
                raise InputError(f"observation {key!r} holds NaN or infinity")
        self.rows[:-1] = newest if self._empty else self.rows[1:]
        self.rows[-1] = newest
        self._empty = False


class _Sampler(nn.Module):
    """The part of planning that takes tensors and gives one, and so can be recorded."""

    def __init__(self, policy: DiffusionPolicy) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, noise: Tensor, *observed: Tensor) -> Tensor:
        return self.policy.sample(self.policy.encode(*observed), noise)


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
        self._sample = self._new_sampler()

    def swap(self, bundle: Bundle) -> None:
        """Takes on new weights, or raises `FormatError` and keeps the old ones."""
        bundle.verify(self.spec)
        if bundle.settings != self.settings:
            raise FormatError(f"weight version {bundle.version} belongs to another network")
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

    @torch.inference_mode()
    def plan_batch(self, histories: list[History], seeds: list[int], steps: list[int]) -> list[Plan]:
        """One plan for each robot, from its history, its episode's seed and its present step.

        A robot's noise does not depend on which others share the batch.
        """
        if self.compiler.switch_if_ready():
            self._sample = self._new_sampler()
        policy = self._policy
        packed = b"".join(history.rows.tobytes() for history in histories)  # far faster than joining records
        observations = np.frombuffer(packed, self.spec.observation_dtype).reshape(len(histories), -1)
        generators = map(np.random.default_rng, zip(seeds, steps, strict=True))
        noise = np.array([random.standard_normal(policy.chunk_shape, np.float32) for random in generators])
        chunks = self._sample(policy.tensor(noise), *policy.upload(observations)).cpu().numpy()
        actions = self.spec.action.denormalise(chunks[:, self.settings.past_actions :])
        return [Plan(step, chunk, self.weight_version) for step, chunk in zip(steps, actions, strict=True)]

    def _new_sampler(self) -> Callable[..., Tensor]:
        sampler = _Sampler(self._policy)
        if self.hardware.is_gpu:
            return Graphed(sampler)
        return sampler if self.hardware.bf16 or self.compiler.compiled else Traced(sampler)
