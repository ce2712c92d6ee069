"""The parts of an identifier that a match key can take. Stored models name them for good."""

import hashlib
from collections.abc import Callable

import numpy as np

from fedvrl.crypto.randomness import derive_key
from fedvrl.linkage.dates import UNKNOWN
from fedvrl.linkage.encodings import Codes
from fedvrl.linkage.identifiers import CleanCells, Identifier

WHOLE = "whole"


def _ends(head: int, tail: int) -> Callable[[str], str]:
    return lambda value: value[:head] + value[max(0, len(value) - tail) :]


def _date(*, year: bool = True, month: bool = True, day: bool = True) -> Callable[[str], str]:
    def part(value: str) -> str:
        taken = value[:-4] * year + value[-4:-2] * month + value[-2:] * day
        return "" if UNKNOWN in taken else taken

    return part


PARTS: dict[str, Callable[[str], str]] = {
    WHOLE: lambda value: value,
    "sorted": lambda value: "".join(sorted(value)),
    **{f"first-{count}": _ends(count, 0) for count in (1, 2, 3, 6, 12)},
    **{f"last-{count}": _ends(0, count) for count in (2, 3, 6, 12)},
    "first-half": lambda value: value[: -(-len(value) // 2)],
    "last-half": lambda value: value[len(value) // 2 :],
    "first-thirds": lambda value: value[: len(value) - len(value) // 3],
    "last-thirds": lambda value: value[len(value) // 3 :],
    "outer-thirds": lambda value: _ends(-(-len(value) // 3), len(value) // 3)(value),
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

_LETTERS = ("first-1", "first-2", "first-3", "last-2", "last-3", "sorted")
_DIGITS = ("first-half", "last-half", "first-thirds", "last-thirds", "outer-thirds", "sorted")
_WORDS = ("first-3", "first-6", "first-12", "last-12", "first-word", "last-word", "sorted-words")
_OF_KIND = {
    "name": _LETTERS,
    "text": ("first-1", "first-3", "first-6", "last-3", "last-6", "sorted"),
    "date": ("year", "year-month", "year-day", "month-day", "sorted"),
    "code": _DIGITS,
    "phone": _DIGITS,
    "email": ("mailbox", "first-3", "first-6", "sorted"),
    "organisation": _WORDS,
    "address": (*_WORDS, "numbered-word"),
}


def parts_of(identifier: Identifier) -> tuple[str, ...]:
    """The parts worth trying for a column, the whole value first."""
    if identifier.whole or identifier.must_agree:
        return (WHOLE,)
    return (WHOLE, *_OF_KIND["address" if identifier.free_text else identifier.kind])


def hash_part(cells: CleanCells, identifier: Identifier, name: str, key: bytes) -> Codes:
    """One part of every row, or 0. Names get swapped, so theirs hash alike in any column."""
    swappable = identifier.kind == "name" and not identifier.must_agree
    purpose = f"part/{name}" if swappable else f"part/{name}/{identifier.column}"
    keyed, digests = hashlib.blake2s(key=derive_key(key, purpose), digest_size=8), bytearray()
    parts = cells.respelled([PARTS[name](value) if value else "" for value in cells.values])
    for part in parts.values:
        digest = keyed.copy()
        digest.update(part.encode())
        digests += digest.digest() if part else bytes(8)
    return np.frombuffer(digests, "<u8")[parts.index]
