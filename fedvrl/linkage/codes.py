"""Codes, such as account numbers: undo what tools do to them, and merge no two that differ."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from decimal import Decimal
from typing import get_args

from fedvrl.linkage.identifiers import Detail
from fedvrl.tables.parsing import normalise

_DETAILS: tuple[Detail, ...] = get_args(Detail)
# 12E45 is a code. A tool writes a point or a sign.
SCIENTIFIC = re.compile(r"[1-9]([.,][0-9]+[eE]\+?|[eE]\+)[0-9]{1,2}")
_WHOLE = re.compile(r"([0-9]+|[1-9][0-9]{0,2}(?:,[0-9]{3})+)\.0+|([0-9]+),00?")
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}([.,' \xa0\u202f])[0-9]{3}(\1[0-9]{3})*")
_EXACT_DIGITS = 15
"""A spreadsheet, or any floating-point number, keeps no more."""

_ZEROS_BY_CHANCE = 3
_ENOUGH_VALUES = 10


def restored(values: Sequence[str]) -> tuple[list[str], list[bool]]:
    """The values with rewritten numbers as plain digits, and which of them have lost digits.

    A tool drops final zeros from ``1.23456789E9`` without loss, but one number in ten ends in a
    zero. Where most need zeros to fill them up, the tool has rounded.
    """
    plain, lost = list(values), [False] * len(values)
    if "".join(plain).isalnum() and max(map(len, plain)) <= _EXACT_DIGITS:
        return plain, lost
    zeros: dict[int, int] = {}
    long = []
    for place, value in enumerate(values):
        if value.isdigit():
            if len(value.lstrip("0")) > _EXACT_DIGITS:
                long.append(place)
        elif value.isalnum() or not value.lstrip()[:1].isdigit():
            continue  # a rewritten number starts with a digit, and has a mark
        elif SCIENTIFIC.fullmatch(value := value.strip()):
            number = Decimal(value.replace(",", ".")).normalize()
            if (exponent := int(number.as_tuple().exponent)) >= 0:
                plain[place], zeros[place] = str(int(number)), exponent
                lost[place] = exponent > _ZEROS_BY_CHANCE or len(plain[place]) > _EXACT_DIGITS
        elif _THOUSANDS.fullmatch(value):
            plain[place] = normalise.text(value)
        elif whole := _WHOLE.fullmatch(value):
            plain[place] = normalise.text(whole[1] or whole[2])
    padded = [place for place, count in zeros.items() if count]
    zeroed = [place for place in long if not values[place].lstrip("0")[_EXACT_DIGITS:].strip("0")]
    for suspects, among in (padded, zeros), (zeroed, long):
        if len(suspects) > max(_ENOUGH_VALUES, 0.6 * len(among)):
            for place in suspects:
                lost[place] = True
    return plain, lost


def spell(values: Sequence[str], kept: Collection[Detail] | None) -> list[str]:
    """One spelling of each value; blank if it has lost digits.

    ``kept`` is None unless the column is a key. Then those details stay, and values that would
    still merge are blank, since nobody can say which of them another party means.
    """
    plain, lost = restored(values)
    if any(lost):
        plain = ["" if gone else value for value, gone in zip(plain, lost, strict=True)]
    folded = _fold_all(plain, kept or ())
    if kept is None or len(set(folded)) == len(folded):
        return folded
    spellings = {(key, _fold(value, _DETAILS)) for key, value in zip(folded, plain, strict=True)}
    counts = Counter(key for key, _ in spellings)
    return [key if counts[key] == 1 else "" for key in folded]


def details(values: Sequence[str]) -> tuple[tuple[Detail, ...], tuple[Detail, ...]]:
    """The details that these keys are written with, and those that it takes to tell them apart."""
    plain = list(set(_fold_all(restored(values)[0], _DETAILS)) - {""})
    joined = "".join(plain)
    uses = {
        "case": joined.lower() != joined != joined.upper(),
        "punctuation": not joined.isalnum(),
        "zeros": any(value[0] == "0" and len(value) > 1 for value in plain),
    }
    used = tuple(detail for detail in _DETAILS if uses[detail])
    needed = list(used)
    for detail in reversed(used):
        rest = [other for other in needed if other != detail]
        if len(set(_fold_all(plain, rest))) == len(plain):
            needed = rest
    return used, tuple(needed)


def _fold_all(values: list[str], kept: Collection[Detail]) -> list[str]:
    """``_fold`` of each. A column of plain letters and digits needs no look at each value."""
    if not ((joined := "".join(values)).isascii() and joined.isalnum()):
        return [_fold(value, kept) for value in values]
    values = values if "case" in kept else list(map(str.lower, values))
    return values if "zeros" in kept else [value.lstrip("0") or value[:1] for value in values]


def _fold(value: str, kept: Collection[Detail]) -> str:
    if not kept:
        folded = normalise.text(value)
        return folded.lstrip("0") or folded[:1]
    if not (value.isascii() and value.isalnum()):
        value = " ".join(unicodedata.normalize("NFKC", value).replace("\0", "").split())
        if "punctuation" not in kept or not any(map(str.isalnum, value)):
            value = "".join(filter(str.isalnum, value))
    value = value if "case" in kept else value.casefold()
    return value if "zeros" in kept else value.lstrip("0") or value[:1]
