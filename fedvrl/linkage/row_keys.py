"""A row's candidate match keys, and those of them that a file sends.

The candidates follow from the row and the plan alone. A file sends, of each row's, the first that
no other row has and that are rare enough by the file's own counts. So a rare name gets by on short
keys, which survive typos, and a common one must climb to longer ones.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedvrl import progress
from fedvrl.arrays import Bools, Int64s
from fedvrl.crypto.cores import on_all_cores
from fedvrl.errors import PublicInputError
from fedvrl.linkage import relatives
from fedvrl.linkage.encodings import Codes, Strangers
from fedvrl.linkage.identifiers import CleanCells, Identifier, most_values
from fedvrl.linkage.key_choice import Candidates, Choice
from fedvrl.linkage.key_matching import repeats
from fedvrl.linkage.key_parts import Bits, ColumnParts, column_hashed_as, is_part, mixed, whole_rows
from fedvrl.linkage.key_plan import needed_bits
from fedvrl.linkage.text_keys import text_keys

_WORDS_AT_ONCE, _ROWS_AT_ONCE, _FEW_ROWS = 1 << 20, 1 << 12, 200
_SHUFFLED = 50_000
_FOR_TEXT, _MOST_FOR_TEXT = 8, 512
"""A text has this many candidates for each key that is sent, up to the second number."""

_FOR_EQUAL_TEXTS = 3
"""One in so many of a text's keys is of all of it, since each file has other pairs to itself."""

_Held = Sequence[Sequence[Int64s]]
"""For each place in a list, and each column: the number of each row's value."""


@dataclass(frozen=True)
class FileKeys:
    """``words`` is (rows, keys), with 0 where a row has no more. No other word is in it twice."""

    words: Codes
    strangers: tuple[Strangers, ...] = ()


def of_file(
    columns: Sequence[CleanCells], identifiers: Sequence[Identifier], *, lead: bool = False
) -> FileKeys:
    """The keys that each of a file's people sends, and how alike its strangers are."""
    keys, whole = identifiers[0].keys, whole_rows(columns, identifiers)
    people, parts, spares = int(np.count_nonzero(whole)), None, 0
    if _is_text(identifiers):
        words, chosen = _of_text(columns[0], identifiers).T, keys - keys // _FOR_EQUAL_TEXTS
        every = [np.arange(len(words))]
        own = Candidates(len(whole), every, lambda _: (words, words > 0), lambda s: words[:, s])
        choice = Choice(own, chosen)
        strangers = [choice.strangers(people)]
    else:
        parts, needed, chosen = _Parts(columns, identifiers), needed_bits(people), keys
        choice, spares = Choice(parts.candidates(parts.held, needed), keys), parts.spare_count
        rng, order = np.random.default_rng(0), np.argsort(whole)[len(whole) - people :]
        apart = [cells.index[rng.permutation(order)[:_SHUFFLED]] for cells in columns]
        shuffled = Choice(parts.candidates([apart], needed), keys)
        strangers = [choice.strangers(people), shuffled.strangers(len(apart[0]))]
    whole, sent = whole * ~repeats(whole).again, np.zeros((len(whole), keys + spares), np.uint64)

    def fill(some: slice) -> None:
        sent[some, :chosen], places = choice.of(some)
        if parts:
            sent[some, keys:] = parts.spares(some, sent[some, :keys], places, lead=lead)
        # Keys of the whole row fill the rest, so that equal rows share many, however few they had.
        rows, free = np.divmod(np.flatnonzero(sent[some, :keys] == 0), keys)
        sent[some][rows, free] = _copy(whole[some][rows], keys - 1 - free)

    with progress.step("Choosing match keys", len(choice.batches)) as advance:
        for _ in on_all_cores(fill, choice.batches):
            advance(1)
    sent[:, keys:] *= ~repeats(sent[:, keys:]).again
    return FileKeys(sent, tuple(strangers))


def of_new_rows(columns: Sequence[CleanCells], identifiers: Sequence[Identifier]) -> Codes:
    """All of each row's candidates, whatever the other rows hold: the partner has chosen."""
    if _is_text(identifiers):
        words = _of_text(columns[0], identifiers)
    else:
        parts = _Parts(columns, identifiers, counted=False)
        words = parts.rare(parts.held, np.arange(len(identifiers[0].parts)), 0)[0].T
        if guards := parts.guards:
            values = columns[guards.column].index[:, None]
            spares = guards.spares(words[:, guards.places], guards.places, values, lead=True)
            words = np.hstack([words, spares])
    whole = whole_rows(columns, identifiers)
    copies = _copy(whole[:, None], np.arange(_copies(identifiers)))
    words = np.sort(np.hstack([words, copies]), axis=1)
    words[:, 1:] *= words[:, 1:] != words[:, :-1]
    return words


def candidate_count(identifiers: Sequence[Identifier]) -> int:
    """The width of ``of_new_rows``."""
    own = (
        _text_count(identifiers)
        if _is_text(identifiers)
        else len(identifiers[0].parts) * most_values(identifiers)
    )
    return own + len(relatives.guarded_keys(identifiers)) + _copies(identifiers)


def _is_text(identifiers: Sequence[Identifier]) -> bool:
    return identifiers[0].free_text and not identifiers[0].must_agree


def _text_count(identifiers: Sequence[Identifier]) -> int:
    return min(_FOR_TEXT * identifiers[0].keys, _MOST_FOR_TEXT)


def _of_text(cells: CleanCells, identifiers: Sequence[Identifier]) -> Codes:
    return text_keys([cells.values[at] for at in cells.index.tolist()], _text_count(identifiers))


def _copies(identifiers: Sequence[Identifier]) -> int:
    return -(-identifiers[0].keys // 2)


def _copy(whole: Codes, number: int | Int64s) -> Codes:
    return np.asarray(mixed(mixed(whole) + np.asarray(number, np.uint64)) * (whole > 0))


class _Parts:
    """The parts that the plan's keys take, of each column's distinct values.

    Unless they are ``counted``, every part that is not blank passes for rare.
    """

    def __init__(
        self,
        columns: Sequence[CleanCells],
        identifiers: Sequence[Identifier],
        *,
        counted: bool = True,
    ) -> None:
        require_known(identifiers)
        self._count, self._columns = len(identifiers[0].parts), columns
        self.spare_count, self._values = (
            relatives.spare_count(identifiers),
            most_values(identifiers),
        )
        self.guards = relatives.Guards(columns, identifiers) if self.spare_count else None
        self._is_guarded = np.zeros(self._count * self._values, np.bool_)
        self._is_guarded[relatives.guarded_keys(identifiers)] = True
        values = range(1 + max(len(cells.more) for cells in columns))
        self.held = [[cells.nth(n) for cells in columns] for n in values]
        self._identifiers, self._taken = identifiers, np.zeros((len(columns), self._count), int)
        self._hashes, self._bits = list[Codes](), list[Bits]()
        for cells, identifier, taken in zip(columns, identifiers, self._taken, strict=True):
            parts = ColumnParts(cells, identifier)
            numbers = {name: n for n, name in enumerate(sorted({"", *identifier.parts}))}
            hashes = np.zeros((len(numbers), len(cells.values)), np.uint64)
            bits = np.zeros((len(numbers), 2, len(cells.values)), np.float32)
            for name, number in list(numbers.items())[1:]:
                hashes[number] = parts.hashes(name)
                if counted:
                    bits[number] = parts.rarity(hashes[number])
            np.copyto(bits[1:], -np.inf, where=hashes[1:, None] == 0)
            taken[:] = [numbers[name] for name in identifier.parts]
            self._hashes.append(hashes)
            self._bits.append(bits)

    def candidates(self, held: _Held, needed: float) -> Candidates:
        """Two keys can give one word only if they take the same parts, as swapped names do."""
        rows, each, groups = len(held[0][0]), len(held), [list[int]()]
        alike, hashed_as = defaultdict(list), [*map(column_hashed_as, self._identifiers)]
        for key, names in enumerate(zip(*(i.parts for i in self._identifiers), strict=True)):
            alike[frozenset(p for p in zip(names, hashed_as, strict=True) if p[0])].append(key)
        for keys in alike.values():
            if groups[-1] and (len(groups[-1]) + len(keys)) * each * rows > _WORDS_AT_ONCE:
                groups.append([])
            groups[-1] += keys

        def of(some: slice) -> Codes:
            words = [self._words([v[some] for v in own], np.arange(self._count)) for own in held]
            return np.stack(words, axis=1).reshape(self._count * each, words[0].shape[1])

        places = [
            (np.array(keys, int)[:, None] * each + np.arange(each)).ravel() for keys in groups
        ]
        return Candidates(rows, places, lambda at: self.rare(held, at[::each] // each, needed), of)

    def rare(self, held: _Held, keys: Int64s, needed: float) -> tuple[Codes, Bools]:
        """(places, rows): these keys, for each of a list's values in turn, and which are rare.

        A key is 0 unless it would be rare enough with one holder fewer, as a stranger's is.
        """
        rows, count = len(held[0][0]), max(_ROWS_AT_ONCE, _WORDS_AT_ONCE // 16 // max(1, len(keys)))
        words = np.empty((len(keys), len(held), rows), np.uint64)
        rare = np.empty(words.shape, np.bool_)
        for start, (n, own) in product(range(0, rows, count), enumerate(held)):
            some = slice(start, start + count)
            values = [each[some] for each in own]
            bits = self._sums(self._bits, values, keys)
            made = self._words(values, keys) * (bits[:, 1] >= needed)
            if n:
                made *= (words[:, :n, some] != made[:, None]).all(axis=1)
            words[:, n, some], rare[:, n, some] = made, (bits[:, 0] >= needed) & (made > 0)
        return words.reshape(len(keys) * len(held), rows), rare.reshape(len(keys) * len(held), rows)

    def _words(self, values: Sequence[Int64s], keys: Int64s) -> Codes:
        sums = self._sums(self._hashes, values, keys)
        if self.guards:
            guarded = np.flatnonzero(self._is_guarded[keys * self._values])
            places = keys[guarded, None] * self._values
            sums[guarded] += self.guards.added(places, values[self.guards.column])
        return sums

    def _sums(
        self, tables: Sequence[NDArray[Any]], values: Sequence[Int64s], keys: Int64s
    ) -> NDArray[Any]:
        """Over the columns, of what each key takes from a table of (parts, ..., values)."""
        sums = np.zeros((len(keys), *tables[0].shape[1:-1], len(values[0])), tables[0].dtype)
        for table, held, taken in zip(tables, values, self._taken[:, keys], strict=True):
            if len(held) < _FEW_ROWS:  # all the keys at once, at the price of a copy
                sums += table.take(held, axis=-1)[taken]
                continue
            for number in set(taken.tolist()) - {0}:
                part = table[number].take(held, axis=-1)
                for key in np.flatnonzero(taken == number):
                    sums[key] += part
        return sums

    def spares(self, some: slice, sent: Codes, places: Int64s, *, lead: bool) -> Codes:
        """For ``some`` rows' first guarded keys, which had these ``places`` as candidates."""
        spares = np.zeros((len(sent), self.spare_count), np.uint64)
        if guards := self.guards:
            marked = self._is_guarded.take(places) & (sent > 0)
            nth = np.cumsum(marked, axis=1, dtype=np.int16)
            at = np.flatnonzero(marked & (nth <= self.spare_count))
            rows = at // sent.shape[1]
            values = self._columns[guards.column].index[some][rows]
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
