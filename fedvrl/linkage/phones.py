"""Phone numbers in one spelling, whether national or international, by libphonenumber's rules."""

import re
from collections import Counter
from collections.abc import Sequence

import phonenumbers

from fedvrl.linkage import codes
from fedvrl.tables.parsing import normalise

_EXTENSION = re.compile(r"(?i)([\s,;]*(ext|#)|\sx|(?<=\d{4})x)\D{0,8}\d{1,6}\s*$")
_LABEL = re.compile(r"^[a-z]{2,}|[a-z]{3,}$")
_WRITTEN = re.compile(r"(?i)(tel:)?\s*\(?[+0]\(?[\d ()./-]{7,22}|\(\d{2,4}\)[\d .-]{6,12}")
_HEAD = 7
"""Digits that decide how a number is read: an exit code, a country's code and a trunk prefix."""

_LONGER_THAN_NATIONAL = 11


def look_like(sample: Sequence[str]) -> bool:
    """Whether most are written as only phone numbers are: in groups after a 0, or with a plus."""
    written = [
        value
        for value in sample
        if _WRITTEN.fullmatch(value) and not value.isdigit() and 10 <= len(_dialled(value)) <= 16
    ]
    return len(written) > 0.6 * len(sample) or (
        sum("+" in value for value in written) > 0.1 * len(sample)
    )


def country(sample: Sequence[str]) -> int | None:
    """The calling code under which most of the numbers are read, if some of them show it.

    A few with a plus may be the foreigners in a national file, and a spreadsheet drops the plus.
    So unless most have one, most must be valid in that country.
    """
    dialled = [_dialled(value) for value in codes.restored(sample)[0]]
    marked = [number for number in dialled if number.startswith("+")]
    showing = marked or [f"+{n}" for n in dialled if len(n) >= _LONGER_THAN_NATIONAL]
    found = Counter(p.country_code for n in showing if (p := _parse(n, None)) and p.country_code)
    code = max(sorted(found), key=found.__getitem__, default=None)
    if code is None or 2 * len(marked) > len(dialled):
        return code
    region = phonenumbers.region_code_for_country_code(code)
    rest = [_parse(number, region) for number in dialled if not number.startswith("+")]
    valid = sum(bool(parsed and phonenumbers.is_valid_number(parsed)) for parsed in rest)
    return code if valid > 0.8 * len(rest) else None


def spell(values: Sequence[str], home: int | None) -> list[str]:
    """The national significant number; after ``00`` and its calling code if not from ``home``."""
    region = phonenumbers.region_code_for_country_code(home) if home else None
    heads: dict[tuple[str, int], str] = {}

    def read(number: str) -> str:
        readable = number.lstrip("+").isdigit() and (region or number.startswith("+"))
        parsed = _parse(number, region) if readable else None
        if parsed is None:
            return number.lstrip("+0")
        abroad = "" if home in (None, parsed.country_code) else f"00{parsed.country_code}"
        return abroad + str(parsed.national_number)

    def quickly(number: str) -> str:
        """The library is slow, and numbers that start alike are read alike."""
        shape, tail = (number[:_HEAD], len(number)), number[_HEAD:]
        if not tail.isdigit():
            return read(number)
        if shape not in heads:
            whole = read(number)
            if not (whole.endswith(tail) and len(whole) > len(tail)):
                return whole
            heads[shape] = whole.removesuffix(tail)
        return heads[shape] + tail

    plain, lost = codes.restored(values)
    return ["" if gone else quickly(_dialled(v)) for v, gone in zip(plain, lost, strict=True)]


def _dialled(value: str) -> str:
    """The digits, after a plus if the number is international.

    A letter among them is a typo, and stays so that the others keep their places.
    """
    if not (value.isascii() and value.isdigit()):
        value = _EXTENSION.sub("", value)
    digits = _LABEL.sub("", normalise.text(value))
    if re.match(r"\D*\+", value):
        return f"+{digits}"
    return f"+{digits[2:]}" if re.match(r"00[1-9]\d{8}", digits) else digits


def _parse(number: str, region: str | None) -> phonenumbers.PhoneNumber | None:
    try:
        return phonenumbers.parse(number, region)
    except phonenumbers.NumberParseException:
        return None
