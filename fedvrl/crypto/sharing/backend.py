"""What a learner on the rows of a hidden table asks of a back end, and that for three roles.

A back end chooses how to compute look-ups (``Circuit.lookup``), division, ``argmax`` and the
partitions of the rows. It subclasses ``Backend``, which has the first three in terms of look-ups.
``IndicatorBackend`` adds partitions made of plain products, so its steps can be run on integers in
the clear (``twin.py``) or by three roles (``roles.py``).
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from operator import add
from typing import cast

import numpy as np

from fedvrl.arrays import Int64s
from fedvrl.crypto.sharing import bits
from fedvrl.crypto.sharing.circuit import TABLE, Circuit, Secret, concatenate, stack
from fedvrl.crypto.sharing.logarithms import (
    Logarithmic,
    SignedLogarithmic,
    narrow_log,
    narrow_step,
    wide_log,
)
from fedvrl.crypto.sharing.steps import packed_shape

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

    def row(self, place: int) -> Secret:
        return self.values[self.first + place].within(2, signed=False)

    def columns(self, some: slice, after: Secret) -> "Bits":
        """They wait until ``after`` exists, and must begin at a multiple of 64."""
        return Bits(self.values[:, some].after(after), self.first)

    @cached_property
    def packed(self) -> Secret:
        """All of ``values``."""
        return bits.packed(self.values)


class PackedBits(Bits):
    """``count`` columns of bits, which become words only where those are needed."""

    def __init__(self, packed: Secret, count: int, first: int = 0) -> None:
        super().__init__(bits.widened(packed, count), first)
        vars(self)["packed"] = packed

    def row(self, place: int) -> Secret:
        return bits.widened(self.packed[self.first + place], self.values.shape[1])

    def columns(self, some: slice, after: Secret) -> "Bits":
        start, stop, _ = some.indices(self.values.shape[1])
        words = slice(*(packed_shape((at,), after.circuit.dtype)[0] for at in (start, stop)))
        copied = concatenate([self.packed[:, words]])  # once, and not by each kernel that reads it
        return PackedBits(copied.after(after), stop - start, self.first)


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
        self._like, rows = values[0], ones.sum().refreshed()
        roots = [stack([each.integers.sum(), rows]) for each in values]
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
        trees, candidates = len(self._cuts), choices.values.shape[1]
        passed = self._sums.dot(choices.values, axis=2).reshape(2, trees, -1)
        self._totals = self._totals.split(passed, axis=2)
        self._divide(choices.values.reshape(trees, -1, candidates), self._cuts)


class Backend(Circuit, ABC):
    """A circuit on one hidden ``table`` of integers, which is (terms, rows)."""

    def __init__(self, word_bytes: int, terms: int, rows: int) -> None:
        super().__init__(word_bytes)
        self.table, self.rows = self.input(TABLE, (terms, rows)), rows
        self._table_bits = min(max(rows.bit_length() - 1, _FEWEST_BITS), _MOST_BITS)

    @abstractmethod
    def frontier(self, values: Sequence[Secret]) -> Frontier:
        """The root of a tree for each vector of values."""

    def spread(self, trees: Sequence[Partition], leaves: Secret) -> Secret:
        """(outputs, rows): each row's ``leaves``, which are (trees, outputs, leaves), added up.

        A back end may first round them at random, to eight of their integers.
        """
        return reduce(add, (rows.spread(leaves[tree]) for tree, rows in enumerate(trees)))

    def leaf_sums(self, choices: Bits, candidates: Int64s, cuts: Bits, leaves: Secret) -> Secret:
        """(outputs, rows): the leaves that each row reaches, added up over trees side by side.

        ``choices`` is (trees, inner nodes, candidates): each node's one-hot choice among the cuts
        that ``candidates``, (trees, depth, candidates), names for its level. ``leaves`` is (trees,
        outputs, leaves). Nodes are listed level by level, as ``Partition`` does.
        """
        rows, sides = cuts.values.shape[1], []
        everybody = bits.ones(self)
        for level, drawn in enumerate(candidates.swapaxes(0, 1)):
            own = choices.values[:, 2**level - 1 : 2 ** (level + 1) - 1]
            sides.append(bits.divided(everybody, bits.chosen(own, cuts.packed, cuts.first + drawn)))
        nodes = bits.widened(_on_all_sides(sides), rows)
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
        like, size = histogram.like, self._table_bits
        sums = histogram.nodes[0].within(self.rows * like.unit)
        numerator = Logarithmic(narrow_log(sums, size + 1, _MEAN_UNIT, sign=True), carry_sign=True)
        counts = histogram.nodes[1].within(self.rows + 1, signed=False)
        quotient = numerator / Logarithmic(narrow_log(counts, size, _MEAN_UNIT))
        scale, unit = narrow_step(sums, size + 1) / narrow_step(counts, size), _FINER * like.unit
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
        size = _FEWEST_BITS if plus else self._table_bits  # ``plus`` hides the detail near zero
        return Logarithmic(narrow_log(x, size, power * _ROUGH_UNIT, plus).read_as(_ROUGH_UNIT))


def _on_all_sides(sides: Sequence[Secret]) -> Secret:
    """The rows that meet each level's condition for a node. Each is packed (trees, nodes, rows)."""
    if not (half := len(sides) // 2):
        return sides[0]
    upper, lower = _on_all_sides(sides[:half]), _on_all_sides(sides[half:])
    trees, nodes, words = sides[half - 1].shape
    return bits.both(upper.reshape(trees, 1, nodes, words), lower.reshape(trees, -1, nodes, words))


@cache
def all_pairs(count: int) -> tuple[Int64s, Int64s, Int64s]:
    """Each pair's two members, and where each member stands among those."""
    earlier, later = np.triu_indices(count, 1)
    places = np.argsort(np.concatenate([earlier, later]), kind="stable")
    return earlier, later, places.reshape(count, count - 1).T


class IndicatorBackend(Backend):
    """A node is a vector of 1 and 0 over the rows, so every sum over nodes is a matrix product.

    Rows find their nodes as packed bits, which become words only where a sum needs them.
    """

    def __init__(
        self, word_bytes: int, terms: int, rows: int, mark: int | None = None, spare: int = 0
    ) -> None:
        """Rows whose term ``mark`` is 0 are in no node. Their cuts and values must be 0 too.

        Histograms are of values whose ``spare`` lowest bits are rounded off, at random.
        """
        super().__init__(word_bytes, terms, rows)
        self._ones = self.constant(np.ones(rows, np.int64)) if mark is None else self.table[mark]
        self._packed, self._spare = bits.packed(self.table), spare

    def frontier(self, values: Sequence[Secret]) -> Frontier:
        """The cuts must be rows of the table."""
        return _IndicatorFrontier(values, self._ones, self._packed, self._spare)

    def spread(self, trees: Sequence[Partition], leaves: Secret) -> Secret:
        """A product sends only its outputs, so all the trees' are added up within one."""
        own, half = cast(Sequence[_Siblings], trees), leaves.shape[2] // 2
        rough = _shifted(leaves, 3)
        passing, failing = rough[:, :, :half], rough[:, :, half:]
        sums = _for_all_trees(failing, [tree.parents for tree in own])
        if leaves.shape[1] > 1 or half <= 2:
            sums += _for_all_trees(passing - failing, [tree.passed for tree in own])
        else:
            gains = stack([(passing - failing)[k] @ tree.parents for k, tree in enumerate(own)])
            sums += gains.dot(stack([tree.any_passed[None] for tree in own]), axis=0)
        return (sums * 8).read_as(leaves.unit)


def _for_all_trees(values: Secret, nodes: Sequence[Secret]) -> Secret:
    return values.transpose(1, 0, 2).reshape(values.shape[1], -1) @ concatenate(nodes)


def _shifted(x: Secret, places: int) -> Secret:
    """The integers over 2^places. Where that goes wrong, multiplying them back puts it right."""
    return x.read_as(1 << places).to(1)


@dataclass(frozen=True)
class _Siblings(Partition):
    """2m nodes, as their m parents and the part of each that passed; or the rows that did.

    For a few columns of values, a product by those rows sends less than the m parts would.
    """

    parents: Secret
    passed: Secret
    any_passed: Secret

    def sums(self, values: Secret) -> Secret:
        if len(values) > 2 or len(self.parents) <= 2:
            return values.inner(self.parents).split(values.inner(self.passed), axis=1)
        passing = (values * self.any_passed).inner(self.parents)
        return values.inner(self.parents).split(passing, axis=1)

    def spread(self, values: Secret) -> Secret:
        return values @ self.parents.split(self.passed, axis=0)


@dataclass(frozen=True)
class _Nodes:
    """One tree's deepest, as packed bits and as words; and its values in each of them."""

    packed: Secret
    rows: Secret
    values: Secret


class _IndicatorFrontier(TotallingFrontier):
    def __init__(self, values: Sequence[Secret], ones: Secret, table: Secret, spare: int) -> None:
        rough = {each: _shifted(each, spare) for each in values}
        self._values, self._factor = [rough[each] for each in values], 1 << spare
        whole = [(rough[x] * self._factor).read_as(x.unit).within(x.bound) for x in values]
        super().__init__(whole, ones)
        self._table, root = table, bits.packed(ones[None, None])
        self._trees = [_Nodes(root, ones[None], each[None]) for each in self._values]

    def _passing(self, cuts: Sequence[Bits]) -> list[Secret]:
        return [
            stack([tree.values.inner(own.values) * self._factor, tree.rows.inner(own.values)])
            for tree, own in zip(self._trees, cuts, strict=True)
        ]

    def _divide(self, choices: Secret, cuts: Sequence[Bits]) -> None:
        self._partitions: list[Partition] = []
        for k, (tree, own) in enumerate(zip(self._trees, cuts, strict=True)):
            (nodes, rows), drawn = tree.rows.shape, np.array([own.values.taken_from()[1]])
            passes = bits.chosen(choices[k : k + 1], self._table, drawn)
            part = bits.both(tree.packed, passes) if nodes > 1 else passes
            passed = bits.widened(part, rows)[0]
            any_passed = bits.widened(bits.within_any(tree.packed, passes), rows)[0]
            self._partitions.append(_Siblings(tree.rows, passed, any_passed))
            self._trees[k] = _Nodes(
                bits.divided(tree.packed, bits.packed(passed[None])),
                tree.rows.split(passed, axis=0),
                tree.values.split(passed * self._values[k], axis=0),
            )

    def partitions(self) -> list[Partition]:
        return self._partitions
