"""Which match keys to use. A party works that out on its own file, with no truth and no tuning.

A match key joins parts of several identifiers, such as a surname with a year and month of birth.
A short key survives more typos, and serves only the rows whose own values are rare. So many keys
are drawn, each is tried on the file and on a damaged copy, and the best are taken in turn.
"""

import heapq
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from fedvrl.arrays import Bools, Int64s
from fedvrl.linkage import relatives
from fedvrl.linkage.encodings import MOST_KEYS, Codes
from fedvrl.linkage.identifiers import CleanCells, Identifier
from fedvrl.linkage.key_parts import WHOLE, Bits, ColumnParts, whole_rows

_MARGIN = 5.0
"""The bits beyond log2(people) that a row's values must have for a key to be used."""

_LEAST_SIZE = 8.0
_CANDIDATES = 6000
_REACH = (-5.0, 8.0)
"""How far a candidate's bits, for a typical row, may lie from those that are needed."""

_WHOLE_SHARE = 0.3
_SAMPLE = 8000
_DAMAGED = 3000
_LEAST_EFFORT = 400
"""A small file draws this many candidates and damaged rows, and two more for each of its own."""

_MISTYPED, _LOST = 0.5, 0.2
"""The chances that a cell of the damaged copy has a typo, and that it is blank or another value."""

_AGAIN = 0.35
"""The chance of a further typo in a cell that has one."""

_SLIPS = np.array([0.5, 0.15, 0.2, 0.15])
_LATE = 0.7
"""Below 1, typos in words fall late more often than early, as they do in real files."""

_LARGER, _LARGER_BY = 0.25, 10.0
"""This share of the damaged rows must stand out in a file that is larger by up to so many bits."""

_COST = 0.03
"""What a key costs that links a newcomer to a stranger, where a row's first key is worth 1."""


def keys_a_row(people: int, between_two: bool, *, text: bool = False) -> int:
    """The most keys that a row sends. Each is 8 bytes, or between two parties some curve work."""
    if between_two or people > 2**19:
        return 64 if text else 32 if between_two else 48
    return 96 if text else 64 if people > 2**17 else MOST_KEYS


def needed_bits(people: int) -> float:
    return float(max(np.log2(max(1, people)), _LEAST_SIZE) + _MARGIN)


@dataclass(frozen=True)
class _Part:
    """``hashes`` and ``bits`` are for the sample, and ``kept`` has a damaged row's bits.

    A blank part, and one that does not survive, has minus infinity.
    """

    column: int
    name: str
    hashes: Codes
    bits: Bits
    kept: Bits
    typical: float


_Key = list[_Part]


def plan_keys(
    columns: Sequence[CleanCells], identifiers: Sequence[Identifier], count: int
) -> list[tuple[str, ...]]:
    """For each column, the part that each of up to ``count`` keys takes of it, or "".

    The best key comes first. Row order plays no part. The columns may be a sample of a file of the
    identifiers' ``size``.
    """
    rng, rows = np.random.default_rng(0), len(columns[0].index)
    rows = rows if round(np.log2(rows)) >= identifiers[0].size else 2 ** identifiers[0].size
    every = [ColumnParts(c, i) for c, i in zip(columns, identifiers, strict=True)]
    sample = np.argsort(whole_rows(columns, identifiers))[:_SAMPLE]
    damaged = np.arange(min(_DAMAGED, _LEAST_EFFORT + 2 * rows)) % len(sample)
    options = [
        _parts(place, parts, identifier, sample, damaged, rng)
        for place, (parts, identifier) in enumerate(zip(every, identifiers, strict=True))
    ]
    needed = needed_bits(rows)
    tries = min(
        _CANDIDATES, _LEAST_EFFORT + 2 * rows, 20 * prod(len(parts) + 1 for parts in options)
    )
    drawn = (
        _draw(identifiers, options, needed + more, rng) for more in rng.uniform(*_REACH, tries)
    )
    candidates = list(
        {tuple((p.column, p.name) for p in key): key for key in drawn if key}.values()
    )
    more = rng.uniform(0, _LARGER_BY, len(damaged)) * (rng.random(len(damaged)) < _LARGER)
    wanted = (needed + more).astype(np.float32)
    hoped = np.empty((len(candidates), len(damaged)), np.bool_)
    for place, key in enumerate(candidates):
        hoped[place] = sum(part.kept for part in key) >= wanted

    def tried(place: int) -> tuple[Bools, float]:
        alone, strangers = _tried(candidates[place], needed, rows)
        return alone[damaged], _COST * strangers * len(damaged)

    named = [{part.column: part.name for part in key} for key in candidates]
    keys = [tuple(key.get(place, "") for place in range(len(columns))) for key in named]
    # Allowing for guards favours parts of one column, so strangers share several keys at once.
    # That is worth it only where a row has too few keys to waste any.
    few = identifiers[0].keys < MOST_KEYS
    guards = _guards(keys, options, identifiers, damaged) if few else {}
    taken = _best(hoped, tried, count, guards, relatives.most_unguarded(identifiers))
    return [tuple(keys[at][place] for at in taken) for place in range(len(columns))]


def _guards(
    keys: Sequence[tuple[str, ...]],
    options: Sequence[Sequence[_Part]],
    identifiers: Sequence[Identifier],
    damaged: Int64s,
) -> dict[int, Bools]:
    """For each key that a household shares, the damaged rows that would pass its guard.

    A blank passes, by a spare word, and a lost cell is taken for one.
    """
    for place, identifier in enumerate(identifiers):
        if identifier.personal:
            lost = np.all([part.kept == -np.inf for part in options[place]], axis=0)
            passed = {
                part.name: (part.kept > -np.inf) | lost | (part.hashes[damaged] == 0)
                for part in options[place]
            }
            return {
                at: passed.get(relatives.guard_of(key, identifier), passed[WHOLE])
                for at, key in enumerate(keys)
                if not relatives.tells(key[place], identifier)
            }
    return {}


def _parts(
    column: int,
    parts: ColumnParts,
    identifier: Identifier,
    sample: Int64s,
    damaged: Int64s,
    rng: np.random.Generator,
) -> list[_Part]:
    fates, held = rng.random(len(damaged)), parts.cells.index[sample]
    mistyped = np.flatnonzero(fates < _MISTYPED)
    values = [parts.cells.values[value] for value in held[damaged[mistyped]].tolist()]
    copies = mistyped_copies(values, identifier, rng)
    copied, found = ColumnParts(CleanCells(copies, np.arange(len(copies))), identifier), []
    for name in relatives.parts_to_plan(identifier, parts.cells):
        of_values = parts.hashes(name)
        hashes, bits = of_values[held], parts.rarity(of_values)[0][held]
        typical = float(np.median(bits[hashes > 0])) if hashes.any() else 0.0
        survives = fates < 1 - _LOST
        survives[mistyped] = copied.hashes(name) == hashes[damaged[mistyped]]
        kept = np.where(survives, bits[damaged], np.float32(-np.inf))
        found.append(_Part(column, name, hashes, bits, kept, typical))
    return found


def mistyped_copies(
    values: Sequence[str], identifier: Identifier, rng: np.random.Generator
) -> list[str]:
    """Each value with a typo or more. ``fixed_keys`` relies on these very draws."""
    copies = list(values)
    again = np.arange(len(copies))
    kinds = 2 if identifier.kind in ("date", "code", "phone") else 4  # those keep their length
    while len(again):
        places = rng.random(len(again)) ** (1 if kinds == 2 else _LATE)
        slips = rng.choice(kinds, len(again), p=_SLIPS[:kinds] / _SLIPS[:kinds].sum())
        for row, slip, place in zip(again.tolist(), slips.tolist(), places.tolist(), strict=True):
            copies[row] = _mistype(copies[row], slip, place)
        again = again[rng.random(len(again)) < _AGAIN]
    return copies


def _mistype(value: str, slip: int, where: float) -> str:
    """One character changed, swapped with the next, lost or added."""
    at = int(where * len(value))
    head, here, tail = value[:at], value[at : at + 1], value[at + 1 :]
    return head + ("?" + tail, tail[:1] + here + tail[1:], tail, "?" + here + tail)[slip]


def is_near_miss(identifier: Identifier, part: str) -> bool:
    """Whether this is only some of a number. As a key by itself, it finds somebody else's."""
    return identifier.kind in ("code", "phone", "date") and part != WHOLE


def _draw(
    identifiers: Sequence[Identifier],
    options: Sequence[Sequence[_Part]],
    needed: float,
    rng: np.random.Generator,
) -> _Key:
    """Random parts of random columns, until a typical row's hold ``needed`` bits."""
    key = [parts[0] for parts, i in zip(options, identifiers, strict=True) if i.must_agree]
    lots = rng.random((3, len(options)))
    for column in lots[0].argsort().tolist():
        if sum(part.typical for part in key) < needed and not identifiers[column].must_agree:
            place = int(lots[2, column] * len(options[column]))
            key.append(options[column][0 if lots[1, column] < _WHOLE_SHARE else place])
    if len(key) == 1 and is_near_miss(identifiers[key[0].column], key[0].name):
        return []
    return sorted(key, key=lambda part: part.column)


def _tried(key: _Key, needed: float, rows: int) -> tuple[Bools, float]:
    """Which rows of the sample have the key to themselves, and how often a stranger has it too.

    Bits are added as if the columns were independent. A town and its postcode are not, and the
    pairs that share the key show it.
    """
    bits = np.sum([part.bits for part in key], axis=0)
    alone = bits >= needed
    words = np.sum([part.hashes for part in key], axis=0)[alone]
    ordered = np.sort(words)
    twice = ordered[1:][ordered[1:] == ordered[:-1]]
    expected = len(bits) / 2 * np.exp2(-bits[alone]).sum()
    if len(twice):
        alone[alone] = twice[np.searchsorted(twice, words).clip(max=len(twice) - 1)] != words
    return alone, float(2 * (len(twice) + min(1.0, expected)) * rows / len(bits) ** 2)


def _best(
    survives: Bools,
    tried: Callable[[int], tuple[Bools, float]],
    count: int,
    guards: Mapping[int, Bools],
    unguarded: int,
) -> list[int]:
    """Greedily, the rows of ``survives`` (candidates, damaged rows). A k-th key is worth 1 / k^2.

    A candidate's gain can only fall, so only the one that leads is worked out again, or ``tried``
    for the rows that it serves and its cost. Of the keys that have ``guards``, all but the first
    ``unguarded`` survive only where the guard does. Of two that gain alike, the first is taken.
    """
    chosen: list[int] = []
    costs: dict[int, float] = {}
    survivors = np.zeros(survives.shape[1])
    worth = 1 + survivors
    queue = sorted(zip((-1.0 * survives.sum(axis=1)).tolist(), range(len(survives)), strict=True))
    while queue and len(chosen) < count:
        best = heapq.heappop(queue)[1]
        kept = survives[best] & guards[best] if best in guards and unguarded < 1 else survives[best]
        loss = float(costs.get(best, 0) - worth @ kept)
        if loss >= 0:
            continue
        if queue and (loss, best) > queue[0]:
            heapq.heappush(queue, (loss, best))
        elif best not in costs:
            served, costs[best] = tried(best)
            survives[best] &= served
            heapq.heappush(queue, (loss, best))
        else:
            chosen.append(best)
            unguarded -= best in guards
            survivors += kept
            worth = (1 + survivors) ** -2
    return chosen
