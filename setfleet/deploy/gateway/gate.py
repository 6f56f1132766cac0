"""The cheap check that every version passes before a real robot gets it.

Success rates would take hundreds of episodes. This compares two versions' plans on the same few
corrections, with the same noise.
"""

import numpy as np

from setfleet.core.arrays import Array, Rows
from setfleet.policy.planner import Planner


def probe(planner: Planner, windows: Rows) -> Array:
    return planner.chunks(windows["observation"], ((row, 0) for row in range(len(windows))))


def objection(present: Array, new: Array, windows: Rows, scale: float, max_drift: float) -> str | None:
    """Plans may move far only towards what the teachers did. `scale` is the size of a typical motion."""
    if not np.isfinite(new).all():
        return "its plans are not finite"
    known = np.isfinite(windows["radius"])

    def distance(first: Array, second: Array) -> float:
        return float(np.linalg.norm(first - second, axis=2)[known].mean() / scale)

    drift = distance(new, present)
    before, after = distance(present, windows["centre"]), distance(new, windows["centre"])
    if drift > max_drift and after > before:
        return f"its plans drift by {drift:.2f}, away from the corrections ({before:.2f} to {after:.2f})"
    return None
