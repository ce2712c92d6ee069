"""What a learner on the rows of a hidden table asks of a back end, and that for three roles.

A back end chooses how to compute look-ups (``Circuit.lookup``), division, ``argmax`` and the
partitions of the rows. It subclasses ``Backend``, which has the first three in terms of look-ups.
``IndicatorBackend`` adds partitions made of plain products, so its steps can be run on integers in
the clear (``twin.py``) or by three roles (``roles.py``).
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from fedvrl.arrays import Int64s
from fedvrl.crypto.sharing.circuit import TABLE, Circuit, Secret, concatenate, stack
from fedvrl.crypto.sharing.logarithms import (
    Logarithmic,
    SignedLogarithmic,
    narrow_log,
    narrow_step,
    wide_log,
)

_ROUGH_UNIT, _MEAN_UNIT = 6, 64  # the integer for a factor of 2: to compare, and to divide
_FINER = 8  # a mean's unit over that of its values
_FEWEST_BITS, _MOST_BITS = 10, 14  # of a table that is read once for each node or cut


@dataclass(frozen=True)
class Bits:
    """A secret matrix of 1 and 0: the rows of ``values`` from ``first`` on.

    A back end may hold bits in a cheaper form than other numbers.
    """

    values: Secret
    first: int = 0

    def __getitem__(self, rows: Int64s) -> "Bits":
        return Bits(self.values[self.first + rows])

    def nonzero(self) -> Secret:
        """Where each row has its only 1."""
        return self.values @ np.arange(self.values.shape[1])


@dataclass(frozen=True)
class Histogram:
    """For each node and candidate cut, how many rows pass, and the sum of their values.

    ``passing`` is (2, nodes, candidates), and ``nodes`` is (2, nodes) for all of a node's rows.
    Both hold the integers of the sums, and then the counts. ``like`` is one of the summed arrays.
    """

    passing: Secret
    nodes: Secret
    like: Secret

    @property
    def sums(self) -> Secret:
        return self.passing[0].read_as(self.like.unit)

    @property
    def counts(self) -> Secret:
        return self.passing[1]

    @property
    def both_counts(self) -> Secret:
        """(2, nodes, candidates): the rows that pass, and the rows that do not."""
        counts = stack([self.counts, self.nodes[1, :, None] - self.counts])
        return counts.within(len(self.like) + 1, signed=False)


class Partition(ABC):
    """The table's rows, divided among the nodes at one depth of a tree. No role learns how.

    The children of m nodes are first the m parts that pass their cuts, then the m that do not.
    """

    @abstractmethod
    def sums(self, values: Secret) -> Secret:
        """Add up each node's rows: from (columns, rows) to (columns, nodes)."""

    @abstractmethod
    def spread(self, values: Secret) -> Secret:
        """Give each row its node's value: from (columns, nodes) to (columns, rows)."""


class Frontier(ABC):
    """The deepest nodes of several growing trees, each of which has a value for every row.

    Nodes are listed tree by tree.
    """

    @abstractmethod
    def histogram(self, cuts: Sequence[Bits]) -> Histogram:
        """For each tree's own candidate cuts, which are (candidates, rows)."""

    @abstractmethod
    def divide(self, choices: Bits) -> None:
        """Divide each node by its one-hot choice among the cuts of the last histogram."""

    @abstractmethod
    def partitions(self) -> list[Partition]:
        """Each tree's rows, as divided so far. Call it after a ``divide``."""


class TotallingFrontier(Frontier):
    """One that has each child's totals from its parent's histogram, and not from the rows."""

    def __init__(self, values: Sequence[Secret], ones: Secret) -> None:
        self._like, count = values[0], ones.sum()
        roots = [stack([each.integers.sum(), count]) for each in values]
        self._totals = stack(roots).T[:, :, None]

    @abstractmethod
    def _passing(self, cuts: Sequence[Bits]) -> list[Secret]:
        """Each tree's part of ``Histogram.passing``."""

    @abstractmethod
    def _divide(self, choices: Secret, cuts: Sequence[Bits]) -> None:
        """Divide the rows, by ``choices`` that are (trees, nodes, candidates)."""

    def histogram(self, cuts: Sequence[Bits]) -> Histogram:
        self._cuts, self._sums = cuts, concatenate(self._passing(cuts), axis=1)
        return Histogram(self._sums, self._totals.reshape(2, -1), self._like)

    def divide(self, choices: Bits) -> None:
        count, candidates = len(self._cuts), choices.values.shape[1]
        passed = self._sums.dot(choices.values, axis=2).reshape(2, count, -1)
        self._totals = self._totals.split(passed, axis=2)
        self._divide(choices.values.reshape(count, -1, candidates), self._cuts)


class Backend(Circuit, ABC):
    """A circuit on one hidden ``table`` of integers, which is (terms, rows)."""

    def __init__(self, word_bytes: int, terms: int, rows: int) -> None:
        super().__init__(word_bytes)
        self.table, self.rows = self.input(TABLE, (terms, rows)), rows
        self._table_bits = min(max(rows.bit_length() - 1, _FEWEST_BITS), _MOST_BITS)

    @abstractmethod
    def frontier(self, values: Sequence[Secret]) -> Frontier:
        """The root of a tree for each vector of values."""

    def leaf_sums(self, choices: Bits, candidates: Int64s, cuts: Bits, leaves: Secret) -> Secret:
        """(outputs, rows): the leaves that each row reaches, added up over trees side by side.

        ``choices`` is (trees, inner nodes, candidates): each node's one-hot choice among the cuts
        that ``candidates``, (trees, depth, candidates), names for its level. ``leaves`` is (trees,
        outputs, leaves). Nodes are listed level by level, as ``Partition`` does.
        """
        rows = cuts.values.shape[1]
        nodes = self.constant(np.ones((len(leaves), 1, rows), np.int64))
        for drawn in candidates.swapaxes(0, 1):
            width = nodes.shape[1]
            own = choices.values[:, width - 1 : 2 * width - 1]
            passes = own.matmuls(cuts.values, cuts.first + drawn)
            nodes = nodes.split(passes if width == 1 else nodes * passes, axis=1)
        return leaves.transpose(1, 0, 2).reshape(leaves.shape[1], -1) @ nodes.reshape(-1, rows)

    def totals(self, marks: Secret, values: Secret, bound: float) -> Secret:
        """``marks @ values.T``, for marks of 1 and 0, and totals that are under ``bound`` in size.

        A back end may work them out to only 30 bits of that range.
        """
        return marks @ values.T

    def picked(self, matrix: Secret, rows: Secret, columns: Secret) -> Secret:
        """One entry for each pair of one-hot vectors, which lie along the first axes."""
        return (matrix.T @ rows).dot(columns, axis=0).within(matrix.bound, signed=matrix.signed)

    def argmax(self, scores: Logarithmic) -> Bits:
        """One-hot at the first largest score of each row. All pairs are compared at once."""
        log2 = scores.log2.T
        if len(log2) == 1:
            return Bits(self.constant(np.ones(log2.shape, np.int64)).T)
        earlier, later, games = all_pairs(len(log2))
        later_wins = (log2[earlier] - log2[later]).within(scores.octaves).apply(lambda x: x < 0)
        losses = concatenate([later_wins, 1 - later_wins])[games].sum(axis=0)
        return Bits(losses.within(len(log2), signed=False).apply(lambda count: count == 0).T)

    def means(self, histogram: Histogram) -> Secret:
        """Each node's mean value. A sum larger in size than the table's rows gives a wrong one."""
        like, bits = histogram.like, self._table_bits
        sums = histogram.nodes[0].within(self.rows * like.unit)
        numerator = Logarithmic(narrow_log(sums, bits + 1, _MEAN_UNIT, sign=True), carry_sign=True)
        counts = histogram.nodes[1].within(self.rows + 1, signed=False)
        quotient = numerator / Logarithmic(narrow_log(counts, bits, _MEAN_UNIT))
        scale, unit = narrow_step(sums, bits + 1) / narrow_step(counts, bits), _FINER * like.unit
        most = like.bound * unit
        return quotient.apply(lambda q: np.clip(_FINER * scale * q, -most, most)).read_as(unit)

    def log(self, x: Secret, step: float, *, plus: float | None = None) -> Logarithmic:
        """|x| + ``plus``, ready to divide by. It is read to a sixteenth, or at least to ``step``.

        By default ``plus`` is just enough to keep a zero finite.
        """
        return Logarithmic(wide_log(x, step, plus, sign=False)[0])

    def signed_log(self, x: Secret, step: float) -> SignedLogarithmic:
        """As ``log``, for x itself."""
        return SignedLogarithmic(wide_log(x, step, 0, sign=True))

    def rough_log(self, x: Secret, *, power: int = 1, plus: float = 0) -> Logarithmic:
        """(|x| + ``plus``)^power times some public factor, to about an eighth: for ``argmax``."""
        bits = _FEWEST_BITS if plus else self._table_bits  # ``plus`` hides the detail near zero
        return Logarithmic(narrow_log(x, bits, power * _ROUGH_UNIT, plus).read_as(_ROUGH_UNIT))


@cache
def all_pairs(count: int) -> tuple[Int64s, Int64s, Int64s]:
    """Each pair's two members, and where each member stands among those."""
    earlier, later = np.triu_indices(count, 1)
    places = np.argsort(np.concatenate([earlier, later]), kind="stable")
    return earlier, later, places.reshape(count, count - 1).T


class IndicatorBackend(Backend):
    """A node is a vector of 1 and 0 over the rows, so every sum over nodes is a matrix product."""

    def __init__(self, word_bytes: int, terms: int, rows: int, mark: int | None = None) -> None:
        """Rows whose term ``mark`` is 0 are in no node. Their cuts and values must be 0 too."""
        super().__init__(word_bytes, terms, rows)
        self._ones = self.constant(np.ones(rows, np.int64)) if mark is None else self.table[mark]

    def frontier(self, values: Sequence[Secret]) -> Frontier:
        return _IndicatorFrontier(values, self._ones)


@dataclass(frozen=True)
class _Siblings(Partition):
    """2m nodes, as their m parents and the part of each that passed.

    Writing them all out would take as long as using them.
    """

    parents: Secret
    passed: Secret

    def sums(self, values: Secret) -> Secret:
        return (values @ self.parents.T).split(values @ self.passed.T, axis=1)

    def spread(self, values: Secret) -> Secret:
        passing, failing = values[:, : len(self.parents)], values[:, len(self.parents) :]
        if len(values) > 1:  # each column of each product is sent
            return values @ self.parents.split(self.passed, axis=0)
        return (passing - failing) @ self.passed + failing @ self.parents


class _IndicatorFrontier(TotallingFrontier):
    """Each tree is (2, nodes, rows): a node's values, with zeros outside it; and its indicator."""

    def __init__(self, values: Sequence[Secret], ones: Secret) -> None:
        super().__init__(values, ones)
        self._trees = [stack([each.integers, ones])[:, None] for each in values]

    def _passing(self, cuts: Sequence[Bits]) -> list[Secret]:
        pairs = zip(self._trees, cuts, strict=True)
        sums = [tree.reshape(-1, tree.shape[2]) @ own.values.T for tree, own in pairs]
        return [each.reshape(2, -1, each.shape[1]) for each in sums]

    def _divide(self, choices: Secret, cuts: Sequence[Bits]) -> None:
        self._routes = [(tree, choices[k] @ cuts[k].values) for k, tree in enumerate(self._trees)]
        self._trees = [tree.split(tree * passes, axis=1) for tree, passes in self._routes]

    def partitions(self) -> list[Partition]:
        return [_Siblings(tree[1], tree[1] * passes) for tree, passes in self._routes]
