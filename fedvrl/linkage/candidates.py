"""A row's candidate match keys. They follow from the row and the plan alone."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedvrl.arrays import Bools, Int64s, Integers
from fedvrl.crypto.cores import compiled
from fedvrl.errors import PublicInputError
from fedvrl.linkage import relatives
from fedvrl.linkage.encodings import Codes
from fedvrl.linkage.identifiers import CleanCells, Identifier, most_values
from fedvrl.linkage.key_parts import Bits, ColumnParts, Rarity, column_hashed_as, is_part
from fedvrl.spool import Kept, Spool

_WORDS_AT_ONCE = 1 << 20
_NONE = -1


@dataclass(frozen=True)
class Parts:
    """The parts that the plan's keys take, of each column's distinct values in some rows.

    ``held`` has, for each place in a list and each column, the number of each row's value. The
    ``hashes`` of one part of all a column's values follow each other, from one of ``starts`` to the
    next, and so do their ``bits``, which are (hashes, 2). ``taken`` is (keys, columns): the number
    of the part, or -1. Any guards are the parts of one more column, and have no bits.
    """

    identifiers: Sequence[Identifier]
    held: Sequence[Sequence[Kept]]
    taken: Int64s
    starts: Int64s
    hashes: Kept
    guards: relatives.Guards | None
    bits: Kept | None = None

    @classmethod
    def of(cls, columns: Sequence[CleanCells], identifiers: Sequence[Identifier]) -> Self:
        require_known(identifiers)
        taken, tables, guard_table = list[Int64s](), list[Codes](), list[Codes]()
        guards = relatives.Guards(identifiers) if relatives.spare_count(identifiers) else None
        for cells, identifier in zip(columns, identifiers, strict=True):
            part = cache(ColumnParts(cells, identifier).hashes)
            names = sorted(set(identifier.parts) - {""})
            numbers = {"": _NONE} | {name: n for n, name in enumerate(names, len(tables))}
            taken.append(np.array([numbers[name] for name in identifier.parts], np.int64))
            tables += map(part, names)
            if guards and identifier.personal:
                guard_table = [*guards.table(part)]
        if guards:
            each = most_values(identifiers)
            taken.append(np.where(guards.are_guarded, len(tables) + guards.choices, _NONE)[::each])
            tables += guard_table
        values = range(1 + max(len(cells.more) for cells in columns))
        held = [[cells.nth(n).astype(np.uint32) for cells in columns] for n in values]
        starts, hashes = np.cumsum([0, *map(len, tables)]), [np.zeros(0, np.uint64), *tables]
        return cls(
            identifiers, held, np.array(taken).T.copy(), starts, np.concatenate(hashes), guards
        )

    @property
    def rows(self) -> int:
        return len(self.held[0][0])

    @property
    def guard_table(self) -> Codes:
        """The end of ``hashes``."""
        assert self.guards
        count = len(self.guards.names)
        return self.hashes[int(self.starts[-1 - count]) :].reshape(count, -1)

    def rarities(self, columns: Sequence[CleanCells], *, sampled: bool) -> list[Rarity]:
        """Of each part, by these rows, which are a whole file or else were ``sampled`` from one."""
        found = []
        for cells, taken in zip(columns, self.taken.T, strict=False):
            counts, parts = cells.counts, np.unique(taken[taken != _NONE])
            found += [Rarity(self.hashes[self._of(n)], counts, sampled=sampled) for n in parts]
        return found

    def weighed(self, rarities: Sequence[Rarity] = ()) -> Self:
        """With its ``bits``. With no ``rarities``, every part that is not blank passes for rare."""
        hashes = self.hashes[:]
        bits = np.zeros((len(hashes), 2), np.float32)
        for part, rarity in enumerate(rarities):
            bits[self._of(part)] = rarity.bits(hashes[self._of(part)]).T
        bits[hashes == 0] = -np.inf
        return replace(self, bits=bits)

    def spooled(self, spool: Spool) -> Self:
        return self._each_array(lambda array: spool.keep(array[:]))

    def loaded(self) -> Self:
        return self._each_array(lambda array: array[:])

    def _each_array(self, change: Callable[[Kept], Kept]) -> Self:
        return replace(
            self,
            held=[[*map(change, own)] for own in self.held],
            hashes=change(self.hashes),
            bits=None if self.bits is None else change(self.bits),
        )

    def _of(self, part: int) -> slice:
        return slice(*self.starts[part : part + 2].tolist())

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

    def rare(self, places: Int64s, needed: float, some: slice = slice(None)) -> tuple[Codes, Bools]:
        """(places, rows): some keys, for each of a list's values in turn, and which are rare.

        A key is 0 unless it would be rare enough with one holder fewer, as a stranger's is.
        """
        each = len(self.held)
        taken, rows = self.taken[places[::each] // each], len(range(self.rows)[some])
        hashes, bits, firsts = self._tables(taken)
        words = np.empty((each, len(taken), rows), np.uint64)
        rare, held = np.empty(words.shape, np.bool_), np.empty((taken.shape[1], rows), np.uint32)
        for n, own in enumerate(self.held):
            columns = [*own, *([own[self.guards.column]] if self.guards else [])]
            for at in np.flatnonzero((taken != _NONE).any(axis=0)).tolist():
                held[at] = columns[at][some]
            compiled(_add_up)(hashes, bits, firsts, held, np.float32(needed), words[n], rare[n])
            if n:
                words[n] *= (words[:n] != words[n]).all(axis=0)
                rare[n] &= words[n] > 0
        shape = len(places), rows
        return words.swapaxes(0, 1).reshape(shape), rare.swapaxes(0, 1).reshape(shape)

    def _tables(self, taken: Int64s) -> tuple[Codes, Bits, Int64s]:
        """The hashes, the bits, and where each part starts. From a disk, only those ``taken``."""
        assert self.bits is not None
        if isinstance(self.hashes, np.ndarray) and isinstance(self.bits, np.ndarray):
            return self.hashes, self.bits, np.where(taken == _NONE, _NONE, self.starts[taken])
        parts = np.unique(taken[taken != _NONE])
        hashes, bits = ([own[self._of(n)] for n in parts] for own in (self.hashes, self.bits))
        firsts = np.cumsum([0, *map(len, hashes)])[np.searchsorted(parts, taken)]
        return np.concatenate(hashes), np.concatenate(bits), np.where(taken == _NONE, _NONE, firsts)

    def spares(self, some: slice, sent: Codes, places: Integers, *, lead: bool) -> Codes:
        """For ``some`` rows' first guarded keys, which had these ``places`` as candidates."""
        spares = np.zeros((len(sent), self.guards.spare_count if self.guards else 0), np.uint64)
        if guards := self.guards:
            marked = guards.are_guarded.take(places) & (sent > 0)
            nth = np.cumsum(marked, axis=1, dtype=np.int16)
            at = np.flatnonzero(marked & (nth <= spares.shape[1]))
            rows = at // sent.shape[1]
            values = self.held[0][guards.column][some][rows]
            own = guards.spares(self.guard_table, sent.take(at), places.take(at), values, lead=lead)
            spares[rows, nth.take(at) - 1] = own
        return spares


def _add_up(
    hashes: Codes,
    bits: Bits,
    firsts: Int64s,
    held: NDArray[np.uint32],
    needed: np.float32,
    words: Codes,
    rare: Bools,
) -> None:
    """For each key and row: the sum of its parts' hashes, and whether their bits are enough."""
    rows = held.shape[1]
    own, fewer = np.empty(rows, np.float32), np.empty(rows, np.float32)
    for key in range(len(firsts)):
        sums, marks = words[key], rare[key]
        sums[:] = 0
        own[:] = fewer[:] = 0
        for column in range(len(held)):
            first = firsts[key, column]
            if first != _NONE:
                values, part, weights = held[column], hashes[first:], bits[first:]
                for row in range(rows):
                    sums[row] += part[values[row]]
                for row in range(rows if needed > -np.inf else 0):
                    own[row] += weights[values[row], 0]
                    fewer[row] += weights[values[row], 1]
        for row in range(rows):
            sums[row] *= np.uint64(fewer[row] >= needed)
            marks[row] = (own[row] >= needed) & (sums[row] > 0)


def require_known(identifiers: Sequence[Identifier]) -> None:
    counts = {(len(identifier.parts), identifier.keys) for identifier in identifiers}
    if len(counts) != 1 or not all(
        map(is_part, set().union(*(i.parts for i in identifiers)) - {""})
    ):
        raise PublicInputError(
            "The match keys are damaged, or are from a newer fedvrl. Install the same "
            "release for every role, and train again."
        )
