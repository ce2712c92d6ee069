"""The reasons for a score of ``linked-trees``, computed on shares. It runs on any back end.

Each split on a row's path moves the value that the row can expect, from the node's to the child's,
and that move is credited to the split's column (Saabas's rule). A node's value is the mean leaf of
some ``typical_rows``, sent down from there. So a row's contributions add up to its score less the
typical rows' mean score, and a column on which no tree splits gets none.

The lead's own trees' contributions are added to its columns'. Only the ranking is opened.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from fedvrl.arrays import Floats, Int64s
from fedvrl.crypto.randomness import permutation, seeded_key
from fedvrl.crypto.sharing.backend import Backend, Bits, all_pairs
from fedvrl.crypto.sharing.circuit import Secret, concatenate, stack
from fedvrl.crypto.sharing.functions import is_negative, round_to, where
from fedvrl.learning.joint import GRID
from fedvrl.learning.trees.boosting import SecretForest, one_hot_splits, predict
from fedvrl.learning.trees.design import SCORE_UNIT, TreeLayout
from fedvrl.records import Record
from fedvrl.tables.column_profile import ColumnProfile
from fedvrl.tables.profile import TableProfile

TYPICAL, OWN_MOVES, REASONS = "typical rows", "own moves", "reasons"
"""The circuit's two further inputs, and what it opens."""

TYPICAL_ROWS = 32

_MOST_STEPS = 8000  # of the lead's input: a gap between two causes then has room in ``_GAP_BITS``
_GAP_BITS = 16
_RANKED_TOGETHER = 32
_CELLS_AT_ONCE = 16_000  # rows times causes and outputs, which bounds the memory


class Causes(Record):
    """How many of a party's ``cuts`` belong to each cause that a reason may name, in their order.

    Any cuts that are left belong to none. If the party ``may_be_absent``, its last is its presence.
    """

    widths: tuple[int, ...]
    cuts: int = Field(ge=1)
    may_be_absent: bool = False

    @model_validator(mode="after")
    def _within_its_cuts(self) -> Self:
        if min(self.widths, default=0) < 0 or sum(self.widths) + self.may_be_absent > self.cuts:
            raise ValueError("needs causes among its own cuts")
        return self


class ReasonPlan(Record):
    """``count`` reasons for each score, among the ``parties``' causes. The lead comes first."""

    count: int = Field(ge=1)
    parties: tuple[Causes, ...] = Field(min_length=2)

    @property
    def causes(self) -> int:
        return sum(len(party.widths) for party in self.parties)

    @property
    def cuts(self) -> int:
        return sum(party.cuts for party in self.parties)

    def members(self) -> Int64s:
        """(cuts, causes) of 1 and 0."""
        causes, first = [], 0
        for party in self.parties:
            own = first + np.arange(len(party.widths)).repeat(party.widths)
            causes.append(np.pad(own, (0, party.cuts - len(own)), constant_values=-1))
            first += len(party.widths)
        return np.asarray(np.concatenate(causes)[:, None] == np.arange(first), np.int64)


def typical_rows(profile: TableProfile | None, columns: Sequence[str]) -> pd.DataFrame:
    """Made-up rows: each column has its training quantiles, or levels, in a fixed shuffle."""
    profiles = profile.features if profile else {}
    shares = (np.arange(TYPICAL_ROWS) + 0.5) / TYPICAL_ROWS
    made = {
        name: _cells_at(
            profiles.get(name, ColumnProfile(cuts=(), counts=(0,), blank=1)),
            shares[permutation(seeded_key(0, f"typical {name}"), TYPICAL_ROWS)],
        )
        for name in columns
    }
    return pd.DataFrame(made, index=range(TYPICAL_ROWS))


def _cells_at(column: ColumnProfile, shares: Floats) -> "Floats | pd.Series[str]":
    """The cells that lie these shares of the way through a column, with its blanks last."""
    if column.cuts is None:
        levels = dict(zip(column.levels, column.counts, strict=False)) | column.rarer
        ends = np.cumsum([*levels.values(), column.blank])
        cells = np.array([*levels, None])[np.searchsorted(ends, shares * ends[-1])]
        return pd.Series(cells, dtype="str")
    if not column.cuts:
        return np.full(len(shares), np.nan)
    ends, cuts = np.cumsum(column.counts), np.repeat(column.cuts, 2)  # each cut has a bin too
    ranks = shares * (ends[-1] + column.blank)
    if (cuts % 1).any():
        known = np.interp(ranks, ends[:-1], cuts)
    else:  # of whole numbers, those between two cuts are neither of them
        known = np.rint(np.interp(ranks, ends[:-1], cuts + np.resize([-0.499, 0.499], len(cuts))))
    return np.where(ranks < ends[-1], known, np.nan)


def in_whole_steps(moves: Floats) -> Int64s:
    """The lead's ``OWN_MOVES``, from numbers in the joint trees' units."""
    return np.asarray(np.rint(moves / GRID).clip(-_MOST_STEPS, _MOST_STEPS), np.int64)


def top_reasons(
    backend: Backend, forest: SecretForest, layout: TreeLayout, cuts: Bits, plan: ReasonPlan
) -> Secret:
    """(count, outputs, rows): the causes that raise each score most, from 1 on, and then zeros.

    ``TYPICAL`` is (cuts, ``TYPICAL_ROWS``). ``OWN_MOVES`` is (causes, outputs, rows): what the
    lead's own trees credit to each cause, less the least that a reason must raise the score by.
    """
    shape = plan.causes, layout.outputs
    typical = backend.input(TYPICAL, (layout.cuts, TYPICAL_ROWS))
    own = backend.stored(OWN_MOVES, (*shape, backend.rows)).read_as(round(1 / GRID))
    credits = SecretForest(forest.splits, _credits(forest, layout.drawn, typical, plan.members()))
    together = 64 * max(1, _CELLS_AT_ONCE // (64 * plan.causes * layout.outputs))
    ranked = list[Secret]()
    for first in range(0, backend.rows, together):
        some = cuts.columns(slice(first, first + together), ranked[-1] if ranked else typical)
        moves = predict(backend, credits, layout.drawn, some).reshape(*shape, -1)
        steps = round_to(_where_present(moves, some, plan), GRID)
        ranked.append(_highest(backend, steps + own[..., first : first + together], plan.count))
    return concatenate(ranked, axis=2)


def _credits(forest: SecretForest, drawn: Int64s, typical: Secret, members: Int64s) -> Secret:
    """(trees, causes times outputs, leaves): the moves on the way to each leaf, by cause."""
    trees, outputs, _ = forest.leaves.shape
    choices = one_hot_splits(forest, drawn)
    values = forest.leaves[..., None] * np.ones(TYPICAL_ROWS, np.int64)
    credits = []
    for level in reversed(range(drawn.shape[1])):
        width = values.shape[2] // 2
        own, children = choices[:, width - 1 : 2 * width - 1], values.sum(axis=3)
        passes = own.matmuls(typical, drawn[:, level]).within(2, signed=False)
        values = where(passes[:, None], values[:, :, :width], values[:, :, width:])
        moves = children.reshape(trees, 1, outputs, 2, width) - values.sum(3)[:, None, :, None]
        causes = own.matmuls(members, drawn[:, level]).within(2, signed=False).transpose(0, 2, 1)
        credits.append((causes[:, :, None, None] * moves).reshape(trees, -1, 2 * width))
    total = credits.pop()
    while credits:
        total = concatenate([total, total], axis=2) + credits.pop()
    return total.read_as(SCORE_UNIT * TYPICAL_ROWS)


def _where_present(moves: Secret, cuts: Bits, plan: ReasonPlan) -> Secret:
    """A partner that does not know a person gives no reason."""
    parts, first, end = [], 0, 0
    for party in plan.parties:
        own, end = moves[first : first + len(party.widths)], end + party.cuts
        parts.append(own * cuts.row(end - 1) if party.may_be_absent else own)
        first += len(party.widths)
    return concatenate(parts)


def _highest(backend: Backend, values: Secret, count: int) -> Secret:
    """The places, from 1, of the highest values along the first axis that are over zero.

    All pairs in a group are compared at once, and each group's best go on. The first wins a tie.
    """
    places = np.arange(1, len(values) + 1)[:, None, None] + np.zeros(values.shape, np.int64)
    pairs = stack([values.integers, backend.constant(places)]).transpose(1, 0, 2, 3)
    zeros, group = round(GRID * values.unit).bit_length() - 1, max(_RANKED_TOGETHER, 3 * count)
    while True:
        firsts = range(0, len(pairs), group)
        pairs = concatenate([_best(pairs[at : at + group], count, zeros) for at in firsts])
        if len(firsts) == 1:
            return pairs[:, 1]


def _best(pairs: Secret, count: int, zeros: int) -> Secret:
    """(count, 2, ...): the values over zero and their places, in order, and then zeros."""
    size, values = len(pairs), pairs[:, 0]
    earlier, later, games = all_pairs(size)
    gaps = concatenate([values[earlier] - values[later], -values])
    below = is_negative(gaps, zeros + _GAP_BITS, zeros=zeros)
    later_wins, positive = below[: len(earlier)], below[len(earlier) :]
    ranks = concatenate([later_wins, 1 - later_wins])[games].sum(axis=0)
    ranks = (ranks + (1 - positive) * count).within(size + count, signed=False)
    chosen = ranks.apply(lambda rank: rank == np.arange(count)[:, None])
    return chosen[:, :, None].dot(pairs[None], axis=1)
