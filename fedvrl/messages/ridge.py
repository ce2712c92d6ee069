"""The steps around the circuit of ``linked`` between two parties. No column is named."""

from typing import Any

from pydantic import Field

from fedvrl.learning.tasks import BINARY, task_named
from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.messages.steps import Role, Step
from fedvrl.methods import BackEnd, Solver
from fedvrl.privacy.disclosure import Disclosure, Protection, routine
from fedvrl.records import Record
from fedvrl.study import Study
from fedvrl.two_party.counts import LinkCounts
from fedvrl.two_party.line import Line
from fedvrl.two_party.ridge import RidgeDesign

_MIXED, _TWO = Solver.MIXED, BackEnd.TWO_PARTIES


class TermOutline(Record):
    """How many terms a party has, and how many of them are not plain numbers.

    At the lead, a row of average weight counts ``unit``, and no person more than ``heaviest``.
    """

    terms: int = Field(ge=0)
    uneven: int = Field(ge=0)
    unit: int = Field(default=1, ge=1, le=1 << 10)
    heaviest: int = Field(default=1, ge=1, le=1 << 40)


class OutlineTerms(Step[TermOutline], solver=_MIXED, back_end=_TWO):
    disclosure = routine("outline-terms", "A request to turn its columns into numbers")
    returns = Disclosure(
        "term-outline",
        Protection.TOTALS,
        "How many terms it has, of numbers and of others; from the lead, roughly the most that "
        "one person weighs",
    )


class AgreeOnTerms(Step[None], solver=_MIXED, back_end=_TWO):
    """With the study and the counts of links, this fixes every step of the circuit."""

    disclosure = Disclosure(
        "agree-on-terms",
        Protection.TOTALS,
        "How many terms each party has",
        receiver="How many terms the other party has, and roughly the most that one of the lead's "
        "people weighs.\nWhich of its own categories have too few linked people.",
    )

    lead: TermOutline
    partner: TermOutline

    def design(self, study: Study, counts: LinkCounts) -> RidgeDesign:
        lead, calibrates = self.lead, task_named(study.task) is BINARY
        terms, least = (lead.terms, self.partner.terms), study.privacy.min_group
        return RidgeDesign(counts, terms, lead.unit, lead.heaviest, study.ridge, least, calibrates)


def _calibrates(plan: Any) -> bool:
    return task_named(plan.study.task) is BINARY


class SumSquares(
    Step[tuple[float, float]], solver=_MIXED, back_end=_TWO, by=Role.PARTNER, only_if=_calibrates
):
    disclosure = routine("sum-squares", "A request for the size of its coefficients")
    returns = Disclosure(
        "summed-squares",
        Protection.TOTALS,
        "The sums of squares of its standardised coefficients",
        coordinator="The overall size of the partner's coefficients, and the number and share of "
        "positive labels among the linked rows.",
    )


class FindLine(Step[Line], solver=_MIXED, back_end=_TWO, by=Role.LEAD):
    disclosure = Disclosure(
        "find-line",
        Protection.TOTALS,
        "A request to calibrate the model",
        receiver="Roughly how much the joined columns vary along their main directions, and not "
        "what those are.\nHow well the model fits.",
    )
    returns = Disclosure("found-line", Protection.TOTALS, "The model's scale and intercept")

    squares: tuple[float, float]


class KeepCoefficients(Step[None], solver=_MIXED, back_end=_TWO):
    """The circuit has opened each party its own coefficients. A partner's line has only a scale."""

    disclosure = Disclosure(
        "keep-scaled-coefficients",
        Protection.TOTALS,
        "The one factor that turns its own coefficients into scores",
        receiver="Its own coefficients.\nFor a numeric label, its standard deviation at the lead.",
    )

    line: Line
    linkage: LinkSettings
