"""Identifier columns: what a party says of each, how all agree to encode it, and its cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field

from fedvrl.arrays import Bools, Int64s
from fedvrl.linkage.dates import Order
from fedvrl.linkage.encodings import BITS, MOST_KEYS
from fedvrl.records import Record
from fedvrl.study.sections import IdentifierKind
from fedvrl.tables.parsing.epochs import Name as Epoch

Format = Literal[1, 2, 3]
"""The version of the encoding, and of the default linker. A stored model keeps its own for good."""

FORMAT: Format = 3

MOST_VALUES = 8
"""Of a list in one cell, the values that are linked on."""

Kind = IdentifierKind
Detail = Literal["case", "punctuation", "zeros"]
"""What is folded away in a key, unless it tells two keys apart."""

Parts = Annotated[tuple[Annotated[str, Field(max_length=16)], ...], Field(max_length=2 * MOST_KEYS)]
"""For ``keys``: the part of a column that each match key takes, or "" for none."""

Script = Literal[
    "latin", "cyrillic", "greek", "arabic", "hebrew", "devanagari", "thai", "cjk", "hangul", "other"
]


class Profile(Record):
    """One identifier column at one party, in terms too coarse to give a value away.

    ``kind`` is None for a column of blanks. ``information`` is -log2 of the chance that two people
    agree, and ``size`` is log2 of their number, both to the nearest bit. ``orders`` are the ways
    that its dates may be written, and ``country`` is the calling code of most of its international
    phone numbers. Its keys are written with the details ``used``, and some differ by nothing but
    those ``needed``. ``rounded`` says that most of them have lost digits. A cell holds up to
    ``several`` values, or with 0 no list. Dates that are counts fit the ``epochs``; under the first
    of those, or as they are written, ``years`` has their first, fifth and ninth decile.
    Under another header than a date's, ``counts`` says that it has numbers which, if they are
    dates at all, are not a spreadsheet's.
    """

    kind: Kind | None
    information: int = Field(default=0, ge=0, le=64)
    script: Script | None = None
    orders: tuple[Order, ...] = Field(default=(), max_length=3)
    century: bool = True
    size: int = Field(default=0, ge=0, le=64)
    country: int | None = Field(default=None, ge=1, le=999)
    used: tuple[Detail, ...] = Field(default=(), max_length=3)
    needed: tuple[Detail, ...] = Field(default=(), max_length=3)
    rounded: bool = False
    parts: Parts = ()
    several: int = Field(default=0, ge=0, le=MOST_VALUES)
    epochs: tuple[Epoch, ...] = Field(default=(), max_length=4)
    counts: bool = False
    years: tuple[()] | tuple[int, int, int] = ()


class Identifier(Record):
    """How all parties encode one column. Each value sets about ``bits`` positions of the filter.

    For dates: each party's order of day, month and year; whether all parties give the century;
    and whether all can tell day from month. For phone numbers: the ``country`` of those in
    national form. For a column that is a key, ``kept`` has the details that are not folded away.

    ``information`` is the least of the parties', and ``size`` the greatest. Of a ``whole`` value
    only equality counts. ``free_text`` is the only identifier, and keeps its spaces. ``lists``
    numbers the lists of ``any_of`` that hold the column. A row sends so many match ``keys``; or,
    with 0, all those of ``parts``. A cell holds up to ``several`` values, or with 0 no list. The
    parties in ``epochs`` have dates as counts. The ``personal`` column tells relatives apart. With
    no training to show how noisy the files are, the keys of a household are ``all_guarded``.
    """

    column: str
    kind: Kind
    bits: int = Field(ge=1, le=BITS)
    orders: dict[str, Order] = Field(default_factory=dict)
    century: bool = True
    day_month: bool = True
    country: int | None = Field(default=None, ge=1, le=999)
    kept: tuple[Detail, ...] | None = Field(default=None, max_length=3)
    information: int = Field(default=0, ge=0, le=64)
    size: int = Field(default=0, ge=0, le=64)
    whole: bool = False
    free_text: bool = False
    must_agree: bool = False
    lists: tuple[Annotated[int, Field(ge=0, lt=64)], ...] = ()
    parts: Parts = ()
    keys: int = Field(default=0, ge=0, le=MOST_KEYS)
    several: int = Field(default=0, ge=0, le=MOST_VALUES)
    epochs: dict[str, Epoch] = Field(default_factory=dict)
    personal: bool = False
    all_guarded: bool = False


def most_values(identifiers: Sequence[Identifier]) -> int:
    """A row has the plan's match keys once for each value of its longest list."""
    return max(1, *(identifier.several for identifier in identifiers))


class LinkSettings(Record):
    """What is needed, with the key, to link new rows as the training rows were linked.

    Training adds the linker's ``calibrations``, one for each partner. ``scales`` is for
    ``cosine``: the lead's means and spreads, sealed under the key, in hexadecimal. The ``lead``
    is named where a column is personal, since its match keys then differ from a partner's.
    """

    format: Format = FORMAT
    method: str
    lead: str = ""
    identifiers: tuple[Identifier, ...] = ()
    scales: str = Field(default="", pattern=r"^([0-9a-f]{2})*$")
    calibrations: dict[str, dict[str, float]] = Field(default_factory=dict)

    def are_new(self, party: str) -> bool:
        """Whether this party's rows are the lead's in a scoring, which are linked one by one."""
        return bool(self.calibrations) and party not in self.calibrations


@dataclass(frozen=True)
class CleanCells:
    """A column as its distinct values: row ``i`` holds ``values[index[i]]``. A blank is ``""``.

    Of cells that hold lists, ``index`` has the first values, and ``more`` the second and so on.
    """

    values: list[str]
    index: Int64s
    more: tuple[Int64s, ...] = ()

    def nth(self, place: int) -> Int64s:
        """The ``index`` of each row's value at that place. A column without lists has just one."""
        return (self.index, *self.more)[min(place, len(self.more))]

    @classmethod
    def of(cls, column: "pd.Series[str]") -> Self:
        index, values = pd.factorize(column.fillna("") if column.hasnans else column)
        return cls(values.tolist(), index.astype(np.int64, copy=False))

    def respelled(self, values: list[str]) -> Self:
        """The column with each of its values replaced. Those that become equal are merged."""
        index, distinct = pd.factorize(np.array(values, dtype=object))
        return type(self)(distinct.tolist(), index[self.index])

    def without(self, values: Bools) -> Self:
        """The column with the marked ones of its values blank."""
        if not values.any():
            return self
        return self.respelled(np.where(values, "", np.array(self.values, object)).tolist())

    def take(self, rows: Int64s) -> Self:
        """The column of these rows. Row -1 is a blank."""
        index, used = pd.factorize(np.where(rows < 0, len(self.values), self.index[rows]))
        values = np.array([*self.values, ""], object)[used].tolist()
        taken = type(self)(values, index.astype(np.int64, copy=False))
        return taken.respelled(values) if values.count("") > 1 else taken

    @property
    def filled(self) -> Bools:
        """Which rows are not blank."""
        blank = self.values.index("") if "" in self.values else -1
        return np.asarray(self.index != blank)

    @property
    def counts(self) -> Int64s:
        return np.bincount(np.concatenate([self.index, *self.more]), minlength=len(self.values))

    @property
    def lengths(self) -> Int64s:
        return np.fromiter(map(len, self.values), np.int64, len(self.values))


def combinations(numbers: Sequence[Int64s]) -> Int64s:
    """For columns of numbers from 0 up: a number for each row, equal where all of them are."""
    combined = np.zeros(len(numbers[0]), np.int64)
    for column in numbers:
        combined = pd.factorize(combined * (column.max(initial=0) + 1) + column)[0]
    return combined.astype(np.int64, copy=False)
