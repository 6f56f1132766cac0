"""The ways in which a teacher's correction can be wrong, after the SDP authors' noise models.

All act on the correction d = a* - a-, in normalised coordinates.
"""

import math

import numpy as np

from setfleet.core.arrays import Array
from setfleet.core.spec import TaskSpec
from setfleet.settings import TeacherSettings

_NOISE_CAP = 0.04  # the paper caps its Gaussian noise under absolute control only
_LEAST_SCALE = 0.001


def is_accurate(settings: TeacherSettings) -> bool:
    return not (settings.noise or settings.direction_error or settings.max_scale or settings.partial)


def distort(
    correction: Array, spec: TaskSpec, settings: TeacherSettings, random: np.random.Generator
) -> Array:
    size = float(np.linalg.norm(correction))
    if settings.partial:
        correction = _worst_part_only(correction, spec)
    if settings.direction_error:
        correction = _turned(correction, math.radians(settings.direction_error), random)
    if settings.max_scale:
        correction = correction * random.uniform(min(_LEAST_SCALE, settings.max_scale), settings.max_scale)
    spread = min(size / 2, math.inf if spec.control == "velocity" else _NOISE_CAP)
    return np.asarray(correction + random.normal(0, settings.noise * spread, len(correction)))


def _worst_part_only(correction: Array, spec: TaskSpec) -> Array:
    """Dimensions in no named part, such as a gripper, are always corrected."""
    spans = spec.parts.values() or [(index, index + 1) for index in range(len(correction))]
    kept = correction.copy()
    for start, stop in sorted(spans, key=lambda span: float(np.linalg.norm(correction[slice(*span)])))[:-1]:
        kept[start:stop] = 0
    return kept


def _turned(correction: Array, angle: float, random: np.random.Generator) -> Array:
    """By `angle`, towards a random perpendicular direction."""
    size = np.linalg.norm(correction)
    if len(correction) == 1 or not size:
        return correction * math.cos(angle)
    aside = random.standard_normal(len(correction))
    aside -= correction * (aside @ correction) / size**2
    return np.asarray(math.cos(angle) * correction + math.sin(angle) * aside * size / np.linalg.norm(aside))
