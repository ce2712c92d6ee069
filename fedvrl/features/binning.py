"""Cutting a numeric column into bins, without looking at the label."""

import numpy as np

from fedvrl.arrays import Floats

BINS = 8
_ROWS_A_BIN = 30


def choose_cuts(values: Floats, min_group: int, bins: int = BINS) -> tuple[float, ...]:
    """Cuts for at most ``bins`` bins, each with ``min_group`` values or more; (a, b] is a bin.

    Each step makes the split that adds the most entropy to the bins' shares. Without ties that
    gives quantiles. A value that fills much of the column gets a bin of its own, and the bins
    that quantiles would waste on it go to the rest. Only ranks count, so tails do no harm.
    """
    distinct, counts = np.unique(values, return_counts=True)
    below = np.concatenate([[0], np.cumsum(counts)]).astype(np.float64)
    least = max(min_group, len(values) // 200)
    edges = [0, len(distinct)]

    def best_split(start: int, stop: int) -> tuple[float, int]:
        left = below[start + 1 : stop] - below[start]
        right = below[stop] - below[start + 1 : stop]
        total = below[stop] - below[start]
        gain = left * np.log(total / left) + right * np.log(total / right)
        gain[np.minimum(left, right) < least] = 0
        return (float(gain.max()), start + 1 + int(gain.argmax())) if len(gain) else (0.0, start)

    for _ in range(min(bins, max(2, len(values) // _ROWS_A_BIN)) - 1):
        gain, edge = max(map(best_split, edges[:-1], edges[1:]))
        if gain <= 0:
            break
        edges = sorted([*edges, edge])
    return tuple(float(distinct[edge - 1]) for edge in edges[1:-1])
