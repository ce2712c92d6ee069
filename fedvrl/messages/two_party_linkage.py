"""The messages by which two parties line up their rows, with the lead as the coordinator."""

from pydantic import Field, NonNegativeInt

from fedvrl.crypto.paillier.keys import LARGEST_KEY_BITS, SMALLEST_KEY_BITS
from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.messages.linkage import IdentifierProfiles
from fedvrl.messages.payload import Payload, Request
from fedvrl.privacy.disclosure import Disclosure, Protection, routine
from fedvrl.records import WordMatrix
from fedvrl.two_party.moments import Sizes, TableSummary


class KeyProposal(Payload):
    disclosure = Disclosure(
        "key-proposal",
        Protection.TOTALS,
        "The kind of each identifier and how varied it is; from the partner, the match keys to use",
        coordinator="The kind of each identifier, how varied it is, and which parts of them the "
        "partner's file suits as match keys.",
    )

    identifiers: IdentifierProfiles


class ProposeKeys(Request[KeyProposal]):
    disclosure = routine("propose-keys", "A request to describe its identifiers")


class BlindedKeys(Payload):
    """``points`` is (people, keys). ``key`` is the partner's Paillier key."""

    disclosure = Disclosure(
        "blinded-keys",
        Protection.ENCRYPTED,
        "Its match keys, blinded by a secret of its own, and the size of its table",
        coordinator="Each party's number of rows, of people and of numeric and 0/1 terms, and how "
        "many pairs within its file share a match key.",
    )

    points: bytes
    side: TableSummary
    strangers: tuple[NonNegativeInt, ...] = Field(max_length=65)
    key: bytes = b""


class BlindKeys(Request[BlindedKeys]):
    disclosure = routine("blind-keys", "How to spell the identifiers, and which match keys to use")

    settings: LinkSettings
    key_bits: int = Field(ge=SMALLEST_KEY_BITS, le=LARGEST_KEY_BITS, multiple_of=128)


class ReblindedKeys(Payload):
    disclosure = Disclosure(
        "reblinded-keys",
        Protection.ANONYMOUS,
        "The other party's match keys, blinded by both, with rows and keys shuffled",
        coordinator="The number of links, and how many keys each pair of anonymous rows shares. "
        "Not which of its own rows those are.",
    )

    words: WordMatrix


class ReblindKeys(Request[ReblindedKeys]):
    disclosure = Disclosure(
        "reblind-keys",
        Protection.ENCRYPTED,
        "The other party's blinded match keys",
        receiver="How many people the other party has.",
    )

    points: bytes


class AlignedRows(Payload):
    """For each slot of the union: whether the partner has a row there, and that row."""

    disclosure = Disclosure(
        "aligned-rows",
        Protection.ENCRYPTED,
        "A pseudonym for each of the lead's people, and the partner's rows under its own key",
    )

    points: bytes
    marks: bytes
    rows: bytes


class AlignRows(Request[AlignedRows]):
    """To the partner: the four lists of ``Pseudonyms``, one after another."""

    disclosure = Disclosure(
        "align-rows",
        Protection.ENCRYPTED,
        "A random pseudonym for each person whom either party has",
        receiver="The number of links, and not which of its rows they are. The lead's number of "
        "rows and of numeric and 0/1 terms, and roughly the most that one person weighs.",
    )

    sizes: Sizes
    points: bytes
