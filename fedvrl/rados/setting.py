"""What a study's labels and ``proportions`` mean for a linkage-free run. Every role derives it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedvrl.arrays import Integers
from fedvrl.methods import Method, Need
from fedvrl.study import Study

SCALE = 1 << 28
"""Block rows are within +-1, and are joined as multiples of 1 / SCALE."""
MEAN_RANGE = 64
"""A block's mean, in standard deviations, is divided by this to lie within +-1."""
WEIGHT_RANGE = 1024
"""Likewise for the lead's Laplacian Mean Map weights."""


@dataclass(frozen=True)
class Setting:
    """``estimator`` is the study's ``proportions`` with "auto" resolved; "none" if not needed."""

    published: bool
    unlabelled: tuple[str, ...]
    estimator: str

    @classmethod
    def of(cls, study: Study, method: Method) -> Self:
        unlabelled = tuple(name for name in study.names if not study.parties[name].labels)
        estimator: str = study.proportions if unlabelled else "none"
        published = Need.RADOS in method.needs
        if estimator == "auto":
            estimator = "laplacian" if published else "guarded"
        return cls(published, unlabelled, estimator)

    @property
    def labels_rows(self) -> bool:
        """Whether the parties without labels get a mean operator and label their own rows."""
        if self.published:
            return self.estimator not in ("none", "off")
        return self.estimator == "alternating"

    @property
    def by_class(self) -> bool:
        """Whether blocks split by label first. If not, they are bags."""
        return self.published or self.estimator in ("none", "alternating")

    @property
    def refined(self) -> bool:
        """Whether blocks go beyond the four bins a column of the published methods."""
        return not self.published and self.estimator in ("none", "off", "guarded")

    @property
    def joins_weights(self) -> bool:
        """Whether the lead's block rows end with a column of Laplacian Mean Map weights."""
        return not self.by_class and self.estimator == "laplacian"


def has_both_classes(labels: Integers, least: int) -> bool:
    """Whether each class of a yes/no label has enough rows for a block."""
    return bool(min(np.sum(labels > 0), np.sum(labels < 0)) >= least)
