"""Match keys for the models of earlier releases, which keep the links that they always had.

Every row has all of up to 32 keys. A model that was trained without linkage stored none, so the
partner plans them at each scoring, as it did then. Nothing is trained with these any more.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from fedvrl.arrays import Bools, Int64s
from fedvrl.crypto.randomness import derive_key
from fedvrl.linkage.encodings import Codes, Strangers
from fedvrl.linkage.identifiers import CleanCells, Identifier
from fedvrl.linkage.key_matching import Shared, repeats
from fedvrl.linkage.key_parts import CUTS, WHOLE, ColumnParts, mixed
from fedvrl.linkage.key_plan import is_near_miss, mistyped_copies
from fedvrl.linkage.kinds import collision_entropy
from fedvrl.linkage.row_keys import FileKeys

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
_MOST_KEYS = 32
_SLACK, _CANDIDATES, _SAMPLE, _DAMAGED = 13.0, 4000, 40_000, 4000
_MISTYPED, _LOST, _COST, _LEAST_SIZE = 0.35, 0.15, 0.7, 8.0
_WORTH = (1.0, 0.01, 0.002)


def of_rows(columns: Sequence[CleanCells], identifiers: Sequence[Identifier]) -> Codes:
    numbers = mixed(np.arange(len(identifiers[0].parts), dtype=np.uint64))
    sums = np.tile(numbers, (len(columns[0].index), 1))
    usable = np.ones(sums.shape, np.bool_)
    for cells, identifier in zip(columns, identifiers, strict=True):
        for name in set(identifier.parts) - {""}:
            hashes = ColumnParts(cells, identifier).hashes(name)[cells.index, None]
            takers = np.array(identifier.parts) == name
            sums[:, takers] += hashes
            usable[:, takers] &= hashes > 0
    return np.asarray(sums * usable)


def without_repeats(words: Codes) -> FileKeys:
    found, (rows, keys) = repeats(words), words.shape
    pairs = 1.0 * np.bincount(Shared.of(*found.twice // keys).counts, minlength=keys + 1)
    pairs[1] = round(pairs[1] * np.exp(-1.5 * found.thrice / max(1, found.twice.shape[1])))
    return FileKeys(words * ~found.again, (Strangers(people=rows, pairs=tuple(pairs.tolist())),))


def least_keys(pairs: Sequence[float], people: int) -> int:
    """The count that at most one newcomer in a hundred reaches with a stranger."""
    reached = 2 * np.cumsum(pairs[::-1])[::-1] / people
    return min(len(pairs) - 1, 1 + int(np.sum(reached[1:] > 0.01)))


def _whole(cells: CleanCells, identifier: Identifier) -> Codes:
    """The hashes that order the sample, and so decide which rows are damaged."""
    swappable = identifier.kind == "name" and not identifier.must_agree
    key = derive_key(bytes(32), "part/whole" + ("" if swappable else f"/{identifier.column}"))
    digests = (hashlib.blake2s(v.encode(), key=key, digest_size=8).digest() for v in cells.values)
    return np.asarray(np.frombuffer(b"".join(digests), "<u8")[cells.index] * cells.filled)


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
    wholes = [_whole(c, i) for c, i in zip(columns, identifiers, strict=True)]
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
    copies, parts = mistyped_copies(values, identifier, rng), []
    cut_up = _OF_KIND["address" if identifier.free_text else identifier.kind]
    for name in (WHOLE,) if identifier.whole or identifier.must_agree else (WHOLE, *cut_up):
        hashes, cut = ColumnParts(cells, identifier).hashes(name)[cells.index], CUTS[name]
        survives = fates < 1 - _LOST
        survives[mistyped] = [cut(a) == cut(b) for a, b in zip(values, copies, strict=True)]
        counts = np.unique(hashes[hashes > 0], return_counts=True)[1]
        parts.append(_Part(column, name, hashes, collision_entropy(counts), survives))
    return parts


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
    near_miss = len(key) == 1 and is_near_miss(identifiers[key[0].column], key[0].name)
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
    worth = np.array([*_WORTH, *[_WORTH[-1]] * _MOST_KEYS], np.float32)
    chosen, survivors = [], np.zeros(len(damaged), np.int64)
    for _ in range(min(_MOST_KEYS, len(candidates))):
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
