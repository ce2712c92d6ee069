"""The parts of an identifier that a match key can take, and how rare each row's part is.

These hashes have no key, and never leave the party. Stored models name the parts for good.
"""

import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache
from operator import itemgetter

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedvrl.arrays import Bools, Int64s
from fedvrl.linkage.dates import UNKNOWN
from fedvrl.linkage.encodings import Codes
from fedvrl.linkage.identifiers import CleanCells, Identifier

Bits = NDArray[np.float32]

WHOLE = "whole"
LONGEST = 200
_WORTH_MERGING = 50
_NOTHING = bytes(8)


def _outer_thirds(value: str) -> str:
    return value[: -(-len(value) // 3)] + value[len(value) - len(value) // 3 :]


def _date(*, year: bool = True, month: bool = True, day: bool = True) -> Callable[[str], str]:
    def part(value: str) -> str:
        taken = value[:-4] * year + value[-4:-2] * month + value[-2:] * day
        return "" if UNKNOWN in taken else taken

    return part


CUTS: dict[str, Callable[[str], str]] = {
    WHOLE: lambda value: value,
    "sorted": lambda value: "".join(sorted(value)),
    **{f"first-{count}": itemgetter(slice(count)) for count in (1, 2, 3, 6, 12)},
    **{f"last-{count}": itemgetter(slice(-count, None)) for count in (2, 3, 6, 12)},
    "first-half": lambda value: value[: -(-len(value) // 2)],
    "last-half": lambda value: value[len(value) // 2 :],
    "first-thirds": lambda value: value[: len(value) - len(value) // 3],
    "last-thirds": lambda value: value[len(value) // 3 :],
    "outer-thirds": _outer_thirds,
    "first-word": lambda value: value.partition(" ")[0],
    "last-word": lambda value: value.rpartition(" ")[2],
    "sorted-words": lambda value: " ".join(sorted(value.split())),
    "numbered-word": lambda value: max(value.split(" "), key=lambda w: sum(map(str.isdigit, w))),
    "mailbox": lambda value: value.partition("@")[0],
    "year": _date(month=False, day=False),
    "year-month": _date(day=False),
    "year-day": _date(month=False),
    "month-day": _date(year=False),
}
"""The parts that are cut from a value. ``_DRAWN`` has the others."""

_DRAWN = re.compile(r"(pair|pairs|three|four|word|left|right)-(\d{1,3})")
"""A min-hashed letter pair, two such, a 3-gram, a 4-gram or a word, with the number of its hash. Or
the characters at some places, counted from the left or the right, with a mask for each eight."""


def _named(kind: str, numbers: Iterable[int]) -> tuple[str, ...]:
    return tuple(f"{kind}-{number}" for number in numbers)


def _turned(*masks: int) -> tuple[str, ...]:
    """Each mask in every rotation."""
    return _named("right", sorted({(m << n | m >> 8 - n) & 255 for m in masks for n in range(8)}))


_LETTERS = (
    *("first-1", "first-2", "first-3", "first-6", "last-2", "last-3", "sorted"),
    *(name for kind in ("pair", "pairs", "three", "four") for name in _named(kind, range(3))),
    *_named("left", (0b1101, 0b1011, 0b1110)),
)
_DIGITS = (
    *("first-half", "last-half", "first-thirds", "last-thirds", "sorted"),
    *_turned(0b00001111, 0b01110111, 0b00100101),
)
LONG_DATE_PARTS = ("year-month", "year-day", "month-day", "sorted", *_turned(0b00111111))
"""Two different dates seldom have one of these in common."""

_DATES = (
    *("year", *LONG_DATE_PARTS),
    *_named("right", (0b00110011, 0b00110101, 0b00011011, 0b00101110)),
)
_WORDS = (
    *("first-3", "first-6", "first-12", "last-12", "first-word", "last-word", "sorted-words"),
    *_named("word", range(4)),
    *_named("four", range(4)),
)
_OF_KIND = {
    "name": _LETTERS,
    "text": (*_LETTERS, "last-6"),
    "date": _DATES,
    "code": _DIGITS,
    "phone": _DIGITS,
    "email": ("mailbox", "first-3", "first-6", "sorted", *_named("four", range(3))),
    "organisation": _WORDS,
    "address": (*_WORDS, "numbered-word"),
}


def parts_of(identifier: Identifier) -> tuple[str, ...]:
    """The parts worth trying for a column, the whole value first."""
    if identifier.whole or identifier.must_agree:
        return (WHOLE,)
    return (WHOLE, *_OF_KIND[identifier.kind])


def is_part(name: str) -> bool:
    return name in CUTS or bool(_DRAWN.fullmatch(name))


def mixed(words: Codes) -> Codes:
    """The finaliser of SplitMix64: a bijection that scatters the bits, and keeps 0."""
    words = (words ^ words >> _SHIFTS[0]) * _FACTORS[0]
    words = (words ^ words >> _SHIFTS[1]) * _FACTORS[1]
    return words ^ words >> _SHIFTS[2]


_SHIFTS = tuple(map(np.uint64, (30, 27, 31)))
_FACTORS = tuple(map(np.uint64, (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)))


@lru_cache(maxsize=2**12)
def _salt(name: str) -> np.uint64:
    return np.uint64(hashed([name], "")[0])


def hashed(texts: Sequence[str], purpose: str) -> Codes:
    """A word for each text, and 0 for an empty one."""
    salt = hashlib.blake2s(purpose.encode(), digest_size=8).digest()
    salted, digests = hashlib.blake2s(digest_size=8, salt=salt).copy, bytearray()
    for text in texts:
        digest = salted()
        digest.update(text.encode())
        digests += digest.digest() if text else _NOTHING
    return np.frombuffer(digests, "<u8")


def column_hashed_as(identifier: Identifier) -> str:
    """Names get swapped, so their parts hash alike in any column."""
    return "" if identifier.kind == "name" and not identifier.must_agree else identifier.column


class ColumnParts:
    """The parts of a column's distinct values."""

    def __init__(self, cells: CleanCells, identifier: Identifier) -> None:
        self.cells, self._is_date = cells, identifier.kind == "date"
        self._column = column_hashed_as(identifier)
        self._placed: dict[str, tuple[Codes, NDArray[np.uint8]]] = {}
        self._grams: dict[int, tuple[Codes, Bools]] = {}

    def hashes(self, name: str) -> Codes:
        """One part of each value, or 0."""
        values, purpose = self.cells.values, f"{name}/{self._column}"
        if not (drawn := _DRAWN.fullmatch(name)):
            if name == WHOLE:
                return hashed(values, purpose)
            parts = list(map(CUTS[name], values))
            if len(parts) < _WORTH_MERGING:
                return hashed(parts, purpose)
            index, distinct = pd.factorize(np.array(parts, object))
            return hashed(distinct.tolist(), purpose)[index]
        kind, number = drawn[1], int(drawn[2])
        salt = _salt(name)
        if kind in ("left", "right"):
            found = self._masked(number, kind)
        elif kind == "pairs":
            found = self._least("pair", salt) + self._least("pair", ~salt)
        else:
            found = self._least(kind, salt)
        return np.asarray(mixed(found ^ _salt(purpose)) * self._complete)

    @cached_property
    def _complete(self) -> Bools:
        lacking = UNKNOWN if self._is_date else "\0"
        return np.array([bool(v) and lacking not in v for v in self.cells.values], np.bool_)

    @cached_property
    def _characters(self) -> tuple[Codes, Int64s]:
        """All the values' characters, each value between two spaces; and where each starts."""
        texts = [f" {value[:LONGEST]} " for value in self.cells.values]
        joined = np.frombuffer("".join(texts).encode("utf-32-le", "replace"), "<u4")
        return joined.astype(np.uint64), np.cumsum([0, *map(len, texts)])

    @cached_property
    def _before_the_end(self) -> Int64s:
        characters, starts = self._characters
        return np.repeat(starts[1:], np.diff(starts)) - 1 - np.arange(len(characters))

    def _masked(self, mask: int, side: str) -> Codes:
        characters, starts = self._characters
        if side not in self._placed:
            places = self._before_the_end - 1
            if side == "left":
                places = np.arange(len(characters)) - np.repeat(starts[:-1], np.diff(starts)) - 1
            words = mixed(characters + (places.astype(np.uint64) << np.uint64(32)))
            words *= characters != ord(" ")
            self._placed[side] = words, (1 << places % 8).astype(np.uint8)
        words, bits = self._placed[side]
        return np.add.reduceat(words * (bits & (mask & 255) > 0), starts[:-1])

    def _least(self, kind: str, salt: np.uint64) -> Codes:
        """The min-hash of each value's grams or words."""
        if kind == "word":
            words, starts = self._words
            return np.minimum.reduceat(mixed(words ^ salt), starts[:-1])
        (characters, starts), size = self._characters, {"pair": 2, "three": 3, "four": 4}[kind]
        if size not in self._grams:
            grams = np.zeros_like(characters)
            padded = np.append(characters, characters[:1].repeat(3))
            for shift in range(size):
                inside = padded[shift : shift + len(grams)] * (self._before_the_end >= shift)
                grams = grams * np.uint64(0x110001) + inside
            short = self._before_the_end < size - 1
            short[starts[:-1]] = False
            self._grams[size] = grams, short
        grams, short = self._grams[size]
        grams = mixed(grams ^ salt)
        grams[short] = 2**64 - 1
        return np.minimum.reduceat(grams, starts[:-1])

    @cached_property
    def _words(self) -> tuple[Codes, Int64s]:
        split = [value[:LONGEST].split(" ") for value in self.cells.values]
        words = hashed([word for each in split for word in each], "word")
        return words, np.cumsum([0, *map(len, split)])

    def rarity(self, hashes: Codes) -> Bits:
        return Rarity(hashes, self._counts).bits(hashes)

    @cached_property
    def _counts(self) -> Int64s:
        return self.cells.counts


class Rarity:
    """How rare one part is, from its ``hashes`` in values with these ``counts``.

    A part with c holders among n has log2(n / (c - 1 + a)) bits. By Good and Turing,
    a = (2 n2 + 1) / (n1 + 1) is how often a part that was seen once is to be expected again.
    If the values were ``sampled``, one holder fewer in the file would change nothing.
    """

    def __init__(self, hashes: Codes, counts: Int64s, *, sampled: bool = False) -> None:
        index, distinct = pd.factorize(hashes)
        holders = np.bincount(index, counts * (hashes > 0))
        unseen = min(1.0, (2 * np.sum(holders == 2) + 1) / (np.sum(holders == 1) + 1))
        several = holders > 1
        fewer = np.array([[1], [2 - sampled]])
        others = np.maximum(np.append(holders[several], 1) - fewer, 0) + unseen
        self._known = pd.Index(distinct[several])
        self._bits = np.log2(max(1, holders.sum()) / others).astype(np.float32)

    def bits(self, hashes: Codes) -> Bits:
        """(2, values): each part's bits, and those with a holder fewer. A blank's are -inf."""
        bits = self._bits.take(self._known.get_indexer(pd.Index(hashes, copy=False)), axis=1)
        return np.where(hashes > 0, bits, np.float32(-np.inf))


def whole_rows(columns: Sequence[CleanCells], identifiers: Sequence[Identifier]) -> Codes:
    """A word for all of each row's values, and 0 for a row of blanks."""
    wholes = np.zeros(len(columns[0].index), np.uint64)
    for cells, identifier in zip(columns, identifiers, strict=True):
        wholes += ColumnParts(cells, identifier).hashes(WHOLE)[cells.index]
    return mixed(wholes)
