"""The steps of the oblivious engine: circuits between two parties, their join and learners."""

from pydantic import Field

from fedvrl.learning.trees.design import TreeDesign
from fedvrl.messages.circuit import CutWidths, LearnerName, RawWords
from fedvrl.messages.steps import Role, Step
from fedvrl.methods import LINKED_TREES, OBLIVIOUS, SCORING, BackEnd, Need
from fedvrl.privacy.disclosure import Disclosure, Protection, routine
from fedvrl.records import ByteMatrix, IntVector, Key, Record, ShortMatrix
from fedvrl.study import Study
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


class AcceptCounts(Step[None], need=Need.LINKS, engine=OBLIVIOUS, back_end=_TWO, by=Role.PARTNER):
    disclosure = Disclosure(
        "accept-counts",
        Protection.TOTALS,
        "The number of linked people, rounded, and the size of the lead's table",
        receiver="The number of linked people, rounded, and not who they are. The lead's number "
        "of rows, and the most that so many of its people have.",
    )

    counts: LinkCounts


# Calibrating the lead's own model for the people whom its partner does not know.


class TotalResiduals(Step[int], need=Need.UNLINKED, engine=OBLIVIOUS, back_end=_TWO, by=Role.LEAD):
    disclosure = routine("total-residuals", "A request to work out its own model's errors")
    returns = routine("residual-outputs", "How many numbers a score has")


class BlurUnlinked(
    Step[None], need=Need.UNLINKED, engine=OBLIVIOUS, back_end=_TWO, by=Role.PARTNER
):
    disclosure = routine(
        "blur-unlinked", "A request to add noise to the lead's totals over its unlinked people"
    )

    outputs: int = Field(ge=1, le=1 << 10)


class FindShifts(Step[None], need=Need.UNLINKED, engine=OBLIVIOUS, back_end=_TWO, by=Role.LEAD):
    disclosure = Disclosure(
        "find-shifts",
        Protection.NO_DATA,
        "A request to calibrate its own model from the noisy totals",
        receiver="How far its own model is off for its unlinked people as a group, and so roughly "
        "their mean label. Noise hides each person's part.",
    )


# Around the circuits of linked-trees. No column is named.


class CutOutline(Record):
    """Each column's number of cuts. The lead adds what its label asks of the trees."""

    widths: CutWidths
    outputs: int = Field(default=1, ge=1, le=1 << 10)
    log_link: bool = False


class OutlineCuts(Step[CutOutline], need=LINKED_TREES, engine=OBLIVIOUS, back_end=_TWO):
    """Encode the training rows as cuts. The lead first trains its own trees."""

    disclosure = routine("outline-cuts", "A request to turn its columns into yes/no cuts")
    returns = Disclosure(
        "cut-outline",
        Protection.TOTALS,
        "How many cuts each of its columns has; from the lead, also the number of classes and "
        "whether a numeric label gets a log link",
    )


class AgreeOnCuts(Step[None], need=LINKED_TREES, engine=OBLIVIOUS, back_end=_TWO):
    """With the study and the counts of links, this fixes every step of the training."""

    disclosure = Disclosure(
        "agree-on-cuts",
        Protection.TOTALS,
        "How many cuts each party's columns have",
        receiver="How many columns the other party uses and how many cuts each has, with no names "
        "or values; the number of classes, and whether a numeric label gets a log link.",
    )

    lead: CutOutline
    partner: CutOutline

    def design(self, study: Study, counts: LinkCounts) -> TreeDesign:
        lead, widths = self.lead, (self.lead.widths, self.partner.widths)
        return TreeDesign.of(study, counts.padded, widths, lead.outputs, lead.log_link)


class ChooseRows(Step[None], need=SCORING, engine=OBLIVIOUS, back_end=_TWO, by=Role.LEAD):
    """The rows of its batch that are ``linked``, and a ``Choice`` of a stored row for every one."""

    disclosure = Disclosure(
        "choose-rows",
        Protection.FOR_THE_LEAD,
        "Which of its rows to score were linked, and their links' encrypted cuts",
    )

    linked: IntVector
    blinded: ShortMatrix
    quarters: ByteMatrix
