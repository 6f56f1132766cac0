"""Real-time chunking (Black et al., 2025): a new chunk is made to continue the one that is playing.

The weights are the paper's. Its guidance takes a backward pass per step. Here the sampler blends each
clean estimate with the old chunk instead, and at high noise shifts the rest along.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from setfleet.core.arrays import Array
from setfleet.core.spec import Box


class Join(NamedTuple):
    committed: Array  # (steps, D): what is left of the playing chunk, from the new one's first step
    delay: int  # so many of them will have been played by the time that the new one arrives


def join_weights(delay: int, overlap: int) -> Array:
    """1 for what is certain to be played, then falling towards 0 at the end of the old chunk."""
    left = np.minimum(1.0, (overlap - np.arange(overlap)) / max(1, overlap - delay + 1))
    return np.asarray(left * np.expm1(left) / (math.e - 1))


def guides(joins: Sequence[Join | None], box: Box, horizon: int, first: int) -> tuple[Array, Array]:
    """Normalised chunks (B, T, D) and their weights (B, T, 1). The present step is at `first`."""
    chunks, weights = np.zeros((len(joins), horizon, box.size)), np.zeros((len(joins), horizon, 1))
    for row, join in enumerate(joins):
        if join:
            span = slice(first, first + len(join.committed))
            chunks[row, span] = box.normalise(join.committed).clip(-1, 1)
            weights[row, span, 0] = join_weights(join.delay, len(join.committed))
    return chunks, weights
