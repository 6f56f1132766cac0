"""What a policy is shown. Simulated robots, real ones and `load_policy` all build it here."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from setfleet.core.arrays import Rows
from setfleet.core.errors import InputError
from setfleet.core.spec import TaskSpec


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
            values = np.asarray(observation[key])
            wanted = newest[key]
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
