"""A row's candidate match keys. They follow from the row and the plan alone."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fedvrl.arrays import Bools, Int64s
from fedvrl.errors import PublicInputError
from fedvrl.linkage import relatives
from fedvrl.linkage.encodings import Codes
from fedvrl.linkage.identifiers import CleanCells, Identifier, most_values
from fedvrl.linkage.key_parts import ColumnParts, Rarity, column_hashed_as, is_part
from fedvrl.spool import Kept, Spool

_WORDS_AT_ONCE, _ROWS_AT_ONCE, _FEW_ROWS = 1 << 20, 1 << 12, 200

Rarities = Sequence[Sequence[Rarity]]
"""For each column, and each of its parts."""


@dataclass(frozen=True)
class Parts:
    """The parts that the plan's keys take, of each column's distinct values in some rows.

    ``held`` has, for each place in a list and each column, the number of each row's value. Of each
    column, ``hashes`` is (parts, values) and ``bits`` is (parts, 2, values), with the first part
    standing for none. ``taken`` is (columns, keys).
    """

    identifiers: Sequence[Identifier]
    held: Sequence[Sequence[Kept]]
    taken: Int64s
    hashes: Sequence[Kept]
    guards: relatives.Guards | None
    bits: Sequence[Kept] = ()

    @classmethod
    def of(cls, columns: Sequence[CleanCells], identifiers: Sequence[Identifier]) -> Self:
        require_known(identifiers)
        taken, tables = np.zeros((len(columns), len(identifiers[0].parts)), np.int64), []
        for cells, identifier, own in zip(columns, identifiers, taken, strict=True):
            parts, names = ColumnParts(cells, identifier), sorted({"", *identifier.parts})
            tables.append(np.zeros((len(names), len(cells.values)), np.uint64))
            for number, name in enumerate(names[1:], 1):
                tables[-1][number] = parts.hashes(name)
            own[:] = [names.index(name) for name in identifier.parts]
        values = range(1 + max(len(cells.more) for cells in columns))
        held = [[cells.nth(n).astype(np.int32) for cells in columns] for n in values]
        guards = (
            relatives.Guards(columns, identifiers) if relatives.spare_count(identifiers) else None
        )
        return cls(identifiers, held, taken, tables, guards)

    @property
    def rows(self) -> int:
        return len(self.held[0][0])

    def rarities(self, columns: Sequence[CleanCells], *, sampled: bool) -> Rarities:
        """By these rows, which are a whole file, or else were ``sampled`` from one."""
        counts = [cells.counts for cells in columns]
        return [
            [Rarity(part, own, sampled=sampled) for part in table[1:]]
            for table, own in zip(self.hashes, counts, strict=True)
        ]

    def weighed(self, rarities: Rarities | None) -> Self:
        """With its ``bits``. With no ``rarities``, every part that is not blank passes for rare."""
        tables = []
        for column, table in enumerate(self.hashes):
            hashes = table[:]
            bits = np.zeros((len(hashes), 2, hashes.shape[1]), np.float32)
            for number, rarity in enumerate(rarities[column] if rarities else (), 1):
                bits[number] = rarity.bits(hashes[number])
            np.copyto(bits[1:], -np.inf, where=hashes[1:, None] == 0)
            tables.append(bits)
        return replace(self, bits=tables)

    def spooled(self, spool: Spool) -> Self:
        return self._each_array(lambda array: spool.keep(array[:]))

    def loaded(self) -> Self:
        """For ``words`` and ``spares``, which read no bits."""
        return replace(self, bits=())._each_array(lambda array: array[:])

    def _each_array(self, change: Any) -> Self:
        return replace(
            self,
            held=[[*map(change, own)] for own in self.held],
            hashes=[*map(change, self.hashes)],
            bits=[*map(change, self.bits)],
            guards=self.guards and self.guards.with_table(change),
        )

    def groups(self, rows: int) -> list[Int64s]:
        """Of the places in a file of so many ``rows``, such that no word can be in two groups.

        Two keys can give one word only if they take the same parts, as swapped names do.
        """
        each, groups = len(self.held), [list[int]()]
        alike, hashed_as = defaultdict(list), [*map(column_hashed_as, self.identifiers)]
        for key, names in enumerate(zip(*(i.parts for i in self.identifiers), strict=True)):
            alike[frozenset(p for p in zip(names, hashed_as, strict=True) if p[0])].append(key)
        for keys in alike.values():
            if groups[-1] and (len(groups[-1]) + len(keys)) * each * rows > _WORDS_AT_ONCE:
                groups.append([])
            groups[-1] += keys
        return [(np.array(keys, int)[:, None] * each + np.arange(each)).ravel() for keys in groups]

    def rare(self, places: Int64s, needed: float) -> tuple[Codes, Bools]:
        """(places, rows): some keys, for each of a list's values in turn, and which are rare.

        A key is 0 unless it would be rare enough with one holder fewer, as a stranger's is.
        """
        rows, keys = self.rows, places[:: len(self.held)] // len(self.held)
        count = max(_ROWS_AT_ONCE, _WORDS_AT_ONCE // 16 // max(1, len(keys)))
        words = np.empty((len(keys), len(self.held), rows), np.uint64)
        rare, own = np.empty(words.shape, np.bool_), self._only(keys)
        for start, (n, held) in product(range(0, rows, count), enumerate(self.held)):
            some = slice(start, start + count)
            values = [each[some].astype(np.intp) for each in held]
            bits = own._sums(own.bits, values, keys)
            made = own._words(values, keys) * (bits[:, 1] >= needed)
            if n:
                made *= (words[:, :n, some] != made[:, None]).all(axis=1)
            words[:, n, some], rare[:, n, some] = made, (bits[:, 0] >= needed) & (made > 0)
        return words.reshape(len(places), rows), rare.reshape(len(places), rows)

    def words(self, some: slice) -> Codes:
        """(places, rows): all of these rows' candidates, common or not."""
        keys, each = np.arange(self.taken.shape[1]), len(self.held)
        words = [self._words([v[some].astype(np.intp) for v in own], keys) for own in self.held]
        return np.stack(words, axis=1).reshape(len(keys) * each, words[0].shape[1])

    def _only(self, keys: Int64s) -> Self:
        """With just the parts that these keys take read back, if they are on disk."""
        if all(isinstance(table, np.ndarray) for table in (*self.hashes, *self.bits)):
            return self
        taken, hashes, bits = self.taken.copy(), list[Codes](), list[Any]()
        for column, own in enumerate(self.taken[:, keys]):
            numbers = np.union1d(own, [0])
            taken[column, keys] = np.searchsorted(numbers, own)
            for tables, read in (self.hashes, hashes), (self.bits, bits):
                read.append(
                    np.zeros((len(numbers), *tables[column].shape[1:]), tables[column].dtype)
                )
                for place, number in enumerate(numbers[1:].tolist(), 1):
                    read[-1][place] = tables[column][number]
        return replace(self, taken=taken, hashes=hashes, bits=bits)

    def _words(self, values: Sequence[Int64s], keys: Int64s) -> Codes:
        sums = self._sums(self.hashes, values, keys)
        if self.guards:
            places = keys * most_values(self.identifiers)
            guarded = np.flatnonzero(self.guards.are_guarded[places])
            sums[guarded] += self.guards.of_keys(places[guarded], values[self.guards.column])
        return sums

    def _sums(self, tables: Sequence[Kept], values: Sequence[Int64s], keys: Int64s) -> NDArray[Any]:
        """Over the columns, of what each key takes from a table of (parts, ..., values)."""
        sums = np.zeros((len(keys), *tables[0].shape[1:-1], len(values[0])), tables[0].dtype)
        for table, held, taken in zip(tables, values, self.taken[:, keys], strict=True):
            if len(held) < _FEW_ROWS:  # all the keys at once, at the price of a copy
                sums += table[:].take(held, axis=-1)[taken]
                continue
            for number in set(taken.tolist()) - {0}:
                part = table[number].take(held, axis=-1)
                for key in np.flatnonzero(taken == number):
                    sums[key] += part
        return sums

    def spares(self, some: slice, sent: Codes, places: Int64s, *, lead: bool) -> Codes:
        """For ``some`` rows' first guarded keys, which had these ``places`` as candidates."""
        spares = np.zeros((len(sent), self.guards.spare_count if self.guards else 0), np.uint64)
        if guards := self.guards:
            marked = guards.are_guarded.take(places) & (sent > 0)
            nth = np.cumsum(marked, axis=1, dtype=np.int16)
            at = np.flatnonzero(marked & (nth <= spares.shape[1]))
            rows = at // sent.shape[1]
            values = self.held[0][guards.column][some][rows]
            own = guards.spares(sent.take(at), places.take(at), values, lead=lead)
            spares[rows, nth.take(at) - 1] = own
        return spares


def require_known(identifiers: Sequence[Identifier]) -> None:
    counts = {(len(identifier.parts), identifier.keys) for identifier in identifiers}
    if len(counts) != 1 or not all(
        map(is_part, set().union(*(i.parts for i in identifiers)) - {""})
    ):
        raise PublicInputError(
            "The match keys are damaged, or are from a newer fedvrl. Install the same "
            "release for every role, and train again."
        )
