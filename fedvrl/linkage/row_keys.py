"""The match keys that a file sends.

A file sends, of each row's candidates, the first that no other row has and that are rare enough by
the file's own counts. So a rare name gets by on short keys, which survive typos, and a common one
must climb to longer ones.

All the candidates of all the rows are never held at once. Repeats are found among a few keys at a
time, which leaves two bits of each candidate. The rows then choose a few thousand at a time.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedvrl import progress
from fedvrl.arrays import Bools, Int64s, Integers
from fedvrl.crypto.cores import compiled, on_all_cores
from fedvrl.linkage import relatives
from fedvrl.linkage.candidates import Parts
from fedvrl.linkage.encodings import Codes, Strangers
from fedvrl.linkage.identifiers import CleanCells, Identifier, most_values
from fedvrl.linkage.key_matching import Shared, one_to_one, repeats_across
from fedvrl.linkage.key_parts import Rarity, mixed, whole_rows
from fedvrl.linkage.key_plan import needed_bits
from fedvrl.linkage.text_keys import text_keys
from fedvrl.spool import Kept, Spool
from fedvrl.workers import in_threads

_ROWS_AT_ONCE = 10_000
"""With a power of two, their candidates would crowd a few lines of the cache."""

_THINNING, _DRAWS = 2.0, 4
_SHUFFLED = 50_000
_FOR_TEXT, _MOST_FOR_TEXT = 8, 512
"""A text has this many candidates for each key that is sent, up to the second number."""

_FOR_EQUAL_TEXTS = 3
"""One in so many of a text's keys is of all of it, since each file has other pairs to itself."""

Bits = NDArray[np.uint8]


@dataclass(frozen=True)
class FileKeys:
    """``words`` is (rows, keys), with 0 where a row has no more. No other word is in it twice."""

    words: Codes
    strangers: tuple[Strangers, ...] = ()


class Hashed(NamedTuple):
    """A word for the ``whole`` of each row; and the ``parts``, or a ``text``'s candidates."""

    whole: Kept
    parts: Parts | None = None
    text: Kept | None = None


def of_batch(columns: Sequence[CleanCells], identifiers: Sequence[Identifier]) -> Hashed:
    """The slow step, which needs no other batch."""
    whole = whole_rows(columns, identifiers)
    if _is_text(identifiers):
        return Hashed(whole, text=_of_text(columns[0], identifiers).T)
    return Hashed(whole, Parts.of(columns, identifiers) if identifiers[0].parts else None)


def of_file(
    columns: Sequence[CleanCells], identifiers: Sequence[Identifier], *, lead: bool = False
) -> FileKeys:
    """The keys that each of a file's people sends, and how alike its strangers are."""
    [words], strangers = of_batches(None, columns, identifiers, lead=lead)
    return FileKeys(words, strangers)


def of_batches(
    batches: Iterable[Hashed] | None,
    sample: Sequence[CleanCells],
    identifiers: Sequence[Identifier],
    *,
    lead: bool = False,
) -> tuple[Iterator[Codes], tuple[Strangers, ...]]:
    """``of_file``, a batch at a time. With no ``batches``, the ``sample`` is the whole file."""
    own, spool, keys = of_batch(sample, identifiers), Spool(), identifiers[0].keys
    rarities = own.parts.rarities(sample, sampled=batches is not None) if own.parts else []
    kept = [_spooled(each, rarities, spool) for each in ([own] if batches is None else batches)]
    people = sum(int(np.count_nonzero(each.whole[:])) for each in kept)
    needed, sizes = needed_bits(people), [len(each.whole) for each in kept]
    chosen = keys if own.text is None else keys - keys // _FOR_EQUAL_TEXTS
    groups = [np.arange(0 if own.text is None else len(own.text))]
    groups = own.parts.groups(sum(sizes)) if own.parts else groups
    candidates = [_Candidates(len(each.whole), partial(_rare, each, needed)) for each in kept]
    choice = _Choice(candidates, groups, chosen)
    strangers = [choice.strangers(people)]
    if own.text is None:
        strangers.append(_of_shuffled(own, rarities, needed, keys))
    wholes = repeats_across(lambda at: kept[at].whole[:], sizes)
    sent, spares, spool = list[Kept](), list[Kept](), Spool()
    with progress.step("Choosing match keys", sum(sizes)) as advance:
        for at, each in enumerate(kept):
            each = each._replace(whole=each.whole[:] * ~wholes.again_in(at))
            made = _chosen(each, choice, at, keys, advance, lead=lead)
            sent.append(spool.keep(made[0]))
            spares.append(spool.keep(made[1]))
    again = repeats_across(lambda at: spares[at][:], [math.prod(each.shape) for each in spares])

    def words() -> Iterator[Codes]:
        for at in range(len(sizes)):
            own = spares.pop(0)[:]
            yield np.hstack([sent.pop(0)[:], own * ~again.again_in(at).reshape(own.shape)])

    return words(), tuple(strangers)


def _spooled(batch: Hashed, rarities: Sequence[Rarity], spool: Spool) -> Hashed:
    return Hashed(
        spool.keep(batch.whole[:]),
        batch.parts and batch.parts.weighed(rarities).spooled(spool),
        None if batch.text is None else spool.keep(batch.text[:]),
    )


def _rare(batch: Hashed, needed: float, places: Int64s) -> tuple[Codes, Bools]:
    if batch.parts:
        return batch.parts.rare(places, needed)
    assert batch.text is not None
    return (words := batch.text[:]), words > 0


def _of_shuffled(sample: Hashed, rarities: Sequence[Rarity], needed: float, keys: int) -> Strangers:
    """How alike strangers would be if the columns had nothing to do with each other."""
    whole, rng = sample.whole[:], np.random.default_rng(0)
    order = np.argsort(whole)[len(whole) - np.count_nonzero(whole) :]
    people = min(len(order), _SHUFFLED)
    if sample.parts is None:
        return _Choice([], [], keys).strangers(people)
    apart = [held[:][rng.permutation(order)[:people]] for held in sample.parts.held[0]]
    parts = replace(sample.parts, held=[apart]).weighed(rarities)
    candidates = _Candidates(people, partial(parts.rare, needed=needed))
    return _Choice([candidates], parts.groups(people), keys).strangers(people)


def _chosen(
    batch: Hashed, choice: "_Choice", at: int, keys: int, advance: progress.Advance, *, lead: bool
) -> tuple[Codes, Codes]:
    """The batch's keys, and its spare words."""
    whole, parts, usable = batch.whole[:], batch.parts and batch.parts.loaded(), choice.usable(at)
    text = None if batch.text is None else batch.text[:]
    sent = np.zeros((len(whole), keys), np.uint64)
    spares = np.zeros((len(whole), parts.guards.spare_count if parts and parts.guards else 0), "u8")
    every = np.arange(len(usable))

    def fill(some: slice) -> int:
        if parts:
            sent[some], places = choice.of(usable, some, parts.rare(every, -np.inf, some)[0])
            spares[some] = parts.spares(some, sent[some], places, lead=lead)
        elif text is not None:
            chosen = choice.of(usable, some, text[:, some])[0]
            sent[some, : chosen.shape[1]] = chosen
        # Keys of the whole row fill the rest, so that equal rows share many, however few they had.
        rows, free = np.divmod(np.flatnonzero(sent[some] == 0), keys)
        sent[some][rows, free] = _copy(whole[some][rows], keys - 1 - free)
        return int(some.stop - some.start)

    starts = range(0, len(whole), _ROWS_AT_ONCE)
    for done in on_all_cores(fill, (slice(n, min(n + _ROWS_AT_ONCE, len(whole))) for n in starts)):
        advance(done)
    return sent, spares


def of_new_rows(columns: Sequence[CleanCells], identifiers: Sequence[Identifier]) -> Codes:
    """All of each row's candidates, whatever the other rows hold: the partner has chosen."""
    if _is_text(identifiers):
        words = _of_text(columns[0], identifiers)
    else:
        parts = Parts.of(columns, identifiers).weighed()
        words = parts.rare(np.arange(len(identifiers[0].parts) * len(parts.held)), 0)[0].T
        if guards := parts.guards:
            values = columns[guards.column].index[:, None]
            spares = guards.spares(
                parts.guard_table, words[:, guards.places], guards.places, values, lead=True
            )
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


class _Candidates(NamedTuple):
    """Each of a batch's so many ``rows`` has a word, or 0, at each of some places.

    ``at`` gives the words at some places and which of them are rare enough, as (places, rows).
    """

    rows: int
    at: Callable[[Int64s], tuple[Codes, Bools]]


class _Choice:
    """Each row's first ``keys`` that are rare and that no other row of any batch has.

    ``groups`` divide the places so that no word can be in two groups.
    """

    def __init__(self, batches: Sequence[_Candidates], groups: Sequence[Int64s], keys: int) -> None:
        self._batches, self._keys, self._groups = batches, keys, [g for g in groups if len(g)]
        self._starts = np.cumsum([0, *(batch.rows for batch in batches)])
        self._lots = np.zeros(self._starts[-1] * bool(self._groups), np.uint64)
        self._spool, self._marks, self._thrice = Spool(), list[list[Kept]](), 0
        self._twice = list[NDArray[np.int32]]()
        with progress.step("Finding the match keys that repeat", len(self._groups)) as advance:
            for marks, twice, thrice, most in in_threads(self._survey, self._groups):
                for start, own in zip(self._starts, most, strict=False):
                    lots = self._lots[start : start + len(own)]
                    np.maximum(lots, own, out=lots)
                self._marks.append(marks)
                self._twice.append(twice)
                self._thrice += thrice
                advance(1)

    def _survey(self, places: Int64s) -> tuple[list[Kept], NDArray[np.int32], int, list[Codes]]:
        """Each batch's marks; the places and holders of the words seen twice; and the lots."""
        rare, most = dict[int, Bits](), dict[int, Codes]()

        def words(at: int) -> Codes:
            own, marked = self._batches[at].at(places)
            rare[at], most[at] = np.packbits(marked, axis=1), own.max(axis=0)
            return own

        sizes = np.diff(self._starts)
        found = repeats_across(words, (len(places) * sizes).tolist(), parallel=False)
        batch = np.searchsorted(len(places) * self._starts, found.twice, "right") - 1
        at, holders = np.divmod(found.twice - len(places) * self._starts[batch], sizes[batch])
        order = np.argsort(batch.astype(np.uint16), axis=None, kind="stable")
        ends, marks = np.cumsum(np.bincount(batch.ravel(), minlength=len(sizes))), []
        for number, own in enumerate(np.split(order, ends[:-1])):
            early = found.again_in(number).reshape(len(places), -1)
            usable = rare[number] & ~np.packbits(early, axis=1)
            early[:] = False
            early[at.take(own), holders.take(own)] = True
            marks.append(self._spool.keep(np.array([usable, usable | np.packbits(early, axis=1)])))
        twice = np.array([places[at], holders + self._starts[batch]], np.int32)
        return marks, twice, found.thrice, [most[number] for number in range(len(sizes))]

    def usable(self, batch: int, *, early: bool = False) -> Bits:
        """(places, rows), packed. The ``early`` include those that just two rows have."""
        shape = sum(map(len, self._groups)), -(-self._batches[batch].rows // 8)
        bits = np.zeros(shape, np.uint8)
        for places, marks in zip(self._groups, self._marks, strict=True):
            bits[places] = marks[batch][int(early)]
        return bits

    def of(self, usable: Bits, some: slice, words: Codes) -> tuple[Codes, Integers]:
        """From ``some`` rows' candidates: the keys, with 0 for those lacking, and their places."""
        shape = some.stop - some.start, self._keys
        sent, places = np.zeros(shape, np.uint64), np.zeros(shape, np.int16)
        compiled(_first_usable)(usable, some.start, np.ascontiguousarray(words), sent, places)
        return sent, places

    def strangers(self, people: int) -> Strangers:
        """Two rows that have a key to themselves would both have sent it from different files."""
        pairs = np.zeros(self._keys + 1)
        if twice := sum(each.shape[2] for each in self._twice):
            reach = np.concatenate([*on_all_cores(self._reach, range(len(self._batches)))])
            pairs_of_keys = [
                holders[:, (places < reach[holders]).all(axis=0) & (holders[0] != holders[1])]
                for places, holders in self._twice
            ]
            decoys = Shared.of(*np.sort(np.hstack(pairs_of_keys), axis=0).astype(np.int64))
            # No third row of the other file may have their keys either. By Good and Turing, it
            # holds a key seen twice 3 n3 / n2 times. Who has one of a pair's often lacks another.
            share = np.exp(-_THINNING * self._thrice / twice)
            lots = mixed(self._lots[decoys.left] + self._lots[decoys.right]) / 2.0**64
            for turn in range(_DRAWS):
                counts = one_to_one(decoys.take((lots + turn / _DRAWS) % 1 <= share), 0).counts
                pairs += np.bincount(counts, minlength=self._keys + 1) / _DRAWS
        return Strangers(people=people, pairs=tuple(pairs.tolist()))

    def _reach(self, batch: int) -> NDArray[np.int16]:
        reach = np.zeros(self._batches[batch].rows, np.int16)
        compiled(_within_reach)(self.usable(batch, early=True), self._keys, reach)
        return reach


def _first_usable(usable: Bits, first: int, words: Codes, sent: Codes, places: Integers) -> None:
    """For the rows from the ``first`` on. No branch depends on a bit, which would be slow."""
    own, at = np.zeros(len(usable) + 1, np.uint64), np.zeros(len(usable) + 1, np.int16)
    for row in range(len(sent)):
        count, byte, bit = 0, (first + row) >> 3, 7 - ((first + row) & 7)
        for place in range(len(usable)):
            own[count], at[count] = words[place, row], place
            count += usable[place, byte] >> bit & 1
        for key in range(min(count, sent.shape[1])):
            sent[row, key], places[row, key] = own[key], at[key]


def _within_reach(marks: Bits, keys: int, reach: Integers) -> None:
    """For each row, the number of places up to which it has no more than so many marks."""
    counts = np.zeros(len(reach), np.int16)
    for place in range(len(marks)):
        for row in range(len(reach)):
            counts[row] += marks[place, row >> 3] >> 7 - (row & 7) & 1
            reach[row] += counts[row] <= keys
