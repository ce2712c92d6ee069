"""A row's candidate match keys, and those of them that a file sends.

The candidates follow from the row and the plan alone. A file sends, of each row's, the first that
no other row has and that are rare enough by the file's own counts. So a rare name gets by on short
keys, which survive typos, and a common one must climb to longer ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedvrl.arrays import Bools, Int64s
from fedvrl.errors import PublicInputError
from fedvrl.linkage import relatives
from fedvrl.linkage.encodings import Codes, Strangers
from fedvrl.linkage.identifiers import CleanCells, Identifier, most_values
from fedvrl.linkage.key_matching import Shared, one_to_one, repeats
from fedvrl.linkage.key_parts import ColumnParts, is_part, mixed, whole_rows
from fedvrl.linkage.key_plan import needed_bits
from fedvrl.linkage.text_keys import text_keys

_AT_ONCE, _FEW_ROWS = 1 << 14, 200
_SHUFFLED = 50_000
_FOR_TEXT, _MOST_FOR_TEXT = 8, 512
"""A text has this many candidates for each key that is sent, up to the second number."""

_FOR_EQUAL_TEXTS = 3
"""One in so many of a text's keys is of all of it, since each file has other pairs to itself."""

_THINNING, _DRAWS = 2.0, 4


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
    people = int(np.count_nonzero(whole))
    if _is_text(identifiers):
        words, room = _of_text(columns[0], identifiers), keys // _FOR_EQUAL_TEXTS
        sent, _, *strangers = _first_unique(words, words > 0, keys - room, people)
        sent = np.pad(sent, ((0, 0), (0, room)))
    else:
        parts, needed = _Parts(columns, identifiers), needed_bits(people)
        own = [cells.index for cells in columns]
        sent, places, *strangers = _first_unique(*parts.of_rows(needed), keys, people)
        sent = np.hstack([sent, parts.spares(sent, places, lead=lead)])
        rng, order = np.random.default_rng(0), np.argsort(whole)[len(whole) - people :]
        apart = [values[rng.permutation(order)[:_SHUFFLED]] for values in own]
        strangers.append(_first_unique(*parts.rare(apart, needed), keys, len(apart[0]))[2])
    whole = whole * ~repeats(whole).again
    for place in range(keys):  # so that equal rows share many, however few they had
        free = np.flatnonzero(sent[:, place] == 0)
        sent[free, place] = _copy(whole[free], keys - 1 - place)
    return FileKeys(sent, tuple(strangers))


def of_new_rows(columns: Sequence[CleanCells], identifiers: Sequence[Identifier]) -> Codes:
    """All of each row's candidates, whatever the other rows hold: the partner has chosen."""
    if _is_text(identifiers):
        words = _of_text(columns[0], identifiers)
    else:
        parts = _Parts(columns, identifiers, counted=False)
        words = parts.of_rows(0)[0]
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
        self._spares = relatives.spare_count(identifiers)
        self.guards = relatives.Guards(columns, identifiers) if self._spares else None
        self._guarded = relatives.guarded_keys(identifiers)[:: most_values(identifiers)]
        self._values, self._parts = most_values(identifiers), []
        for cells, identifier in zip(columns, identifiers, strict=True):
            parts = ColumnParts(cells, identifier)
            numbers = {name: n for n, name in enumerate(sorted({"", *identifier.parts}))}
            hashes = np.zeros((len(numbers), len(cells.values)), np.uint64)
            bits = np.zeros((len(numbers), 2, len(cells.values)), np.float32)
            for name, number in list(numbers.items())[1:]:
                hashes[number] = parts.hashes(name)
                if counted:
                    bits[number] = parts.rarity(hashes[number])
            np.copyto(bits[1:], -np.inf, where=hashes[1:, None] == 0)
            self._parts.append(
                (np.array([numbers[n] for n in identifier.parts], int), hashes, bits)
            )

    def of_rows(self, needed: float) -> tuple[Codes, Bools]:
        """``rare`` for the file's rows, with each key for each of a list's values in turn."""
        places = range(1 + max(len(cells.more) for cells in self._columns))
        each = [self.rare([cells.nth(n) for cells in self._columns], needed) for n in places]
        if len(each) == 1:
            return each[0]
        words, rare = (np.stack(arrays, axis=2) for arrays in zip(*each, strict=True))
        for n in places[1:]:
            words[..., n] *= (words[..., :n] != words[..., n, None]).all(axis=2)
        return words.reshape(len(words), -1), (rare & (words > 0)).reshape(len(words), -1)

    def rare(self, values: Sequence[Int64s], needed: float) -> tuple[Codes, Bools]:
        """For rows with these values of each column: the keys, and which are rare enough.

        A key is 0 unless it would be rare enough with one holder fewer, as a stranger's is.
        """
        rows = len(values[0])
        words = np.empty((rows, self._count), np.uint64)
        rare = np.empty(words.shape, np.bool_)
        for start in range(0, rows, _AT_ONCE):
            some = slice(start, start + _AT_ONCE)
            sums = np.zeros(words[some].shape[::-1], np.uint64)
            bits = np.zeros((self._count, 2, len(words[some])), np.float32)
            for held, (taken, hashes, rarity) in zip(values, self._parts, strict=True):
                its_hashes, its_bits = (
                    hashes.take(held[some], axis=1),
                    rarity.take(held[some], axis=2),
                )
                if len(words[some]) < _FEW_ROWS:  # all the keys at once, at the price of a copy
                    sums += its_hashes[taken]
                    bits += its_bits[taken]
                    continue
                for key in np.flatnonzero(taken):
                    sums[key] += its_hashes[taken[key]]
                    bits[key] += its_bits[taken[key]]
            if self.guards:
                added = self.guards.added(self._guarded[:, None], values[self.guards.column][some])
                sums[self._guarded // self._values] += added
            words[some], rare[some] = (sums * (bits[:, 1] >= needed)).T, (bits[:, 0] >= needed).T
        return words, rare

    def spares(self, sent: Codes, places: NDArray[np.int16], *, lead: bool) -> Codes:
        """For each row's first guarded keys, which had these ``places`` among its candidates."""
        spares = np.zeros((len(sent), self._spares), np.uint64)
        if not (guards := self.guards):
            return spares
        is_guarded = np.isin(np.arange(self._count * self._values), guards.places)
        for start in range(0, len(sent), _AT_ONCE):
            some = slice(start, start + _AT_ONCE)
            marked = is_guarded[places[some]] & (sent[some] > 0)
            nth = np.cumsum(marked, axis=1, dtype=np.int16) - 1
            rows, at = np.nonzero(marked & (nth < self._spares))
            values = self._columns[guards.column].index[some][rows]
            own = sent[some][rows, at], places[some][rows, at].astype(np.int64)
            spares[some][rows, nth[rows, at]] = guards.spares(*own, values, lead=lead)
        return np.asarray(spares * ~repeats(spares).again)


def require_known(identifiers: Sequence[Identifier]) -> None:
    counts = {(len(identifier.parts), identifier.keys) for identifier in identifiers}
    if len(counts) != 1 or not all(
        map(is_part, set().union(*(i.parts for i in identifiers)) - {""})
    ):
        raise PublicInputError(
            "The match keys are damaged, or are from a newer fedvrl. Install the same "
            "release for every role, and train again."
        )


def _first_unique(
    words: Codes, rare: Bools, keys: int, people: int
) -> tuple[Codes, NDArray[np.int16], Strangers]:
    """Each row's first ``keys`` that are rare and its own, their places, and the decoys.

    Two rows that have a key to themselves would both have sent it, were they in different files.
    """
    (rows, width), found = words.shape, repeats(words)
    usable, sent = rare & ~found.again, np.zeros((rows, keys), np.uint64)
    early, places = usable.copy(), np.zeros(sent.shape, np.int16)
    early.ravel()[found.twice] = True
    for start in range(0, rows, _AT_ONCE):
        some = slice(start, start + _AT_ONCE)
        first = usable[some] & (np.cumsum(usable[some], axis=1, dtype=np.int16) <= keys)
        filled = np.arange(keys) < first.sum(axis=1)[:, None]
        sent[some][filled], places[some][filled] = words[some][first], np.nonzero(first)[1]
        early[some] = np.cumsum(early[some], axis=1, dtype=np.int16) <= keys
    holders = found.twice // max(1, width)
    kept = early.ravel()[found.twice].all(axis=0) & (holders[0] != holders[1])
    decoys = Shared.of(*holders[:, kept])
    # No third row of the other file may have their keys either. By Good and Turing, it holds a key
    # that was seen twice 3 n3 / n2 times. Those who have one of a pair's keys often lack another.
    lots = words.max(axis=1, initial=0)
    share = np.exp(-_THINNING * found.thrice / max(1, len(kept)))
    lots = mixed(lots[decoys.left] + lots[decoys.right]) / 2.0**64
    pairs = np.zeros(keys + 1)
    for turn in range(_DRAWS):
        counts = one_to_one(decoys.take((lots + turn / _DRAWS) % 1 <= share), 0).counts
        pairs += np.bincount(counts, minlength=keys + 1) / _DRAWS
    return sent, places, Strangers(people=people, pairs=tuple(pairs.tolist()))
