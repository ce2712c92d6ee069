"""Names for the array types that the project passes around."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]
Int64s = NDArray[np.int64]
Integers = NDArray[np.signedinteger[Any]]
"""Signed integers of any width: wide tables are kept as int16."""


BigIntArray = NDArray[np.object_]
"""Python integers of any size."""


Limbs = NDArray[np.uint64]
"""Non-negative integers, shape (..., limbs)."""
