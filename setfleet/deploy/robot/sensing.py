"""Decides whether a reading can be acted on."""

import time

from setfleet.core.errors import InputError
from setfleet.core.history import History
from setfleet.deploy.robot.driver import Reading
from setfleet.deploy.robot.limits import Limits


def take_reading(reading: Reading, history: History, limits: Limits) -> str | None:
    """Adds it to `history`, or says what is wrong with it."""
    now = time.monotonic()
    ages = {}
    for key in history.rows.dtype.names or ():
        if key not in reading.times:
            return f"the reading has no capture time for {key!r}"
        ages[key] = now - reading.times[key]
        if not ages[key] >= 0:
            return f"{key!r} was captured in the future; take times from time.monotonic()"
    oldest = max(ages, key=ages.__getitem__)
    if ages[oldest] > limits.max_sensor_age:
        return f"{oldest!r} is older than {limits.max_sensor_age:g} s"
    if ages[oldest] - min(ages.values()) > limits.max_sensor_skew:
        return f"{oldest!r} lags the other sensors by over {limits.max_sensor_skew:g} s"
    try:
        history.push(reading.values)
    except InputError as error:
        return str(error)
    return None
