"""The steps of record linkage. None holds an identifier or any other value."""

from collections.abc import Callable
from typing import Any

from pydantic import Field

from fedvrl.linkage.encodings import Decoys, EncodedRows
from fedvrl.linkage.identifiers import FORMAT, Format, LinkSettings, Profile
from fedvrl.linkage.linker import LinkProtocol, find_linker
from fedvrl.linkage.pieces import EncodedPiece
from fedvrl.messages.opening import DECRYPTED, PublishedKey
from fedvrl.messages.steps import Role, Step
from fedvrl.methods import BackEnd, Need
from fedvrl.privacy.disclosure import Disclosure, Protection, routine
from fedvrl.records import Record, WordMatrix


def _linked_by(protocol: LinkProtocol) -> Callable[[Any], bool]:
    return lambda plan: find_linker(plan.study.linkage.method).protocol is protocol


_LINKING = Need.LINKS | Need.SCORES
_BY_ENCODINGS, _BY_COSINES = _linked_by(LinkProtocol.ENCODINGS), _linked_by(LinkProtocol.COSINES)


class DescribeIdentifiers(Step[tuple[Profile, ...]], need=_LINKING, only_if=_BY_ENCODINGS):
    disclosure = routine("describe-identifiers", "A request to describe its identifiers")
    returns = Disclosure(
        "identifier-outlines",
        Protection.TOTALS,
        "What kind of thing each identifier is, how much it varies, whether codes are plain "
        "numbers, and the usual years of dates",
    )

    format: Format = FORMAT


class EncodeIdentifiers(Step[EncodedRows], need=_LINKING, only_if=_BY_ENCODINGS):
    disclosure = routine("encode-identifiers", "How to scramble its identifiers")
    returns = Disclosure(
        "encoded-rows",
        Protection.PSEUDONYMS,
        "A scrambled code of each person's identifiers, in shuffled order, with its duplicates "
        "marked, a keyed hash of any column that must agree, and how many rows have a placeholder",
        coordinator="A scrambled code for each person at each party, how many rows they have, and "
        "which codes match.",
    )
    settings: LinkSettings


class SendEncodings(
    Step[EncodedPiece], need=_LINKING, by=Role.PARTNER, only_if=_BY_ENCODINGS, once_for=("piece",)
):
    """A large partner has sent only the number of its encodings. They follow, in order."""

    disclosure = routine("send-encodings", "A request for the next piece of its scrambled codes")
    returns = Disclosure(
        "encoded-piece",
        Protection.PSEUDONYMS,
        "The scrambled codes of some of its people, if its table is large",
    )

    piece: int = Field(ge=0)


def _as_of(plan: Any) -> bool:
    return bool(plan.study.as_of)


class SealCalendar(
    Step[bytes], need=_LINKING, back_end=BackEnd.ANY, by=Role.PARTNER, only_if=_as_of
):
    disclosure = routine("seal-calendar", "A request for the months that its file covers")
    returns = Disclosure(
        "sealed-calendar",
        Protection.SEALED,
        "The months in which its file has any row, for the lead",
        coordinator="With as_of, a third organisation gets a code for the month of each of the "
        "lead's rows, and for each month in which a partner has a snapshot of a person. It can "
        "work out the order of those months.",
    )


class AcceptCalendars(
    Step[None], need=_LINKING, back_end=BackEnd.ANY, by=Role.LEAD, only_if=_as_of
):
    disclosure = Disclosure(
        "accept-calendars",
        Protection.SEALED,
        "The months in which each partner's file has any row",
        receiver="The months in which each partner's file has any row.",
    )

    sealed: dict[str, bytes]


class EncryptedVectors(Record):
    """The lead's distinct vectors, one coordinate of all of them after another."""

    rows: EncodedRows
    scales: str = Field(pattern=r"^([0-9a-f]{2})+$")
    count: int = Field(ge=0)
    ciphertexts: bytes


class EncryptVectors(Step[EncryptedVectors], need=_LINKING, only_if=_BY_COSINES, by=Role.LEAD):
    """To the lead. Scoring gives the ``scales`` of training."""

    disclosure = routine("encrypt-vectors", "A request to encrypt its shared values")
    returns = Disclosure(
        "encrypted-vectors",
        Protection.PSEUDONYMS,
        "Which of its rows have the same shared values, and those values encrypted",
    )

    scales: str | None = None


class EncryptedCosines(Record):
    """For each of a partner's ``count`` distinct vectors, its products with the lead's."""

    rows: EncodedRows
    count: int = Field(ge=0)
    ciphertexts: bytes


class MultiplyVectors(Step[EncryptedCosines], need=_LINKING, only_if=_BY_COSINES, by=Role.PARTNER):
    disclosure = Disclosure(
        "multiply-vectors", Protection.ENCRYPTED, "The lead's distinct shared values"
    )
    returns = Disclosure(
        "encrypted-cosines",
        Protection.PSEUDONYMS,
        "Which of its rows have the same shared values, and, encrypted, how alike each is to the "
        "lead's",
        coordinator="How alike every two rows are in the shared columns, and which match.",
    )
    key: PublishedKey
    scales: str
    count: int = Field(ge=0)
    ciphertexts: bytes


class DecryptCosines(
    Step[bytes], need=_LINKING, only_if=_BY_COSINES, by=Role.LEAD, once_for=("partner",)
):
    """To the lead, once for each partner: these products, under the coordinator's masks."""

    disclosure = Disclosure(
        "decrypt-cosines",
        Protection.MASKED,
        "How alike the parties' rows are, for it to decrypt without seeing",
    )
    returns = DECRYPTED

    partner: str
    count: int = Field(ge=0)
    ciphertexts: bytes


# Between two parties, with the lead as the coordinator: private set intersection on match keys.


class ProposeKeys(Step[tuple[Profile, ...]], need=_LINKING, back_end=BackEnd.TWO_PARTIES):
    disclosure = routine("propose-keys", "A request to describe its identifiers")
    returns = Disclosure(
        "proposed-keys",
        Protection.TOTALS,
        "The kind of each identifier, how varied it is and its usual years; "
        "from the partner, the match keys to use",
        coordinator="The kind of each identifier, how varied it is, and which parts of them the "
        "partner's file suits as match keys.",
    )

    format: Format = FORMAT


class BlindedKeys(Record):
    """``points`` is (people, keys), but for so many of a large partner's who follow ``later``."""

    points: bytes
    rows: int = Field(ge=0, lt=1 << 30)
    people: int = Field(ge=0, lt=1 << 30)
    strangers: Decoys
    later: int = Field(default=0, ge=0, lt=1 << 30)


class BlindKeys(Step[BlindedKeys], need=Need.LINKS, back_end=BackEnd.TWO_PARTIES):
    disclosure = routine("blind-keys", "How to spell the identifiers, and which match keys to use")
    returns = Disclosure(
        "blinded-keys",
        Protection.ENCRYPTED,
        "Its match keys, blinded by a secret of its own, and the size of its table",
        coordinator="Each party's number of rows, of people and of numeric and 0/1 terms, and how "
        "many pairs within its file share a match key.",
    )

    settings: LinkSettings


class ReblindKeys(Step[WordMatrix], need=Need.LINKS, back_end=BackEnd.TWO_PARTIES):
    disclosure = Disclosure(
        "reblind-keys",
        Protection.ENCRYPTED,
        "The other party's blinded match keys",
        receiver="How many people the other party has.",
    )
    returns = Disclosure(
        "reblinded-keys",
        Protection.ANONYMOUS,
        "The other party's match keys, blinded by both, with rows and keys shuffled",
        coordinator="The number of links, and how many keys each pair of anonymous rows shares. "
        "Not which of its own rows those are.",
    )

    points: bytes
    later: int = Field(default=0, ge=0, lt=1 << 30)


class SendBlindedKeys(
    Step[bytes], need=Need.LINKS, back_end=BackEnd.TWO_PARTIES, by=Role.PARTNER, once_for=("piece",)
):
    disclosure = routine("send-blinded-keys", "A request for the next piece of its match keys")
    returns = Disclosure(
        "blinded-keys-piece",
        Protection.ENCRYPTED,
        "The blinded match keys of more of its people, if its table is large",
    )

    piece: int = Field(ge=0)


class ReblindPiece(
    Step[WordMatrix],
    need=Need.LINKS,
    back_end=BackEnd.TWO_PARTIES,
    by=Role.LEAD,
    once_for=("piece",),
):
    disclosure = Disclosure(
        "reblind-piece", Protection.ENCRYPTED, "More of a large partner's blinded match keys"
    )
    returns = Disclosure(
        "reblinded-piece", Protection.ANONYMOUS, "Those match keys, blinded by both parties"
    )

    piece: int = Field(ge=0)
    points: bytes
