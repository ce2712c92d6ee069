"""The model of ``rados-trees``: each party's own trees, less what the shared columns say."""

from collections.abc import Sequence
from functools import partial
from typing import Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from fedvrl.arrays import Floats, Int64s, Integers
from fedvrl.features.encoding import Features
from fedvrl.learning.joint import GRID, Cause, Received
from fedvrl.learning.summed import SummedPart
from fedvrl.learning.trees.cross_validation import FOLDS
from fedvrl.learning.trees.local import NO_FOLD, Dealer, LocalTrees, squeezed
from fedvrl.linkage.key_parts import mixed
from fedvrl.tables.party import PartyTable

_FOLD = "\0fold"  # a column that no file has


def folds_of(table: PartyTable) -> Int64s:
    """A fold for each of a table's people, which is found again in a later export."""
    who = table.identifiers if len(table.identifiers.columns) else pd.DataFrame({"id": table.ids})
    hashes = pd.util.hash_pandas_object(pd.concat([who, table.features], axis=1), index=False)
    return (hashes.to_numpy() % np.uint64(FOLDS)).astype(np.int64)


def cells_of(codes: Integers) -> Int64s:
    """A hash of each row's codes. Stored models rest on it."""
    hashes = np.zeros(len(codes), np.uint64)
    for column in codes.T:
        hashes = mixed(hashes + column.astype(np.uint64) + np.uint64(1))
    return (hashes >> np.uint64(12)).astype(np.int64)


def crowded_cells(codes: Integers, least: int) -> tuple[int, ...]:
    cells, counts = np.unique(cells_of(codes), return_counts=True)
    return tuple(cells[counts >= least].tolist())


def dealt(codes: Integers, crowded: Sequence[int], otherwise: Int64s | int) -> Int64s:
    """A row's fold follows from its codes, unless many rows have those."""
    cells = cells_of(codes)
    return np.where(np.isin(cells, crowded), otherwise, cells % FOLDS)


class TreeShare(SummedPart):
    """A party's part is its ``trees`` less those on the shared columns alone, ``common``.

    A partner's share is its part times ``weight``. The lead's share also has ``common`` itself, and
    the ``offset``. Where the trees give the logarithm of an amount, shares are in that amount's
    units: ``unit`` of them for each 1 of the logarithm, on which the lead's softplus is nearly an
    exponential. ``furthest`` is roughly the largest share of a training row. For each partner that
    is absent the lead adds one of its ``substitutes``: a weight on its own part, and an offset.

    A partner's trees know its people's labels, which a score must not give away. So a row is scored
    by the one forest that saw no row with its codes, unless its cell is among the ``crowded``.
    """

    kind: Literal["summed-trees"] = "summed-trees"
    trees: LocalTrees
    common: LocalTrees | None = None
    shared: tuple[str, ...] = ()
    leads: bool = False
    weight: float = Field(default=1.0, ge=0)
    offset: float = 0.0
    unit: float = Field(default=1.0, gt=0)
    furthest: float = Field(default=1.0, ge=0)
    crowded: tuple[int, ...] = ()
    substitutes: tuple[tuple[float, float], ...] = ()

    @model_validator(mode="after")
    def _common_is_a_part(self) -> Self:
        if self.common and (
            not set(self.common.features.columns) <= set(self.trees.features.columns)
            or len(self.common.forests[0].base) != self.outputs
        ):
            raise ValueError("needs the shared columns' trees on its own columns and scores")
        return self

    @property
    def features(self) -> Features:
        """Of the columns that are not ``shared``."""
        codings = self.trees.features.codings
        return Features(codings=tuple(c for c in codings if c.column not in self.shared))

    @property
    def outputs(self) -> int:
        return len(self.trees.forests[0].base)

    def inputs(self, table: PartyTable, *, unseen: bool = False) -> pd.DataFrame:
        """The lead may hold out any of its people, so ``unseen`` pins each row's training fold."""
        frame = table.columns
        if self.leads or not unseen:
            return frame
        folds = dealt(self.trees.features.codes(frame), self.crowded, folds_of(table))
        return frame.assign(**{_FOLD: folds})

    def share(self, frame: pd.DataFrame) -> Floats:
        sums = self.weight * self.trees.sums(frame, self._folds(frame)) + self.offset
        if self.common:
            sums += (self.leads - self.weight) * self.common.sums(frame)
        if self.softplus and self.softplus.width:
            return squeezed(self.softplus.inverse(np.exp(sums)))
        return squeezed(self.unit * sums)

    def _folds(self, frame: pd.DataFrame) -> Dealer | None:
        if _FOLD in frame:
            return lambda _: frame[_FOLD].to_numpy()
        return None if self.leads else partial(dealt, crowded=self.crowded, otherwise=NO_FOLD)

    def substitute_scores(self, frame: pd.DataFrame) -> Floats | None:
        if not (self.substitutes and self.common):
            return None
        part = (self.trees.sums(frame) - self.common.sums(frame))[:, None]
        weights, offsets = np.array(self.substitutes).T[:, :, None]
        return np.asarray(self.unit * (weights * part + offsets))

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
        columns, moved = (
            self.trees.features.columns,
            self.weight * self.trees.moves(frame, self._folds(frame)),
        )
        if self.common:
            places = [columns.index(name) for name in self.common.features.columns]
            moved[:, :, places] += (self.leads - self.weight) * self.common.moves(frame)
        return Cause.of(self.unit * moved, columns)

    def reason_names(self) -> tuple[str, ...]:
        return self.trees.features.columns
