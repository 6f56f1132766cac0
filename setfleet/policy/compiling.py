"""Compiles a policy's networks while they are already in use.

A second process rehearses the same calls and so fills torch's cache on disk. A thread would not do:
tracing patches `nn.Module` for the whole process. If the rehearsal fails, the policy stays as it is.
"""

import json
import logging
import subprocess
import sys
import tempfile
import weakref
from dataclasses import asdict

import numpy as np
import torch

from setfleet.core.spec import TaskSpec
from setfleet.policy.diffusion import DiffusionPolicy
from setfleet.policy.hardware import Hardware
from setfleet.settings import PolicySettings

_REHEARSAL_ROWS = 7


class BackgroundCompiler:
    """For policies of one kind, that are `trained` or else only plan."""

    def __init__(self, policies: list[DiffusionPolicy], trained: bool) -> None:
        first = policies[0]
        self.pending, self.compiled = first.hardware.compile, False
        self._policies, self._trained = policies, trained
        if self.pending:
            job = json.dumps([first.spec.to_dict(), first.settings.model_dump(), asdict(first.hardware)])
            self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115 (closed by `switch_if_ready`)
            self._rehearsal = subprocess.Popen(
                [sys.executable, "-m", __name__, job, json.dumps(trained)],
                stdout=self._errors,
                stderr=self._errors,
            )
            weakref.finalize(self, self._rehearsal.kill)

    def switch_if_ready(self) -> bool:
        """Whether the policies changed to compiled code just now. Their next calls then take seconds."""
        if not self.pending or self._rehearsal.poll() is None:
            return False
        self.pending = False
        self.compiled = self._rehearsal.returncode == 0
        with self._errors as errors:
            errors.seek(0)
            if not self.compiled:
                logging.getLogger("setfleet").warning(f"compiling failed, so it is left out: {errors.read()}")
                return False
        for policy in self._policies:
            _compile(policy, self._trained)
        return True

    def begin_update(self) -> None:
        """Tells torch's CUDA graphs that no result of the update before is needed any more."""
        if self.compiled:
            torch.compiler.cudagraph_mark_step_begin()


def _compile(policy: DiffusionPolicy, trained: bool) -> None:
    from torch.fx.experimental import _config

    _config.use_duck_shape = False  # else a batch as large as another dimension gets a graph of its own
    # A planner records one graph of its whole loop instead.
    mode = "reduce-overhead" if trained and policy.hardware.is_gpu else "default"
    for network in (policy.denoiser, *policy.encoders):
        network.forward = torch.compile(network.forward, mode=mode, dynamic=True)


def _rehearse(policy: DiffusionPolicy, trained: bool) -> None:
    _compile(policy, trained)
    observations = np.zeros((_REHEARSAL_ROWS, policy.settings.history), policy.spec.observation_dtype)
    chunks = policy.tensor(np.zeros((_REHEARSAL_ROWS, *policy.chunk_shape)))
    if trained:
        condition = policy.condition(observations)
        time = torch.zeros(len(chunks)).long().to(chunks.device)
        with torch.no_grad():
            policy(chunks, time, condition)
        policy(chunks, time, condition).sum().backward()
    else:
        policy.for_planning()
        with torch.inference_mode():
            policy.sample(policy.condition(observations), chunks)


if __name__ == "__main__":
    (spec, settings, hardware), for_training = map(json.loads, sys.argv[1:])
    rehearsed = DiffusionPolicy(TaskSpec.from_dict(spec), PolicySettings(**settings), Hardware(**hardware))
    _rehearse(rehearsed.to(rehearsed.hardware.device), for_training)
