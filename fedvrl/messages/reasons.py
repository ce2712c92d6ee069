"""The steps by which the reasons for a score of ``linked-trees`` come to name columns."""

from fedvrl.learning.trees.reasons import Causes, ReasonPlan
from fedvrl.messages.circuit import RawWords
from fedvrl.messages.steps import Step
from fedvrl.methods import SCORING, BackEnd
from fedvrl.privacy.disclosure import Disclosure, Protection
from fedvrl.records import Record


class CauseOutline(Record):
    """``typical`` is its cuts of the typical rows, less a mask. Between two parties it is empty."""

    causes: Causes
    typical: RawWords


class OutlineCauses(Step[CauseOutline], need=SCORING, back_end=BackEnd.ANY):
    """A partner answers only if it consents to reasons that name columns, and was charged so."""

    disclosure = Disclosure(
        "outline-causes", Protection.TOTALS, "That every partner lets reasons name its columns"
    )
    returns = Disclosure(
        "cause-outline",
        Protection.MASKED,
        "Each column's number of cuts; under a mask, the cuts of some made-up typical rows",
    )


class PlanReasons(Step[None], need=SCORING, back_end=BackEnd.ANY):
    disclosure = Disclosure(
        "plan-reasons",
        Protection.TOTALS,
        "How many reasons a score gets, and each party's number of cuts in each column, unnamed",
        receiver="At the lead, for each linked row and class: which columns, of any party, raised "
        "the score most. It gets their order, and not how far.",
    )

    plan: ReasonPlan
