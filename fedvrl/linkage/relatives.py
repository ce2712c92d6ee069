"""Keeping a person's relatives from passing for that person, with match keys.

Relatives share a surname, an address and a phone, and a son may share the whole name. What tells
them apart is the *personal* column: the date of birth, or failing that the given name. So a key
that takes too little of that column is *guarded*. It matches only where a part of the column agrees
too, which a typo often leaves, or where one of the two rows is blank there:

    row                 the key's word       its spare word
    the lead's          with the part        for the partner's blanks
    the partner's       with the part        for the lead's blanks
    a blank one         for two blanks       the other side's

Two rows share one of these words at most, so whoever matches still sees only a count of keys.
An eighth of the keys stay unguarded, since true pairs can differ plainly too. Pairs that share no
more than those, weak pairs, are linked only in files whose other errors account for them.
"""

import re
import zlib
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from fedvrl.arrays import Floats, Int64s
from fedvrl.linkage.dates import UNKNOWN
from fedvrl.linkage.encodings import Codes, Encodings
from fedvrl.linkage.identifiers import CleanCells, Identifier, most_values
from fedvrl.linkage.key_parts import LONG_DATE_PARTS, WHOLE, mixed, parts_of
from fedvrl.tables.parsing import normalise

_BIRTH = re.compile(r"birth|born|dob|geb|naiss|naci|nasc")
_GIVEN = re.compile(r"given|first|fore|christian|^fname|vorname|prenom|nombre|voornaam")
_FAMILY = re.compile(r"surname|last|family|^lname|nachname|familien|apellido|achternaam|cognome")
_NEARLY_WHOLE = {"name": (WHOLE, "sorted", "first-6"), "date": (WHOLE, *LONG_DATE_PARTS[-3:])}
_OF_A_NAME = ("first-3", "last-3", "sorted", "four-0", "four-1", "four-2")

_KEYS_AN_UNGUARDED, _LEAST_UNGUARDED = 8, 5
_KEYS_A_SPARE, _WITHOUT_SPARES = 3, 14
"""A row with few keys has fewer spares to each, since words are dear where keys are few."""

_FOR_LEAD, _FOR_PARTNER, _BOTH_BLANK = mixed(np.arange(1, 4, dtype=np.uint64))

_MANY_WEAK = 0.15

BY_SPARES = 0.15
"""Strangers who share only a spare word make no decoy. Under a date, which is often blank, they are
about so many to each that does."""

_EQUAL = 0.7
"""A pair with a smaller share of the keys has an error of some kind."""

_WEAK_AN_ERROR, _CLEAR = 0.17, 1.5
"""So many of the errors leave a column plainly different. Relatives must stand out from those by
so many standard errors."""

_WEAK_BY_NOISE = {"date": 20, "name": 50}
"""Errors that pile up make this share of weak pairs, times the cube of the share of poor ones."""

_ENOUGH = 20  # links, to tell how often they have errors
_KEYS_A_TWINS, _FEW, _RARE, _BUNCHED = 6, 5, 0.005, 0.7


def personal_column(identifiers: Sequence[Identifier]) -> str | None:
    """A date, by choice one of birth; else a given name. None if one must agree already."""
    headers = {i.column: normalise.text(i.column) for i in identifiers}
    dates = [i for i in identifiers if i.kind == "date"]
    found = [i for i in dates if _BIRTH.search(headers[i.column])] or dates
    names = [i for i in identifiers if i.kind == "name"]
    found += [i for i in names if _GIVEN.search(headers[i.column])]
    others = [i for i in names if not _FAMILY.search(headers[i.column])]
    if len(names) == 2 and len(others) == 1 and re.search("name|^fn$", headers[others[0].column]):
        found += others
    if len(identifiers) < 2 or not found or found[0].must_agree or found[0].several > 1:
        return None
    return found[0].column


def cannot_be_seen(identifiers: Sequence[Identifier]) -> bool:
    """Whether the identifiers name people, and no column keeps a household's members apart."""
    named = len(identifiers) > 1 and any(i.kind == "name" for i in identifiers)
    return named and not any(i.personal or i.must_agree for i in identifiers)


def with_keys_for_movers(
    plan: Sequence[tuple[str, ...]], identifiers: Sequence[Identifier]
) -> list[tuple[str, ...]]:
    """The ``plan``, by column, with enough keys of just the names and the date of birth in front.

    Somebody with a new address and phone shares only those, and must share more than a relative.
    """
    own = [i.kind == "name" or i.personal for i in identifiers]
    keys = list(zip(*plan, strict=True))
    if not any(i.personal and i.kind == "date" for i in identifiers) or not 1 < sum(own) < len(own):
        return list(plan)
    options = [
        ("",) if not kept else (WHOLE,) if i.must_agree or i.whole else _NEARLY_WHOLE[i.kind]
        for i, kept in zip(identifiers, own, strict=True)
    ]
    usable = [
        key for key in keys if all(kept or not part for part, kept in zip(key, own, strict=True))
    ]
    wanted = most_unguarded(identifiers) + 1
    lacking = wanted - len(set(usable) & set(keys[: identifiers[0].keys])) // 2
    added = list(islice((key for key in product(*options) if key not in keys), max(lacking, 0)))
    return [tuple(parts) for parts in zip(*added, *keys, strict=True)] or list(plan)


def spare_count(identifiers: Sequence[Identifier]) -> int:
    """How many spare words follow the keys of a file's row."""
    return min(most_spares(identifiers[0].keys), len(guarded_keys(identifiers)))


def most_spares(keys: int) -> int:
    return max(_LEAST_UNGUARDED + 1, (keys - _WITHOUT_SPARES) // _KEYS_A_SPARE)


def most_unguarded(identifiers: Sequence[Identifier]) -> int:
    return max(_LEAST_UNGUARDED, identifiers[0].keys // _KEYS_AN_UNGUARDED)


def guarded_keys(identifiers: Sequence[Identifier]) -> Int64s:
    """Their places among a row's candidates, which have each key for each value of a list."""
    values = most_values(identifiers)
    keys = np.array(_household_keys(identifiers)[unguarded_count(identifiers) :], np.int64)
    return (keys[:, None] * values + np.arange(values)).ravel()


def unguarded_count(identifiers: Sequence[Identifier]) -> int:
    """The most keys that two relatives share, but for chance."""
    if identifiers[0].all_guarded:
        return 0
    return min(most_unguarded(identifiers), len(_household_keys(identifiers)))


def _household_keys(identifiers: Sequence[Identifier]) -> list[int]:
    """Those of the plan that take too little of the personal column to tell relatives apart."""
    for identifier in identifiers:
        if identifier.personal:
            short = {part for part in set(identifier.parts) if not tells(part, identifier)}
            return [k for k, part in enumerate(identifier.parts) if part in short]
    return []


def tells(part: str, personal: Identifier) -> bool:
    """Whether this part of the personal column is long enough to tell relatives apart."""
    return part in (WHOLE, "first-6", *_guards(personal))


def parts_to_plan(identifier: Identifier, cells: CleanCells) -> Sequence[str]:
    """A short part of the personal column is of no use beside a guard, unless a year is bare."""
    if not identifier.personal:
        return parts_of(identifier)
    bare = any(value.endswith(UNKNOWN) for value in cells.values)
    return [p for p in parts_of(identifier) if tells(p, identifier) or (bare and p == "year")]


def guard_of(key: Sequence[str], personal: Identifier) -> str:
    """Keys that differ only in which name they take have the same, since names get swapped."""
    names = _guards(personal)
    return names[_guard_number(tuple(key)) % len(names)]


@lru_cache(maxsize=2**12)
def _guard_number(key: tuple[str, ...]) -> int:
    return zlib.crc32(" ".join(sorted(key)).encode())


def _guards(identifier: Identifier) -> tuple[str, ...]:
    return LONG_DATE_PARTS if identifier.kind == "date" else _OF_A_NAME


class Guards:
    """What a guard adds to a key's word. Each key of the plan has one part of the column for it."""

    def __init__(self, identifiers: Sequence[Identifier]) -> None:
        place = [identifier.personal for identifier in identifiers].index(True)
        self.names = _guards(identifiers[place])
        self.column, self.places = place, guarded_keys(identifiers)
        self.spare_count, count = spare_count(identifiers), len(identifiers[0].parts)
        self.are_guarded = np.isin(np.arange(count * most_values(identifiers)), self.places)
        taken = zip(*(identifier.parts for identifier in identifiers), strict=True)
        choices = [_guard_number(key) % len(self.names) for key in taken]
        self.choices = np.repeat(choices, most_values(identifiers))

    def table(self, part: Callable[[str], Codes]) -> Codes:
        """(guards, the column's values), from the hashes of each ``part`` of those."""
        hashes = np.array([mixed(part(name)) for name in self.names])
        return np.where(hashes == 0, _BOTH_BLANK, hashes)

    def spares(
        self, table: Codes, words: Codes, places: Int64s, values: Int64s, *, lead: bool
    ) -> Codes:
        """From guarded ``words``: the candidates at these ``places``, of rows with ``values``."""
        added = table[self.choices[places], values]
        side = np.where((added == _BOTH_BLANK) == lead, _FOR_LEAD, _FOR_PARTNER)
        return np.asarray((words - added + side) * (words > 0))


class Apart(NamedTuple):
    """The ``least`` keys of a link, and those of a new row's. Some pairs may be ``relatives``."""

    least: int
    for_new_rows: int
    relatives: bool


def keep_apart(found: Int64s, false: Floats, least: int, unguarded: int, kind: str) -> Apart:
    """``found`` counts the pairs by their keys, and ``false`` the strangers among them.

    Typos and plain differences come from the same clerks, so the first bound the second: by all the
    pairs with an error, and by the *poor* ones, which have up to twice a weak pair's keys. That
    depends on the ``kind`` of the personal column. A newcomer may be anybody's relative, whatever
    training showed, so its weak pair is kept only if linking could hardly do without such pairs.
    """
    true, line = np.maximum(found - false, 0), unguarded + 1
    if least >= line:
        return Apart(least, least, False)
    ends = least, line, 2 * line, max(2 * line, int(_EQUAL * len(found)))
    _, weak, poor, fair, equal = (each.sum() for each in np.split(true, ends))
    errors, links = poor + fair, max(poor + fair + equal, 1)
    explained = _WEAK_AN_ERROR * errors + _WEAK_BY_NOISE[kind] * poor**3 / links**2
    if links >= _ENOUGH and weak > explained + _CLEAR * np.sqrt(explained):
        return Apart(line, line, bool(weak > _FEW + poor))
    return Apart(least, least if weak > _MANY_WEAK * (weak + links) else line, False)


def may_be_twins(found: Int64s, least: int, lead: Encodings, partner: Encodings) -> bool:
    """Whether there is a sign of twins among the links.

    Either a file has many pairs of people who share far more keys than strangers do; or the links
    that are not equal nearly all lack about as many keys, where typos would lack a few or many.
    """
    keys = len(found) - 1
    close = max(least, keys // _KEYS_A_TWINS)
    for file in lead, partner:
        if len(file.strangers) == 2:
            alike, shuffled = (sum(each.pairs[close:]) for each in file.strangers)
            if alike > _FEW + 3 * shuffled + _RARE * len(file):
                return True
    inexact = found[least : int(_EQUAL * len(found))]
    bands = np.convolve(np.append(inexact, 0), np.ones(1 + keys // _KEYS_A_TWINS))
    return bool(bands.max() > _FEW + _BUNCHED * inexact.sum())
