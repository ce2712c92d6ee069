"""The model of ``rados-trees``: each party's own trees, less what the shared columns say."""

from typing import Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from fedvrl.arrays import Floats, Int64s
from fedvrl.learning.joint import GRID, Cause, Received
from fedvrl.learning.summed import SummedPart
from fedvrl.learning.trees.local import FOLDS, LocalTrees, squeezed
from fedvrl.tables.party import PartyTable

_FOLD = "\0fold"  # a column that no file has


def folds_of(table: PartyTable) -> Int64s:
    """Each row's fold, which follows from its own cells and so is found again in a later export."""
    cells = pd.concat([table.identifiers, table.features], axis=1)
    hashes = pd.util.hash_pandas_object(cells, index=False).to_numpy()
    return (hashes % np.uint64(FOLDS)).astype(np.int64)


class TreeShare(SummedPart):
    """A party's part is its ``trees`` less those on the shared columns alone, ``common``.

    A partner's share is its part times ``weight``. The lead's share also has ``common`` itself, and
    the ``offset``. Where the trees give the logarithm of an amount, shares are in that amount's
    units: ``unit`` of them for each 1 of the logarithm, on which the lead's softplus is nearly an
    exponential. ``furthest`` is roughly the largest share of a training row.
    """

    kind: Literal["summed-trees"] = "summed-trees"
    trees: LocalTrees
    common: LocalTrees | None = None
    leads: bool = False
    weight: float = Field(default=1.0, ge=0)
    offset: float = 0.0
    unit: float = Field(default=1.0, gt=0)
    furthest: float = Field(default=1.0, ge=0)

    @model_validator(mode="after")
    def _common_is_a_part(self) -> Self:
        if self.common and (
            not set(self.common.features.columns) <= set(self.trees.features.columns)
            or len(self.common.forests[0].base) != self.outputs
        ):
            raise ValueError("needs the shared columns' trees on its own columns and scores")
        return self

    @property
    def outputs(self) -> int:
        return len(self.trees.forests[0].base)

    def inputs(self, table: PartyTable, *, unseen: bool = False) -> pd.DataFrame:
        """Its people may be those whom the lead holds out, and its trees know their labels."""
        frame = table.columns
        return frame.assign(**{_FOLD: folds_of(table)}) if unseen and not self.leads else frame

    def share(self, frame: pd.DataFrame) -> Floats:
        folds = frame[_FOLD].to_numpy() if _FOLD in frame else None
        sums = self.weight * self.trees.sums(frame, folds) + self.offset
        if self.common:
            sums += (self.leads - self.weight) * self.common.sums(frame)
        if self.softplus and self.softplus.width:
            return squeezed(self.softplus.inverse(np.exp(sums)))
        return squeezed(self.unit * sums)

    def reach(self) -> float:
        return self.furthest

    def step(self, asked: float) -> float:
        return self.unit * GRID if self.trees.link == "log" else asked

    @property
    def scores_unlinked(self) -> bool:
        return self.leads

    def unlinked_scores(self, frame: pd.DataFrame) -> Floats:
        return self.trees.score(frame)

    def lead_scores(self, frame: pd.DataFrame, received: Received) -> tuple[Floats, Floats]:
        scores, added = super().lead_scores(frame, received)
        scores[~received.linked] = self.trees.score(frame)[~received.linked]
        return scores, added

    def own_cause(self, frame: pd.DataFrame) -> Cause:
        columns, moved = self.trees.features.columns, self.weight * self.trees.moves(frame)
        if self.common:
            places = [columns.index(name) for name in self.common.features.columns]
            moved[:, :, places] += (self.leads - self.weight) * self.common.moves(frame)
        return Cause.of(self.unit * moved, columns)

    def reason_names(self) -> tuple[str, ...]:
        return self.trees.features.columns
