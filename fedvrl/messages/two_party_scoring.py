"""The messages by which a lead that is the coordinator looks its rows up at its partner."""

from pydantic import Field, NonNegativeInt

from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.messages.payload import Payload, Request
from fedvrl.messages.scoring import MaskedParts, MaskParts
from fedvrl.privacy.disclosure import Disclosure, Protection, routine
from fedvrl.records import WordMatrix


class PadParts(Request[MaskedParts]):
    """To the partner: its masked parts, each row under a further pad that the lead lacks."""

    disclosure = Disclosure(
        "pad-parts",
        Protection.TOTALS,
        "How many rows the lead brings, and which models it uses",
        receiver="How many rows the lead scored, and not which, nor how many it knows.",
    )

    parts: MaskParts


class BlindedQueries(Payload):
    disclosure = Disclosure(
        "blinded-queries",
        Protection.ENCRYPTED,
        "The match keys of the rows to score, each row blinded by a secret of its own",
    )

    points: bytes


class BlindQueries(Request[BlindedQueries]):
    disclosure = routine("blind-queries", "Which match keys to use")

    settings: LinkSettings


class AnsweredQueries(Payload):
    """``words`` are the partner's own match keys under its secret: (rows, keys)."""

    disclosure = Disclosure(
        "answered-queries",
        Protection.ENCRYPTED,
        "The lead's match keys and its own, blinded by a secret that it draws for this run",
        coordinator="The partner's number of rows, and how many pairs of them share a match key.",
    )

    points: bytes
    words: WordMatrix
    strangers: tuple[NonNegativeInt, ...] = Field(max_length=65)


class AnswerQueries(Request[AnsweredQueries]):
    disclosure = Disclosure(
        "answer-queries", Protection.ENCRYPTED, "The blinded match keys of the lead's rows"
    )

    settings: LinkSettings
    points: bytes


class UnblindedQueries(Payload):
    disclosure = Disclosure(
        "unblinded-queries",
        Protection.FOR_THE_LEAD,
        "The match keys of the rows to score, in a form that can be compared with the partner's",
        coordinator="For each row that it scores, how many keys it shares with each of the "
        "partner's anonymous rows.",
    )

    words: WordMatrix


class UnblindQueries(Request[UnblindedQueries]):
    disclosure = Disclosure(
        "unblind-queries", Protection.ENCRYPTED, "Its own match keys, blinded by the partner too"
    )

    points: bytes
    keys: int = Field(ge=1)


class OpenedPads(Payload):
    disclosure = Disclosure(
        "opened-pads",
        Protection.FOR_THE_LEAD,
        "What opens the partner's share of the score, for one of its rows to each row scored",
    )

    points: bytes


class OpenPads(Request[OpenedPads]):
    disclosure = Disclosure(
        "open-pads", Protection.ENCRYPTED, "A blinded choice of one of its rows for each row scored"
    )

    points: bytes
