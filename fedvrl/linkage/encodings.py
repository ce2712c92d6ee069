"""What a party gives the coordinator to link on, and what a linker makes of two of them."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt, model_validator

from fedvrl.arrays import Bools, Floats, Int64s
from fedvrl.records import IntVector, Record, WordMatrix, WordVector

BITS = 1024
"""The length of a Bloom filter."""

WORDS = BITS // 64

MOST_KEYS = 128

_AT_ONCE = 1 << 15

Codes = NDArray[np.uint64]


class Strangers(Record):
    """Of a file's ``people``, paired among themselves, ``pairs[c]`` share ``c`` match keys."""

    people: NonNegativeInt
    pairs: tuple[Annotated[float, Field(ge=0, allow_inf_nan=False)], ...] = Field(
        max_length=MOST_KEYS + 1
    )


Decoys = Annotated[tuple[Strangers, ...], Field(max_length=2)]
"""The ``Strangers`` of a file; and, if it has several columns, of those shuffled apart."""


@dataclass(frozen=True)
class Encodings:
    """One entry for each of a party's rows.

    ``codes`` is (rows, words); a row of zeros has nothing to link on. Rows that the party takes
    for one person have the same number in ``people``. ``strangers`` is for match keys.
    ``guards`` is (rows, columns that must agree): a keyed hash of
    each value, or 0 for a blank. New rows may name the ``buckets`` of an index that their keys
    are in. So many ``others`` of a partner's people were sifted out, since they cannot link.
    """

    codes: Codes
    people: Int64s
    strangers: Decoys = ()
    guards: Codes | None = None
    buckets: Codes | None = None
    others: int = 0

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, rows: Int64s | slice) -> Self:
        guards = None if self.guards is None else self.guards[rows]
        return replace(self, codes=self.codes[rows], people=self.people[rows], guards=guards)


@dataclass(frozen=True)
class Pairs:
    """Row ``lead[i]`` of the lead is row ``partner[i]`` of one partner.

    ``precision`` is an estimate made without the truth, and ``rough`` says that little is behind
    it. ``doubtful`` says that the automatic threshold may have cost many true links. ``relatives``
    is False where the linker looked for signs of them, and found none.
    ``calibration`` is handed back to the linker when it links new rows.
    """

    lead: Int64s
    partner: Int64s
    scores: Floats
    threshold: float | None = None
    precision: float | None = None
    rough: bool = False
    calibration: dict[str, float] = field(default_factory=dict)
    blocked: bool = False
    doubtful: bool = False
    relatives: bool | None = None

    @classmethod
    def none(cls) -> Self:
        return cls(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))


def may_link(ours: Codes, theirs: Codes) -> Bools:
    """For pairs of rows of ``Encodings.guards``: whether no column that must agree differs."""
    return np.asarray(((ours == theirs) | (ours == 0) | (theirs == 0)).all(axis=1))


def nearly_sorted(words: Codes) -> tuple[Int64s, Int64s]:
    """An order of the words by their leading bits, and the places in it at which those are tied.

    Each word's last bits make way for its number, since a sort is far faster than an argsort.
    """
    last = np.uint64((1 << len(words).bit_length()) - 1)
    packed, tied = np.empty(len(words), np.uint64), np.zeros(len(words) + 1, np.bool_)
    pieces = [slice(start, start + _AT_ONCE) for start in range(0, len(words), _AT_ONCE)]
    for some in pieces:
        packed[some] = words[some] & ~last | np.arange(*some.indices(len(words)), dtype=np.uint64)
    packed.sort()
    for some in pieces:
        tied[1:-1][some] = packed[1:][some] ^ packed[:-1][some] <= last
    packed &= last
    return packed.view(np.int64), np.flatnonzero(tied[1:] | tied[:-1])


def byte_order(codes: Codes, ranks: Int64s | None = None) -> Int64s:
    """An order of the rows that depends on their content alone; equal rows by their ``ranks``."""
    order, places = nearly_sorted(codes[:, 0])
    rows = np.sort(order[places])
    rows = rows if ranks is None else rows[np.argsort(ranks[rows], kind="stable")]
    whole = np.ascontiguousarray(codes[rows], ">u8").view(f"V{8 * codes.shape[1]}").ravel()
    order[places] = rows[np.argsort(whole, kind="stable")]
    return order


def repeats(codes: Codes, order: Int64s | None = None) -> Bools:
    """Which rows equal the one before, as they stand or in this ``order``."""
    order = np.arange(len(codes)) if order is None else order
    first, same = codes[order, 0], np.zeros(len(order), bool)
    places = 1 + np.flatnonzero(first[1:] == first[:-1])
    same[places] = (codes[order[places]] == codes[order[places - 1]]).all(axis=1)
    return same


class EncodedRows(Record):
    """One entry for each row, in the party's shuffled order.

    Duplicates have the same number in ``people``. ``ranks`` orders the rows whose ``codes`` are
    equal. ``classes`` are the labels, sent in ``linked-labels`` alone. Rows with one number in
    ``owners`` are surely one person's, and share a link. ``guards``, ``strangers`` and ``buckets``
    are those of ``Encodings``. ``placeholders`` counts the rows that have one, and ``thin`` those
    with too little to link on. A large partner's entries all follow ``later``, in pieces.

    Under ``as_of`` the lead has, by partner, a code of each row's month in ``months``. A partner
    with ``time`` sends an entry for each person, and for each snapshot its month's code and, in
    ``snapshots``, its person's entry.
    """

    codes: WordMatrix
    people: IntVector
    ranks: IntVector
    classes: IntVector | None = None
    owners: IntVector | None = None
    guards: WordMatrix | None = None
    strangers: Decoys = ()
    buckets: WordVector | None = None
    placeholders: NonNegativeInt = 0
    thin: NonNegativeInt = 0
    months: dict[str, IntVector] = {}
    snapshots: IntVector | None = None
    later: int = Field(default=0, ge=0, lt=2**31)

    @model_validator(mode="after")
    def _one_entry_a_row(self) -> Self:
        rows, words = self.codes.shape
        for numbers in self.people, self.ranks, self.people if self.owners is None else self.owners:
            if len(numbers) != rows or np.any((numbers < 0) | (numbers >= rows)):
                raise ValueError("needs a row number for each encoding")
        if self.classes is not None and (
            len(self.classes) != rows or np.any(abs(self.classes) != 1)
        ):
            raise ValueError("needs a class of -1 or 1 for each encoding")
        if self.guards is not None and len(self.guards) != rows:
            raise ValueError("needs guards for each encoding")
        if rows and self.later:
            raise ValueError("needs all its entries now, or all later")
        dated = np.arange(rows) if self.snapshots is None else self.snapshots
        unequal = any(len(months) != len(dated) for months in self.months.values())
        if unequal or np.any((dated < 0) | (dated >= rows + self.later)):
            raise ValueError("needs a month and a person for each row or snapshot")
        if max(self.placeholders, self.thin) > rows:
            raise ValueError("counts more rows than it has")
        if not words:
            raise ValueError("needs encodings of at least one word")
        return self
