"""What the parties tell each other about their identifiers, and what they then agree on."""

from typing import Literal

from pydantic import Field

from fedvrl.linkage.dates import Order
from fedvrl.linkage.encodings import BITS
from fedvrl.messages.payload import Record

Kind = Literal["name", "date", "code", "text"]
Script = Literal[
    "latin", "cyrillic", "greek", "arabic", "hebrew", "devanagari", "thai", "cjk", "hangul", "other"
]


class Profile(Record):
    """One identifier column at one party, in terms too coarse to give a value away.

    ``kind`` is None for a column of blanks. ``information`` is -log2 of the chance that two rows
    agree, to the nearest bit. ``orders`` are the ways that its dates may be written.
    """

    kind: Kind | None
    information: int = Field(default=0, ge=0, le=64)
    script: Script | None = None
    orders: tuple[Order, ...] = Field(default=(), max_length=3)
    century: bool = True


class Identifier(Record):
    """How all parties encode one column. Each value sets about ``bits`` positions of the filter.

    For dates: each party's order of day, month and year; whether all parties give the century;
    and whether all can tell day from month.
    """

    column: str
    kind: Kind
    bits: int = Field(ge=1, le=BITS)
    orders: dict[str, Order] = Field(default_factory=dict)
    century: bool = True
    day_month: bool = True


class LinkSettings(Record):
    """What is needed, with the key, to link new rows as the training rows were linked.

    Training adds the linker's ``calibrations``, one for each partner. ``scales`` is for
    ``cosine``: the lead's means and spreads, sealed under the key, in hexadecimal.
    """

    format: Literal[1] = 1
    method: str
    identifiers: tuple[Identifier, ...] = ()
    scales: str = Field(default="", pattern=r"^([0-9a-f]{2})*$")
    calibrations: dict[str, dict[str, float]] = Field(default_factory=dict)
