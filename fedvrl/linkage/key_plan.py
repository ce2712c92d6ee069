"""Which match keys to use. A party works that out on its own file, with no truth and no tuning.

A match key joins parts of several identifiers, such as a surname with a year and month of birth.
A short key survives more typos, and more strangers share it. So many keys are drawn, each is tried
on the file and on a damaged copy, and the best are taken one after another.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from fedvrl.arrays import Bools, Int64s
from fedvrl.crypto.randomness import derive_key
from fedvrl.linkage.dates import UNKNOWN
from fedvrl.linkage.encodings import Codes
from fedvrl.linkage.identifiers import CleanCells, Identifier
from fedvrl.linkage.kinds import collision_entropy

WHOLE = "whole"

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
MOST_KEYS = 32
_SLACK = 13.0
"""The most bits by which a candidate falls short of log2(rows x rows)."""

_CANDIDATES = 4000
_SAMPLE = 40_000
_DAMAGED = 4000
_MISTYPED, _LOST = 0.35, 0.15
"""The chances that a cell of the damaged copy has a typo, and that it is blank or another value."""

_AGAIN = 0.35
"""The chance of a further typo in a cell that has one."""

_SLIPS = np.array([0.5, 0.15, 0.2, 0.15])
_LATE = 0.7
"""Below 1, typos in words fall late more often than early, as they do in real files."""

_WORTH = (1.0, 0.01, 0.002)
"""What a row's first, second and every further surviving key is worth."""

_COST = 0.7
"""What a key costs that links a newcomer to a stranger."""

_LEAST_SIZE = 8.0
_KEY = bytes(32)  # these hashes never leave the party


def _ends(head: int, tail: int) -> Callable[[str], str]:
    return lambda value: value[:head] + value[max(0, len(value) - tail) :]


def _date(*, year: bool = True, month: bool = True, day: bool = True) -> Callable[[str], str]:
    def part(value: str) -> str:
        taken = value[:-4] * year + value[-4:-2] * month + value[-2:] * day
        return "" if UNKNOWN in taken else taken

    return part


# The parts of an identifier that a match key can take. Stored models name them for good.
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


@dataclass(frozen=True)
class _Part:
    """``hashes`` are for the sample, and ``survives`` for the rows of the damaged copy."""

    column: int
    name: str
    hashes: Codes
    bits: float
    survives: Bools


_Key = list[_Part]


def plan_keys(
    columns: Sequence[CleanCells], identifiers: Sequence[Identifier]
) -> list[tuple[str, ...]]:
    """For each column, the part that each key takes of it, or "". Row order plays no part."""
    rng, rows = np.random.default_rng(0), len(columns[0].index)
    wholes = [hash_part(c, i, WHOLE, _KEY) for c, i in zip(columns, identifiers, strict=True)]
    sample = np.lexsort([*wholes, np.sum(wholes, axis=0)])[:_SAMPLE]
    damaged = np.arange(_DAMAGED) % len(sample)
    options = [
        _parts(place, cells.take(sample), identifier, damaged, rng)
        for place, (cells, identifier) in enumerate(zip(columns, identifiers, strict=True))
    ]
    size = max(np.log2(rows), _LEAST_SIZE)
    drawn = (
        _draw(identifiers, options, 2 * size - slack, rng)
        for slack in rng.uniform(
            0, _SLACK, min(_CANDIDATES, 20 * prod(len(o) + 1 for o in options))
        )
    )
    candidates = {tuple((p.column, p.name) for p in key): key for key in drawn if key}
    keys = _best(list(candidates.values()), damaged, rows) or [[parts[0] for parts in options]]
    taken = [{part.column: part.name for part in key} for key in keys]
    return [tuple(key.get(place, "") for key in taken) for place in range(len(columns))]


def _parts(
    column: int,
    cells: CleanCells,
    identifier: Identifier,
    damaged: Int64s,
    rng: np.random.Generator,
) -> list[_Part]:
    fates = rng.random(len(damaged))
    mistyped = np.flatnonzero(fates < _MISTYPED)
    values = [cells.values[value] for value in cells.index[damaged[mistyped]].tolist()]
    copies, again = list(values), np.arange(len(values))
    kinds = 2 if identifier.kind in ("date", "code", "phone") else 4  # those keep their length
    while len(again):
        places = rng.random(len(again)) ** (1 if kinds == 2 else _LATE)
        slips = rng.choice(kinds, len(again), p=_SLIPS[:kinds] / _SLIPS[:kinds].sum())
        for row, slip, place in zip(again.tolist(), slips.tolist(), places.tolist(), strict=True):
            copies[row] = _mistype(copies[row], slip, place)
        again = again[rng.random(len(again)) < _AGAIN]
    parts = []
    for name in parts_of(identifier):
        hashes, cut = hash_part(cells, identifier, name, _KEY), PARTS[name]
        survives = fates < 1 - _LOST
        survives[mistyped] = [cut(a) == cut(b) for a, b in zip(values, copies, strict=True)]
        counts = np.unique(hashes[hashes > 0], return_counts=True)[1]
        parts.append(_Part(column, name, hashes, collision_entropy(counts), survives))
    return parts


def _mistype(value: str, slip: int, where: float) -> str:
    """One character changed, swapped with the next, lost or added."""
    at = int(where * len(value))
    head, here, tail = value[:at], value[at : at + 1], value[at + 1 :]
    return head + ("?" + tail, tail[:1] + here + tail[1:], tail, "?" + here + tail)[slip]


def _draw(
    identifiers: Sequence[Identifier],
    options: Sequence[Sequence[_Part]],
    needed: float,
    rng: np.random.Generator,
) -> _Key:
    """Random parts of random columns, until they hold ``needed`` bits; or else none."""
    key = [parts[0] for parts, i in zip(options, identifiers, strict=True) if i.must_agree]
    for column in rng.permutation(len(options)).tolist():
        if sum(part.bits for part in key) < needed and not identifiers[column].must_agree:
            key.append(options[column][int(rng.integers(len(options[column])))])
    numbers = all(identifiers[part.column].kind in ("code", "phone", "date") for part in key)
    near_miss = numbers and len(key) == 1 and key[0].name != WHOLE  # is somebody else's number
    if near_miss or sum(part.bits for part in key) < needed:
        return []
    return sorted(key, key=lambda part: part.column)


def _best(candidates: Sequence[_Key], damaged: Int64s, rows: int) -> list[_Key]:
    survives = np.empty((len(candidates), len(damaged)), np.float32)
    costs = np.empty(len(candidates))
    for place, key in enumerate(candidates):
        alone, strangers = _tried(key, rows)
        survives[place] = alone[damaged] & np.all([part.survives for part in key], axis=0)
        costs[place] = _COST * strangers * len(damaged)
    worth = np.array([*_WORTH, *[_WORTH[-1]] * MOST_KEYS], np.float32)
    chosen, survivors = [], np.zeros(len(damaged), np.int64)
    for _ in range(min(MOST_KEYS, len(candidates))):
        gains = survives @ worth[survivors] - costs
        best = int(gains.argmax())
        if gains[best] <= 0:
            break
        chosen.append(candidates[best])
        survivors += survives[best] > 0
        costs[best] = np.inf
    return chosen


def _tried(key: _Key, rows: int) -> tuple[Bools, float]:
    """Which rows of the sample have the key to themselves, and how often a stranger has it too.

    A count of few pairs is mostly luck, so the parts' bits have a say as well.
    """
    hashes = np.array([part.hashes for part in key])
    usable = np.asarray(hashes.all(axis=0))
    _, index, counts = np.unique(
        hashes.sum(axis=0)[usable], return_inverse=True, return_counts=True
    )
    alone = usable.copy()
    alone[usable] = counts[index] == 1
    expected = len(usable) ** 2 / 2 * 2 ** -sum(part.bits for part in key)
    pairs = np.sum(counts == 2) + min(1.0, expected)
    return alone, float(2 * pairs * rows / len(usable) ** 2)
