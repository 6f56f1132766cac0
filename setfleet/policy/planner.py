"""Runs a bundle: observations in, chunks of actions out."""

import math
import secrets
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike

from setfleet.core.arrays import Array, Rows
from setfleet.core.errors import FormatError, InputError
from setfleet.core.records import Plan
from setfleet.core.spec import TaskSpec
from setfleet.policy.bundle import Bundle
from setfleet.policy.diffusion import DiffusionPolicy
from setfleet.policy.weights import choose_device, load_weights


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


class Planner:
    """A trained policy. Training, evaluation and `setfleet.load_policy` all plan through this class."""

    def __init__(self, bundle: Bundle, device: str = "cpu") -> None:
        self.spec = bundle.spec
        self.settings = bundle.settings
        with torch.random.fork_rng(devices=[]):  # the initial weights are discarded
            self._policy = DiffusionPolicy(bundle.spec, bundle.settings).to(choose_device(device)).eval()
        self.swap(bundle)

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
        [plan] = self.plan_batch([history], [secrets.randbits(63) if seed is None else seed], [0])
        return plan.actions

    def plan_batch(self, histories: list[History], seeds: list[int], steps: list[int]) -> list[Plan]:
        """One plan for each robot, from its history, its episode's seed and its present step."""
        observations = np.stack([history.rows for history in histories])
        chunks = self._policy.plan(observations, list(zip(seeds, steps, strict=True)))
        return [Plan(step, chunk, self.weight_version) for step, chunk in zip(steps, chunks, strict=True)]
