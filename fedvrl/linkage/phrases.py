"""E-mail addresses, organisations and street addresses, each in one spelling."""

import re
import unicodedata

from fedvrl.tables.parsing import normalise

_EMAIL = re.compile(r"[^\s<>:;,\"\0@]+@[^\s<>:;,\"\0@]+\.\w+")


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
_SPACED_LETTERS = re.compile(r"(?<=\b[a-z]) (?=[a-z]\b)")
_FILLERS = ("the", "and", "und", "et")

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
_STREET_ENDINGS = ("strasse", "straat", "weg", "gasse", "platz", "laan", "gatan", "vej", "katu")


def is_email(value: str) -> bool:
    return "@" in value and bool(_EMAIL.search(value))


def email(value: str) -> str:
    """In lower case, without a name or ``mailto:``. Dots tell addresses apart, and so they stay."""
    value = unicodedata.normalize("NFKC", value).casefold()
    found = _EMAIL.search(value) if "@" in value else None
    return found[0] if found else normalise.text(value)


def organisation(value: str) -> str:
    """``The Smith & Sons Company Limited`` becomes ``smith sons ltd``.

    The legal form stays, since Acme GmbH and Acme Ltd are two companies.
    """
    words = normalise.phrase(value.replace(",", " ")).split()
    name = _SPACED_LETTERS.sub("", " ".join(word for word in words if word not in _FILLERS))
    return _COMPANY_WORD.sub(lambda found: _COMPANY_WORDS[found[0]], name or " ".join(words))


def has_legal_form(value: str) -> bool:
    *name, last = organisation(value).split() or [""]
    return bool(name) and last in _LEGAL_FORMS


def address(value: str) -> str:
    """``12 N. High St., Apt 3`` becomes ``12 north high street unit 3``."""
    words = (_ADDRESS_WORDS.get(word, word) for word in normalise.words(value))
    return " ".join(f"{word}asse" if word.endswith("str") else word for word in words)


def names_a_street(value: str) -> bool:
    words = address(value).split()
    return len(words) > 1 and any(w in _STREETS or w.endswith(_STREET_ENDINGS) for w in words)


def closed_up(value: str) -> str:
    """Without the spaces that people put in or leave out. Those between numbers matter."""
    return re.sub(r"(?<!\d) | (?!\d)", "", value) if " " in value else value
