"""The back end for learners on rows, between two parties.

A row's way down a tree is one secret bit a level, so dividing nodes and spreading leaves are
products by bits. Sums over the rows are ring-LWE inner products, and need words of 32 bits.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from fedvrl.arrays import Int64s
from fedvrl.crypto.oblivious import lattice
from fedvrl.crypto.oblivious.circuit import PIECE_BYTES, TwoPartyCircuit
from fedvrl.crypto.oblivious.machine import Gadget
from fedvrl.crypto.oblivious.transfers import Channel, Exchange, Transfers
from fedvrl.crypto.randomness import Words
from fedvrl.crypto.sharing.backend import Backend, Bits, Frontier, Partition, TotallingFrontier
from fedvrl.crypto.sharing.circuit import Secret, stack
from fedvrl.crypto.sharing.functions import where
from fedvrl.crypto.sharing.kernels import Bytes
from fedvrl.crypto.sharing.steps import bits_below

_WORTH_ENCRYPTING = 512  # rows: under that, products by bits send less
_TOTAL_BITS = 30


class TwoPartyBackend(Backend, TwoPartyCircuit):
    def __init__(
        self,
        word_bytes: int,
        terms: int,
        rows: int,
        mark: int | None = None,
        join: Callable[[TwoPartyCircuit], Secret] | None = None,
    ) -> None:
        """As ``IndicatorBackend``. The table is an input, or else what ``join`` records."""
        super().__init__(word_bytes, terms, rows)
        self.table = join(self) if join else self.table
        self.real = None if mark is None else self.table[mark : mark + 1].within(2, signed=False)
        ones = self.constant(np.ones((1, rows), np.int64)) if self.real is None else self.real
        self._everyone = _Nodes.root(self, ones)

    def frontier(self, values: Sequence[Secret]) -> Frontier:
        return _RoutesFrontier(self, values, _Routes(self, (), self._everyone))

    def leaf_sums(self, choices: Bits, candidates: Int64s, cuts: Bits, leaves: Secret) -> Secret:
        """Each row's bit at the root halves its tree, and the leaves with it, level by level."""
        values = leaves.transpose(2, 1, 0)[..., None]
        for passes in self._paths(choices, candidates, cuts):
            values = where(passes, values[0::2], values[1::2])
        return values[0].sum(axis=1)

    def _paths(self, choices: Bits, candidates: Int64s, cuts: Bits) -> list[Secret]:
        """For each level, (trees, rows): whether a row passes the cut of the node that it is in."""
        (trees, depth, count), rows = candidates.shape, cuts.values.shape[1]
        nodes, shape = 2**depth - 1, (trees, rows)
        drawn = cuts.first + candidates.repeat(2 ** np.arange(depth), axis=1)
        size = trees * nodes * count * (rows // 4 + 16)
        deciding = Gadget(partial(_decide, cuts=drawn, rows=rows), 1, size)
        operands = [self.packed(cuts.values), self.chosen(choices.values)]
        path = [self.gadget("decide", shape, operands, deciding)]
        path[0].step.public = drawn  # for the digest
        while nodes := nodes // 2:
            halving = Gadget(partial(_subtree, nodes=nodes), 1, 2 * trees * rows)
            path.append(self.gadget("subtree", shape, [self.chosen(path[-1]), path[-1]], halving))
        return [passes.within(2, signed=False) for passes in path]

    def packed(self, bits: Secret) -> Secret:
        made: Secret = self.once("pack", bits, partial(self.local, "pack", (), _packed, bits))
        return made

    def totals(self, marks: Secret, values: Secret, bound: float) -> Secret:
        if self.rows < _WORTH_ENCRYPTING:
            return marks @ values.T
        spare = max(0, bits_below(bound, values.unit) - _TOTAL_BITS)
        sums = self._low_products([self.hashed(values.to(values.unit / 2**spare))], marks)
        return (self.widened(sums).T * (1 << spare)).read_as(values.unit)

    def picked(self, matrix: Secret, rows: Secret, columns: Secret) -> Secret:
        """Every entry is sent for every pair, so short ones go in words of two bytes."""
        if matrix.bound * matrix.unit > 2**14:
            return super().picked(matrix, rows, columns)
        some = self.product(rows[:, None], self.narrowed(matrix, 2)[:, :, None], 0, 2)
        found = self.widened(self.product(columns, some, 0, 2))
        return found.read_as(matrix.unit).within(matrix.bound, signed=matrix.signed)

    def hashed(self, vectors: Secret) -> Secret:
        """For ``inner_products``, from (vectors, rows)."""
        size = 2 * len(vectors) * lattice.DEGREE * lattice.HASH_BYTES
        gadget = Gadget(lattice.hash_vectors, 1, size)
        made: Secret = self.once(
            "hash", vectors, partial(self.gadget, "hash", (len(vectors),), [vectors], gadget)
        )
        return made

    def inner_products(self, hashed: Sequence[Secret], columns: Secret) -> Secret:
        """(vectors, columns), in integers. An array is encrypted once, whichever rows are used."""
        if self.dtype.itemsize != 4:
            raise ValueError("sums over the rows between two parties need words of 4 bytes")
        return self._low_products(hashed, columns)

    def _low_products(self, hashed: Sequence[Secret], columns: Secret) -> Secret:
        whole, chosen = _chosen_from(columns)
        each = 2 * lattice.coefficients(self.rows) * lattice.CIPHERTEXT_BYTES
        step = max(1, PIECE_BYTES // each)

        def encrypted() -> list[Secret]:
            pieces = (whole[at : at + step] for at in range(0, len(whole), step))
            gadgets = (
                (p, Gadget(lattice.encrypt, 1, len(p) * each, threaded=True)) for p in pieces
            )
            return [self.gadget("encrypt", (), [piece], gadget) for piece, gadget in gadgets]

        pieces, (piece_of, places) = self.once("encrypt", whole, encrypted), divmod(chosen, step)
        used = np.unique(piece_of)

        def work(*parts: Any) -> Words:
            vectors = [part for part in parts if isinstance(part, lattice.Hashed)]
            columns = dict(zip(used, parts[len(vectors) :], strict=True))
            return lattice.inner_products(
                vectors,
                [(columns[piece], place) for piece, place in zip(piece_of, places, strict=True)],
            )

        shape = sum(map(len, hashed)), len(chosen)
        made = self.local("inner products", shape, work, *hashed, *(pieces[at] for at in used))
        made.step.public = chosen  # for the digest
        return made


@dataclass(frozen=True)
class _Nodes:
    """A value for each row, as (nodes, rows) with zeros outside each node.

    ``hashes`` are of the root, and of each level's parts that passed. Other nodes are differences.
    """

    backend: TwoPartyBackend
    values: Secret
    hashes: tuple[Secret, ...]

    @classmethod
    def root(cls, backend: TwoPartyBackend, values: Secret) -> Self:
        return cls(backend, values.integers.within(math.inf), (backend.hashed(values),))

    def divided(self, passes: Secret) -> Self:
        passed = self.values * passes
        hashes = (*self.hashes, self.backend.hashed(passed))
        return replace(self, values=self.values.split(passed, axis=0), hashes=hashes)

    def from_hashes(self, sums: Secret) -> Secret:
        """From a row for each hashed vector to one for each node. Each was rounded by itself."""
        nodes = sums[:1]
        while len(nodes) < len(sums):
            nodes = nodes.split(sums[len(nodes) : 2 * len(nodes)], axis=0)
        return nodes


@dataclass(frozen=True)
class _Routes(Partition):
    """``path`` has, for each level, whether each row passed the cut of its own node."""

    backend: TwoPartyBackend
    path: tuple[Secret, ...]
    members: _Nodes

    def divide(self, choices: Bits, cuts: Bits) -> "_Routes":
        """By each node's one-hot choice, (nodes, candidates), among cuts, (candidates, rows)."""
        backend, (nodes, count) = self.backend, choices.values.shape
        whole, chosen = _chosen_from(cuts.values)
        size = backend.rows * (nodes * count // 4 + 2 * len(self.path))
        routing = Gadget(partial(_route, cuts=chosen, rows=backend.rows), 1 + len(self.path), size)
        earlier = (backend.chosen(each) for each in (choices.values, *self.path))
        passes = backend.gadget(
            "route", (backend.rows,), [backend.packed(whole), *earlier], routing
        )
        passes.step.public = chosen  # for the digest
        passes = passes.within(2, signed=False)
        return _Routes(backend, (*self.path, passes), self.members.divided(passes))

    def sums(self, values: Secret) -> Secret:
        sums = self.backend.inner_products(self.members.hashes, values)
        return self.members.from_hashes(sums).T.read_as(values.unit)

    def spread(self, values: Secret) -> Secret:
        """Halve the values from the last level to the first. A blank row passes no cut."""
        rows, real = values.T[:, :, None], self.backend.real
        for passes in reversed(self.path):
            passing, failing = rows[: len(rows) // 2], rows[len(rows) // 2 :]
            kept = failing if real is None or len(failing) > 1 else failing * real
            rows = (passing - failing) * passes + kept
        return rows[0]


class _RoutesFrontier(TotallingFrontier):
    def __init__(self, backend: TwoPartyBackend, values: Sequence[Secret], root: _Routes) -> None:
        super().__init__(values, root.members.values[0])
        self._backend = backend
        self._trees = [(_Nodes.root(backend, each[None]), root) for each in values]

    def _passing(self, cuts: Sequence[Bits]) -> list[Secret]:
        found = []
        for (values, rows), own in zip(self._trees, cuts, strict=True):
            sums = self._backend.inner_products(values.hashes + rows.members.hashes, own.values)
            both = sums.reshape(2, -1, sums.shape[1])
            found.append(stack([values.from_hashes(both[0]), values.from_hashes(both[1])]))
        return found

    def _divide(self, choices: Secret, cuts: Sequence[Bits]) -> None:
        for tree, (values, rows) in enumerate(self._trees):
            rows = rows.divide(Bits(choices[tree]), cuts[tree])
            self._trees[tree] = values.divided(rows.path[-1]), rows

    def partitions(self) -> list[Partition]:
        return [rows for _, rows in self._trees]


def _packed(words: Words) -> Words:
    """The lowest bits of additive shares are XOR shares. There are 64 rows to a word."""
    bits = np.packbits(words.astype(np.uint8) & 1, axis=1, bitorder="little")
    return np.pad(bits, ((0, 0), (0, -bits.shape[1] % 8))).view(np.uint64)


def _outcomes(channel: Channel, offered: Words, choices: Transfers, rows: int) -> Exchange[Bytes]:
    """XOR shares of whether each row passes each node's cut, as (..., nodes, rows).

    Each node's choice selects the bits of one of the cuts ``offered``: (..., nodes, cuts, words).
    """
    selected = yield from channel.times(choices, offered.reshape(-1, offered.shape[-1]), xor=True)
    by_node = np.bitwise_xor.reduce(selected.reshape(offered.shape), axis=-2)
    return np.unpackbits(by_node.view(np.uint8), axis=-1, count=rows, bitorder="little")


def _fields(bits: Sequence[Bytes]) -> Words:
    """Several bits in one word, the first of them lowest."""
    fields = np.zeros(bits[0].shape, np.min_scalar_type((1 << len(bits)) - 1))
    for place, own in enumerate(bits):
        fields |= own.astype(fields.dtype, copy=False) << place
    return fields


def _decide(
    channel: Channel, packed: Words, choices: Transfers, cuts: Int64s, rows: int
) -> Exchange[Words]:
    """(trees, rows): the ``_outcomes`` at a tree's nodes, in preorder from the lowest bit."""
    bits = yield from _outcomes(channel, packed[cuts], choices, rows)
    return _fields([bits[:, node] for node in _preorder(range(bits.shape[1]))])


def _preorder(nodes: range) -> list[int]:
    return [nodes[0], *_preorder(nodes[1::2]), *_preorder(nodes[2::2])] if nodes else []


def _subtree(channel: Channel, passed: Transfers, fields: Words, nodes: int) -> Exchange[Words]:
    """The outcomes at the ``nodes`` of the subtree to which the root sends each row."""
    low = (1 << nodes) - 1
    failing = (fields >> 1 + nodes).astype(np.min_scalar_type(low))
    gaps = (fields >> 1 & low).astype(failing.dtype) ^ failing
    moved = yield from channel.times(passed, gaps.reshape(-1, 1), xor=True)
    return np.asarray(failing ^ moved.reshape(gaps.shape) & low)


def _chosen_from(columns: Secret) -> tuple[Secret, Int64s]:
    whole, chosen = columns.taken_from()
    return whole, np.arange(len(columns)) if chosen is None else chosen


def _route(
    channel: Channel, packed: Words, choices: Transfers, *path: Transfers, cuts: Int64s, rows: int
) -> Exchange[Words]:
    """XOR shares of whether each row passes its own node's cut. Only products may read them.

    Each row halves the ``_outcomes`` at the level's nodes by its path.
    """
    nodes = len(choices.bits) // len(cuts)
    bits = yield from _outcomes(channel, packed[np.tile(cuts, (nodes, 1))], choices, rows)
    fields = _fields(list(bits))
    for passed in reversed(path):
        nodes //= 2
        low = (1 << nodes) - 1
        failing = (fields >> nodes).astype(np.min_scalar_type(low))
        gaps = (fields & low).astype(failing.dtype) ^ failing
        fields = failing ^ (yield from channel.times(passed, gaps[:, None], xor=True))[:, 0] & low
    return fields
