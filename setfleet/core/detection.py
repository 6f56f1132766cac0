"""How well a score tells failures from successes."""

import numpy as np

from setfleet.core.arrays import Array

_ROC_POINTS = 200


def auroc(of_failures: Array, of_successes: Array) -> float:
    """The chance that a failure scores above a success; a tie counts half."""
    ordered = np.sort(of_successes)
    below = (ordered.searchsorted(of_failures, "left") + ordered.searchsorted(of_failures, "right")).sum() / 2
    return float(below / (len(of_failures) * len(of_successes)))


def roc(of_failures: Array, of_successes: Array) -> list[list[float]]:
    """Points of (false alarms, detected), from (0, 0) to (1, 1)."""
    scores = np.unique(np.concatenate([of_failures, of_successes]))[::-1]
    thresholds = scores[np.unique(np.linspace(0, len(scores) - 1, _ROC_POINTS).astype(int))]
    points = np.array([(side >= thresholds[:, None]).mean(axis=1) for side in (of_successes, of_failures)])
    return [[0.0, 0.0], *points.T.round(4).tolist()]
