"""The steps of the oblivious engine: circuits between two parties, and the join that feeds them."""

from pydantic import Field

from fedvrl.messages.circuit import LearnerName, RawWords
from fedvrl.messages.steps import Role, Step
from fedvrl.methods import OBLIVIOUS, BackEnd, Need
from fedvrl.privacy.disclosure import Disclosure, Protection
from fedvrl.records import IntVector, Key
from fedvrl.two_party.counts import LinkCounts

Flights = tuple[tuple[RawWords, ...], ...]

_TWO, _LINKING = BackEnd.TWO_PARTIES, Need.LINKS | Need.SCORES


class TakeTurn(
    Step[Flights], need=_LINKING, engine=OBLIVIOUS, back_end=_TWO, once_for=("number", "learner")
):
    """The other party's last two flights, for the receiver's next two. The lead has the even turns.

    ``digest`` is of the coordinator's steps, which must be the party's own.
    """

    disclosure = Disclosure(
        "take-turn",
        Protection.MASKED,
        "The other party's side of the arithmetic: oblivious transfers, masked shares, and "
        "ciphertexts under keys that never leave it",
    )
    returns = Disclosure(
        "turn-taken",
        Protection.MASKED,
        "Its side of the arithmetic: oblivious transfers, masked shares, and ciphertexts under "
        "keys that never leave it",
    )

    learner: LearnerName
    digest: Key
    number: int = Field(ge=0)
    flights: Flights


class KeepPairs(Step[LinkCounts], need=_LINKING, engine=OBLIVIOUS, back_end=_TWO, by=Role.LEAD):
    """For each place in the shuffled list of its people: one in the partner's list, or -1."""

    disclosure = Disclosure(
        "keep-pairs", Protection.ANONYMOUS, "Which rows of the two shuffled lists matched"
    )
    returns = Disclosure(
        "link-counts",
        Protection.TOTALS,
        "The number of linked people, rounded, and the most rows that so many could have",
    )

    pairs: IntVector


class AcceptCounts(Step[None], need=_LINKING, engine=OBLIVIOUS, back_end=_TWO, by=Role.PARTNER):
    disclosure = Disclosure(
        "accept-counts",
        Protection.TOTALS,
        "The number of linked people, rounded, and the size of the lead's table",
        receiver="The number of linked people, rounded, and not who they are. The lead's number "
        "of rows, and the most that so many of its people have.",
    )

    counts: LinkCounts
