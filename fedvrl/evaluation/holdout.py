"""Choosing the held-out rows: each by a hash of the seed and of the row itself.

No row's fate depends on another's, so the choice is the same on every runtime and in any row
order, and one row more changes the training rows by that row at most.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedvrl.arrays import Bools

Hashes = NDArray[np.uint64]


def row_hashes(frame: pd.DataFrame) -> Hashes:
    """64 bits for each row of a frame of float64 or canonical text, in any column order.

    Numbers count to single precision, because saving a file may change their last digits.
    """
    total = np.zeros(len(frame), dtype=np.uint64)
    for name, column in frame.items():
        salt = _hash_text(np.array([name], dtype=object))
        total += _mix(_hash_column(column) ^ salt)
    return total


def held_out(hashes: Hashes, share: float, seed: int) -> Bools:
    """Hold each row out with probability ``share``. A larger share holds out a superset."""
    draws = _mix(hashes ^ _mix(np.array([seed], dtype=np.uint64)))
    return (draws >> np.uint64(11)) < share * 2.0**53


def _hash_column(column: "pd.Series[Any]") -> Hashes:
    """A missing cell hashes to 0 in a column of either type."""
    if column.dtype.kind == "f":
        with np.errstate(over="ignore"):
            single = column.to_numpy(dtype=np.float32) + np.float32(0)
        hashes = _mix(single.view(np.uint32).astype(np.uint64))
        return np.where(np.isnan(single), np.uint64(0), hashes)
    codes, values = pd.factorize(column)
    return np.append(_hash_text(values.to_numpy(dtype=object)), np.uint64(0))[codes]


def _hash_text(values: NDArray[np.object_]) -> Hashes:
    """SipHash under a fixed key."""
    return pd.util.hash_array(values, hash_key="fedvrl hold-out.", categorize=False)


def _mix(x: Hashes) -> Hashes:
    """One step of SplitMix64 (Steele, Lea and Flood 2014)."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))
