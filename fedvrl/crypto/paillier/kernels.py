"""The two loops that all the Paillier arithmetic reduces to."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedvrl.arrays import Int64s

Limbs = NDArray[np.uint64]
"""Non-negative integers, shape (..., limbs)."""


class Kernels(NamedTuple):
    """The loops of ``modular.multiply_into`` and ``modular.divide``. They check nothing."""

    multiply: Callable[[Limbs, Int64s, Limbs, Int64s, Limbs], None]
    divide: Callable[[Limbs, Limbs, Limbs, Limbs], None]
