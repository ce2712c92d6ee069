"""One spelling for each code, phone number, e-mail address, organisation and street address.

It undoes what tools and people do to a value, and merges no two values that differ. A phone number,
whether national or international, is read by libphonenumber's rules.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from decimal import Decimal
from typing import get_args

import phonenumbers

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

_EXTENSION = re.compile(r"(?i)([\s,;]*(ext|#)|\sx|(?<=\d{4})x)\D{0,8}\d{1,6}\s*$")
_LABEL = re.compile(r"^[a-z]{2,}|[a-z]{3,}$")
_WRITTEN = re.compile(r"(?i)(tel:)?\s*\(?[+0]\(?[\d ()./-]{7,22}|\(\d{2,4}\)[\d .-]{6,12}")
_HEAD = 7
"""Digits that decide how a number is read: an exit code, a country's code and a trunk prefix."""

_LONGER_THAN_NATIONAL = 11

_EMAIL = re.compile(r"[^\s<>:;,\"\0@]+@[^\s<>:;,\"\0@]+\.\w+")
_SPACED_LETTERS = re.compile(r"(?<=\b[a-z]) (?=[a-z]\b)")
_FILLERS = ("the", "and", "und", "et")
_STREET_ENDINGS = ("strasse", "straat", "weg", "gasse", "platz", "laan", "gatan", "vej", "katu")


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


def spell_codes(values: Sequence[str], kept: Collection[Detail] | None) -> list[str]:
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


def with_details(values: Sequence[str]) -> list[str]:
    """Keys with nothing undone but what a tool did to a number."""
    return _fold_all(restored(values)[0], _DETAILS)


def details(values: Sequence[str]) -> tuple[tuple[Detail, ...], tuple[Detail, ...]]:
    """The details that these keys are written with, and those that it takes to tell them apart."""
    plain = list(set(with_details(values)) - {""})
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


def look_like_phones(sample: Sequence[str]) -> bool:
    """Whether most are written as only phone numbers are: in groups after a 0, or with a plus."""
    written = [
        value
        for value in sample
        if _WRITTEN.fullmatch(value) and not value.isdigit() and 10 <= len(_dialled(value)) <= 16
    ]
    return len(written) > 0.6 * len(sample) or (
        sum("+" in value for value in written) > 0.1 * len(sample)
    )


def calling_code(sample: Sequence[str]) -> int | None:
    """The calling code under which most of the numbers are read, if some of them show it.

    A few with a plus may be the foreigners in a national file, and a spreadsheet drops the plus.
    So unless most have one, most must be valid in that country.
    """
    dialled = [_dialled(value) for value in restored(sample)[0]]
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


def spell_phones(values: Sequence[str], home: int | None) -> list[str]:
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

    plain, lost = restored(values)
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


def _table(entries: str) -> dict[str, str]:
    """From ``a=b=c, d=e``: each spelling, and the first of its entry."""
    groups = [[form.strip() for form in entry.split("=")] for entry in entries.split(",")]
    return {form: group[0] for group in groups for form in group}


_LEGAL_FORMS = _table("""
    ltd=limited=co ltd=company limited=company ltd=co limited, inc=incorporated, corp=corporation,
    co=company=cie=compagnie, plc=public limited company, llc=limited liability company,
    llp=limited liability partnership, lp=limited partnership, pty=proprietary, pvt=private, pte,
    gmbh=gesellschaft mit beschrankter haftung=gesellschaft mit beschraenkter haftung=gesmbh,
    ag=aktiengesellschaft, kg=kommanditgesellschaft, ohg=offene handelsgesellschaft,
    ev=eingetragener verein, ug=unternehmergesellschaft, sa=societe anonyme=sociedad anonima,
    sarl=societe a responsabilite limitee, sas=societe par actions simplifiee,
    sl=sociedad limitada, ltda=limitada, spa=societa per azioni,
    srl=societa a responsabilita limitata, bv=besloten vennootschap, nv=naamloze vennootschap,
    ab=aktiebolag, as=aktieselskab=aksjeselskap, aps=anpartsselskab, oy=osakeyhtio,
    spzoo=sp z oo=sp zoo, sro, kk=kabushiki kaisha, bhd=berhad, sdn=sendirian
""")
_COMPANY_WORDS = _LEGAL_FORMS | _table(
    "intl=international, bros=brothers, grp=group, hldgs=holdings, assn=association=assoc"
)
_COMPANY_WORD = re.compile(rf"\b({'|'.join(sorted(_COMPANY_WORDS, key=len, reverse=True))})\b")

_STREETS = _table("""
    street=st=saint, road=rd, avenue=ave=av=avenida=avda, boulevard=blvd=bd, drive=dr, lane=ln,
    court=ct=crt, place=pl, square=sq, terrace=ter=terr=tce, crescent=cres=cr, close=cl,
    circle=cir, circuit=cct, highway=hwy, parkway=pkwy, parade=pde, gardens=gdns, grove=gr, way=wy,
    trail=trl, strasse=str, rue, chemin, calle, via, rua, ulica=ul
""")
_ADDRESS_WORDS = _STREETS | _table("""
    north=n, south=s, east=e, west=w, northeast=ne, northwest=nw, southeast=se, southwest=sw,
    unit=apt=apartment=flat=suite=ste, floor=fl, building=bldg, mount=mt, fort=ft,
    1st=first, 2nd=second, 3rd=third, 4th=fourth, 5th=fifth
""")


def is_email(value: str) -> bool:
    return "@" in value and bool(_EMAIL.search(value))


def spell_email(value: str) -> str:
    """In lower case, without a name or ``mailto:``. Dots tell addresses apart, and so they stay."""
    value = unicodedata.normalize("NFKC", value).casefold()
    found = _EMAIL.search(value) if "@" in value else None
    return found[0] if found else normalise.text(value)


def spell_organisation(value: str) -> str:
    """``The Smith & Sons Company Limited`` becomes ``smith sons ltd``.

    The legal form stays, since Acme GmbH and Acme Ltd are two companies.
    """
    words = normalise.phrase(value.replace(",", " ")).split()
    name = _SPACED_LETTERS.sub("", " ".join(word for word in words if word not in _FILLERS))
    return _COMPANY_WORD.sub(lambda found: _COMPANY_WORDS[found[0]], name or " ".join(words))


def has_legal_form(value: str) -> bool:
    *name, last = spell_organisation(value).split() or [""]
    return bool(name) and last in _LEGAL_FORMS


def spell_address(value: str) -> str:
    """``12 N. High St., Apt 3`` becomes ``12 north high street unit 3``."""
    words = (_ADDRESS_WORDS.get(word, word) for word in normalise.words(value))
    return " ".join(f"{word}asse" if word.endswith("str") else word for word in words)


def names_a_street(value: str) -> bool:
    words = spell_address(value).split()
    return len(words) > 1 and any(w in _STREETS or w.endswith(_STREET_ENDINGS) for w in words)


def closed_up(value: str) -> str:
    """Without the spaces that people put in or leave out. Those between numbers matter."""
    return re.sub(r"(?<!\d) | (?!\d)", "", value) if " " in value else value
