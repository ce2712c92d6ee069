"""Names and codes in one spelling, so that only real differences are left to compare."""

import re
import unicodedata

_LETTERS = {"æ": "ae", "œ": "oe", "ø": "o", "đ": "d", "ð": "d", "þ": "th", "ł": "l", "ħ": "h"} | {
    "\N{LATIN SMALL LETTER DOTLESS I}": "i",
    "\N{ARABIC TATWEEL}": "",
    "\N{MODIFIER LETTER APOSTROPHE}": "",
    "\N{ARABIC LETTER FARSI YEH}": "\N{ARABIC LETTER YEH}",
    "\N{ARABIC LETTER KEHEH}": "\N{ARABIC LETTER KAF}",
}
_LAST_OPTIONAL_MARK = 0x06FF  # accents and Hebrew and Arabic points; later marks are vowels
_KATAKANA = range(0x30A1, 0x30F7)
_KATAKANA_TO_HIRAGANA = -0x60
_WHOLE_FLOAT = re.compile(r"\s*(\d+)\.0\s*")


class _Folding(dict[int, str]):
    """A table for ``str.translate`` that fills itself in. What is no letter or digit is a gap."""

    def __missing__(self, point: int) -> str:
        char = chr(point)
        category = unicodedata.category(char)
        if char in _LETTERS:
            folded = _LETTERS[char]
        elif category == "Nd":
            folded = str(unicodedata.digit(char))
        elif category[0] == "M":
            folded = "" if point <= _LAST_OPTIONAL_MARK else char
        elif point in _KATAKANA:
            folded = chr(point + _KATAKANA_TO_HIRAGANA)
        else:
            folded = char if category[0] in "LN" else " "
        self[point] = folded
        return folded


_FOLDING = _Folding()


def words(value: str) -> list[str]:
    """The runs of letters and digits, in lower case, without accents, digits in ASCII."""
    return unicodedata.normalize("NFKD", value).casefold().translate(_FOLDING).split()


def text(value: str) -> str:
    """``O'Brien-Núñez`` and ``OBRIEN NUNEZ`` both become ``obriennunez``."""
    return value.lower() if value.isascii() and value.isalnum() else "".join(words(value))


def phrase(value: str) -> str:
    """As ``text``, but with a space where the value has any: ``F3H-982 Cable`` is two words."""
    return " ".join(filter(None, map(text, value.split())))


def code(value: str) -> str:
    """As ``text``, less what a spreadsheet drops or adds: leading zeros, and a final ``.0``."""
    whole = _WHOLE_FLOAT.fullmatch(value) if "." in value else None
    folded = text(whole[1] if whole else value)
    return folded.lstrip("0") or folded[:1]
