"""Log-odds for the published rado learners, which give only a direction.

No rado shows the spread within a class, so each party describes its own part of the score. As in
``completion``, the parts are taken as independent within a block.
"""

import hashlib
from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import Field

from fedvrl.arrays import Floats, Integers
from fedvrl.learning.moments import Moments
from fedvrl.learning.ridge import LinearFit, calibrated
from fedvrl.rados.blocks import ROOT, Blocks
from fedvrl.records import FloatVector, Record

SKETCH = 2048
"""The length of a sketch. It gives the variance between blocks to about 3%."""


class ScorePart(Record):
    """One party's part of a score: its means in the two classes, and its variance within blocks.

    ``sketch`` sums the block rows, each times normal draws that the parties derive from the
    block's name and their secret. So the sketches show how the parts covary between the blocks,
    and no block's own mean.
    """

    class_means: tuple[float, float]
    within: float = Field(ge=0)
    sketch: FloatVector

    @classmethod
    def of(
        cls,
        scores: Floats,
        blocks: Blocks,
        y: Integers,
        key: bytes,
        with_label: float | None = None,
    ) -> Self:
        """The ``blocks`` split by ``y`` first. If that is a guess made from the same columns, it
        flatters them: the classes then differ only by the estimated covariance ``with_label``.
        """
        from scipy.special import ndtri

        rows, below = blocks.rows(scores[:, None])[:, 0], blocks.parents != ROOT
        sketch, means = np.zeros(SKETCH), np.array([scores[y < 0].mean(), scores[y > 0].mean()])
        for node in np.flatnonzero(below):
            words = np.frombuffer(
                hashlib.shake_256(key + blocks.names[node]).digest(4 * SKETCH), "<u4"
            )
            sketch += rows[node] * ndtri((words + 0.5) / 2**32)
        seen, trust = np.cov(scores, y, bias=True)[0, 1], 1.0
        if with_label is not None and seen:
            trust = min(max(with_label / seen, 0), 1)
        low, high = scores.mean() + trust * (means - scores.mean())
        between = np.sum((rows * np.where(below, 1, trust)) ** 2)
        return cls(class_means=(low, high), within=max(scores.var() - between, 0), sketch=sketch)


def log_odds_line(parts: Sequence[ScorePart], label_mean: float, rows: int) -> LinearFit:
    """The slope and intercept for the sum of the ``parts``. The classes weigh as at the lead."""
    low, high = np.sum([part.class_means for part in parts], axis=0)
    between = np.mean(np.sum([part.sketch for part in parts], axis=0) ** 2)
    half, label_variance = (high - low) / 2, 1 - label_mean**2
    variance = sum(part.within for part in parts) + between + label_variance * half**2
    mean, with_label = np.array([[low + half * (1 + label_mean)], [label_variance * half]])
    moments = Moments(rows, mean, np.array([[variance]]), label_mean, with_label)
    return calibrated(np.ones(1), moments, bounded=0.0)
