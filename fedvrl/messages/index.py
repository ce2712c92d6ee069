"""The steps by which a partner's table becomes an index, once for each model and export."""

from pydantic import Field

from fedvrl.linkage.encodings import Decoys, EncodedRows
from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.messages.linkage import EncodeIdentifiers
from fedvrl.messages.steps import Role, Step
from fedvrl.methods import SCORING, BackEnd
from fedvrl.privacy.disclosure import Disclosure, Protection, routine
from fedvrl.records import ByteMatrix, Key, Record, ShortMatrix, WordMatrix
from fedvrl.tables.months import Calendar

MOST_PLACES = 1 << 32


class IndexNote(Record):
    """All that a partner needs of an index. It is stored with the index, sealed to the partner.

    ``export`` is a digest of what its table was read from, and ``terms`` one of what the parts
    depend on. The ``secret`` orders its rows, and between two parties blinds them. A row that is
    scored costs so many ``numbers`` of its cap. The other fields are set as the index is made:
    ``settings`` are the link settings as JSON, and a query has so many ``candidates``.
    """

    export: str
    terms: Key
    secret: Key
    numbers: int
    id: bytes = b""
    settings: bytes = b""
    candidates: int = 0
    calendar: Calendar | None = None
    warnings: tuple[str, ...] = ()


class IndexState(Record):
    """Whether the index is ``current``; if it is ``outdated`` too, a newer export was refused."""

    current: bool
    outdated: bool = False


class CheckIndex(Step[IndexState], need=SCORING, back_end=BackEnd.ANY, by=Role.PARTNER):
    """``note`` is that of the index which the coordinator has, if any.

    Reasons have a place for each partner only if every partner lets its share be told ``apart``.
    """

    disclosure = Disclosure(
        "check-index",
        Protection.SEALED,
        "Which model the lead uses and how many rows it brings; its own note on the stored index",
    )
    returns = Disclosure(
        "index-state",
        Protection.TOTALS,
        "Whether its file has changed since it was indexed",
        coordinator="When a partner's file has changed.",
    )

    ticket: bytes = Field(max_length=10_000)
    apart: bool = False
    note: bytes = Field(default=b"", max_length=1 << 20)


class IndexPeople(Step[EncodedRows], need=SCORING, by=Role.PARTNER):
    disclosure = routine("index-people", "How to scramble its identifiers for the index")
    returns = EncodeIdentifiers.returns

    settings: LinkSettings


class BlindedIndex(Record):
    """``words`` are the partner's match keys under its secret: (rows, keys).

    A large partner has so many more rows to send ``later``.
    """

    words: WordMatrix
    strangers: Decoys
    later: int = Field(default=0, ge=0, lt=2**31)


class IndexBlindly(Step[BlindedIndex], need=SCORING, back_end=BackEnd.TWO_PARTIES, by=Role.PARTNER):
    disclosure = routine("index-blindly", "Which match keys to blind for the index")
    returns = Disclosure(
        "blinded-people",
        Protection.ENCRYPTED,
        "Its match keys, blinded by a secret that it draws for this export",
        coordinator="The partner's number of rows, and how many pairs of them share a match key.",
    )

    settings: LinkSettings


class SendBlindedIndex(
    Step[WordMatrix],
    need=SCORING,
    back_end=BackEnd.TWO_PARTIES,
    by=Role.PARTNER,
    once_for=("piece",),
):
    disclosure = routine("send-blinded-index", "A request for the next piece of its blinded keys")
    returns = Disclosure(
        "blinded-index-piece",
        Protection.ENCRYPTED,
        "The blinded match keys of more of its people, if its table is large",
    )

    piece: int = Field(ge=0)


class BitLayout(Record):
    """Of a partner's rows of so many ``bits``, for a model whose circuit has this ``layout``.

    They are masked. Between two they are encrypted, and ``seed`` and ``samples`` are a public key.
    """

    bits: int = Field(ge=1)
    layout: str
    seed: bytes = b""
    samples: ShortMatrix | None = None


class PartsPiece(Record):
    """A row of ``words`` has a model's scores and then any reasons. Trees have ``cuts`` too."""

    words: WordMatrix
    cuts: ByteMatrix | None = None


class IndexedParts(PartsPiece):
    """The ``id`` keys the masks. A large partner has so many more rows to send ``later``."""

    bits: BitLayout | None = None
    id: Key
    note: bytes
    later: int = Field(default=0, ge=0, le=2 * MOST_PLACES)


class IndexParts(Step[IndexedParts], need=SCORING, back_end=BackEnd.ANY, by=Role.PARTNER):
    """If the model takes any partner, ``blanks`` follow its rows, and ``seed`` orders the masks.

    Between two parties each row is under a further pad, which the lead lacks.
    """

    disclosure = Disclosure(
        "index-parts",
        Protection.TOTALS,
        "A request for its share of each row's score; of other partners, roughly their rows",
    )
    returns = Disclosure(
        "indexed-parts",
        Protection.MASKED,
        "Its share of the score for each of its rows, or for trees each row's yes/no cuts, which "
        "the coordinator stores",
    )

    blanks: int = Field(default=0, ge=0, le=MOST_PLACES)
    seed: Key | None = None


class SendParts(
    Step[PartsPiece], need=SCORING, back_end=BackEnd.ANY, by=Role.PARTNER, once_for=("piece",)
):
    disclosure = routine("send-parts", "A request for the next piece of its shares of the scores")
    returns = Disclosure(
        "parts-piece",
        Protection.MASKED,
        "Its share of the score, or the yes/no cuts, for more of its rows, if its table is large",
    )

    piece: int = Field(ge=0)


class UseIndex(Step[None], need=SCORING, back_end=BackEnd.ANY, by=Role.LEAD):
    """What the lead needs for every batch. ``bits`` name a bucket of the largest index.

    ``columns`` are those that each partner lets reasons name. The partners that are ``outdated``
    go on with an earlier export.
    """

    disclosure = Disclosure(
        "use-index",
        Protection.TOTALS,
        "How to look its rows up, and roughly how many rows the largest partner has",
    )

    settings: LinkSettings | None
    bits: int = Field(ge=0, le=32)
    ids: dict[str, Key]
    columns: dict[str, tuple[str, ...]] = {}
    apart: bool = False
    outdated: tuple[str, ...] = ()
