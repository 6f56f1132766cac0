"""Names for the array types that cross component boundaries."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Rows = NDArray[Any]  # a structured array: one record per step or window
Observation = dict[str, Array]
