"""What a party keeps of ``linked-trees``, and the scores that all the parts give together."""

from collections.abc import Mapping, Sequence
from typing import Literal, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, model_validator

from fedvrl.arrays import Floats, Int64s, Integers
from fedvrl.crypto.randomness import Words
from fedvrl.crypto.sharing.roles import signed
from fedvrl.errors import InputError
from fedvrl.features.encoding import Features
from fedvrl.learning.masking import GRID
from fedvrl.learning.trees.design import (
    SCORE_UNIT,
    TreeDesign,
    TreeLayout,
    cut_matrix,
    packed,
    unpacked,
)
from fedvrl.learning.trees.programs import LEAVES, SPLITS, stored_shapes
from fedvrl.learning.trees.start import Start

_ROWS_AT_ONCE = 1 << 14


class TreePart(BaseModel):
    """``features`` gives the party's own cuts. Only the lead has the ``start``.

    Each of the two helpers has ``shares`` of the splits and the leaves, in base64. One helper's
    are uniform words; added to the other's they are the model.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: Literal["trees"] = "trees"
    features: Features
    layout: TreeLayout
    shares: dict[str, str] = Field(repr=False)
    start: Start | None = None

    @model_validator(mode="after")
    def _shares_fit(self) -> Self:
        if self.shares and set(self.shares) != {SPLITS, LEAVES}:
            raise ValueError("needs shares of the splits and the leaves")
        self.words()
        return self

    @classmethod
    def of(
        cls, features: Features, design: TreeDesign, kept: Mapping[str, Words], start: Start | None
    ) -> Self:
        shares = {name: packed(words) for name, words in kept.items()}
        return cls(features=features, layout=TreeLayout.of(design), shares=shares, start=start)

    def words(self) -> dict[str, Words]:
        layout, shapes = self.layout, stored_shapes(self.layout)
        return {n: unpacked(text, layout.word_bytes, shapes[n]) for n, text in self.shares.items()}

    def unlinked_scores(self, frame: pd.DataFrame) -> Floats:
        """At the lead, for people whom no partner knows."""
        assert self.start is not None
        return self.start.unlinked_scores(self.start.trees.score(frame))


def tree_scores(parts: Sequence[TreePart], frames: Sequence[pd.DataFrame]) -> Floats:
    """For whoever has every part, the lead's first, and each party's columns of the same rows."""
    lead, layout = parts[0], parts[0].layout
    if not (lead.start and lead.shares and parts[1].shares and parts[1].layout == layout):
        raise InputError("The model's parts are damaged. Restore them from a copy, or train again.")
    first, second = lead.words(), parts[1].words()
    splits, leaves = (signed(first[name], second[name]) for name in (SPLITS, LEAVES))
    cuts = np.hstack([cut_matrix(p.features, f) for p, f in zip(parts, frames, strict=True)])
    if (
        cuts.shape[1] != layout.cuts
        or not 0 <= splits.min() <= splits.max() < layout.drawn.shape[2]
    ):
        raise InputError("The model's parts are damaged. Restore them from a copy, or train again.")
    sums = tree_sums(layout.drawn, splits, leaves, cuts)
    step = round(GRID * SCORE_UNIT)
    rounded = (sums + step // 2) // step * step
    return lead.start.linked_scores(lead.start.trees.score(frames[0]), rounded / SCORE_UNIT)


def tree_sums(candidates: Int64s, splits: Int64s, leaves: Int64s, cuts: Integers) -> Int64s:
    """(rows, outputs): the leaves that each row of ``cuts`` reaches, added up."""
    sums = np.zeros((len(cuts), leaves.shape[1]), np.int64)
    for start in range(0, len(cuts), _ROWS_AT_ONCE):
        some = cuts[start : start + _ROWS_AT_ONCE]
        rows = np.arange(len(some))
        for levels, places, values in zip(candidates, splits, leaves, strict=True):
            node = np.zeros(len(some), np.int64)
            for level, drawn in enumerate(levels):
                chosen = drawn[places[2**level - 1 : 2 ** (level + 1) - 1]]
                node += (some[rows, chosen[node]] == 0) << level
            sums[start : start + _ROWS_AT_ONCE] += values.T[node]
    return sums
