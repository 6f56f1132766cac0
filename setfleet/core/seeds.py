"""Every random choice is a function of the run's seed and of where in the run it is made.

No generator outlives one episode or update, so a resumed run repeats nothing and needs no saved
generator state.
"""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    """Occupies the top bits of a seed, so two streams never share one."""

    TRAINING = 0  # episodes with a teacher
    STOPPING = 1  # evaluation during a run, which decides when it stops
    TESTING = 2  # `setfleet eval`
    NETWORK = 3
    SAMPLING = 4
    UPDATE = 5
    BOUNDS = 6
    DEMONSTRATING = 7


def derive_seed(stream: Stream, *path: int) -> int:
    """A seed of 31 bits, which every simulator accepts."""
    word = np.random.SeedSequence([stream, len(path), *path]).generate_state(1)[0]
    return (stream << 28) | (int(word) >> 4)
