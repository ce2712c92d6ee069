"""What the parties tell each other about their identifiers, and what they then agree on."""

from typing import Annotated, Literal

from pydantic import Field

from fedvrl.linkage.dates import Order
from fedvrl.linkage.encodings import BITS
from fedvrl.records import Record
from fedvrl.study.values import IdentifierKind

Format = Literal[1, 2]
"""The version of the encoding. A stored model links by its own for good.

Format 1 has four kinds, takes each row for a person, and knows no placeholders.
"""

FORMAT: Format = 2

Kind = IdentifierKind
Detail = Literal["case", "punctuation", "zeros"]
"""What is folded away in a key, unless it tells two keys apart."""

Parts = Annotated[tuple[Annotated[str, Field(max_length=16)], ...], Field(max_length=64)]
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
    those ``needed``. ``rounded`` says that most of them have lost digits.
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


class Identifier(Record):
    """How all parties encode one column. Each value sets about ``bits`` positions of the filter.

    For dates: each party's order of day, month and year; whether all parties give the century;
    and whether all can tell day from month. For phone numbers: the ``country`` of those in
    national form. For a column that is a key, ``kept`` has the details that are not folded away.

    ``information`` is the least of the parties', and ``size`` the greatest. Of a ``whole`` value
    only equality counts. ``free_text`` is the only identifier, and keeps its spaces. ``lists``
    numbers the lists of ``any_of`` that hold the column.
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


class LinkSettings(Record):
    """What is needed, with the key, to link new rows as the training rows were linked.

    Training adds the linker's ``calibrations``, one for each partner. ``scales`` is for
    ``cosine``: the lead's means and spreads, sealed under the key, in hexadecimal.
    """

    format: Format = FORMAT
    method: str
    identifiers: tuple[Identifier, ...] = ()
    scales: str = Field(default="", pattern=r"^([0-9a-f]{2})*$")
    calibrations: dict[str, dict[str, float]] = Field(default_factory=dict)
