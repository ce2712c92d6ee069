"""The messages of ``linked-logistic``, around its circuit."""

from typing import Annotated

from pydantic import Field

from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.messages.payload import Done, Payload, Request
from fedvrl.messages.rows import JoinShape
from fedvrl.privacy.disclosure import Disclosure, Protection, routine
from fedvrl.records import Record

Depth = Annotated[int, Field(ge=0, le=23)]
"""No person has more than 2^depth of the lead's rows."""


class LabelUnit(Record):
    """From the lead to its partners, sealed: it puts their coefficients in the label's units."""

    value: float = Field(gt=0)


class DesignShape(Payload):
    disclosure = Disclosure(
        "design-shape",
        Protection.TOTALS,
        "Its number of rows, its column names and how many categories each has; from the lead, "
        "also roughly the most rows that one person has",
        coordinator="Each party's number of rows, and its column names.",
    )
    shape: JoinShape
    depth: Depth = 0
    label_unit: bytes = b""


class PrepareDesign(Request[DesignShape]):
    disclosure = routine("prepare-design", "A request to turn its columns into numbers")


class StandardiseDesign(Request[Done]):
    """Follows the plan of the join, and comes before the rows are dealt."""

    disclosure = Disclosure(
        "standardise-design",
        Protection.TOTALS,
        "Roughly the most rows that one person has at the lead",
    )
    depth: Depth


class EstimatesKept(Payload):
    disclosure = Disclosure(
        "estimates-kept",
        Protection.TOTALS,
        "Whether the data leave any of its coefficients open",
        coordinator="Whether each party's columns are separated or collinear, and no coefficient.",
    )
    doubtful: bool


class KeepEstimates(Request[EstimatesKept]):
    disclosure = Disclosure(
        "keep-estimates",
        Protection.SEALED,
        "How rows were linked, and the size of a numeric label's spread to a factor of 2",
        receiver="The coefficients of its own columns, their standard errors, and how far each "
        "still moved in the last step or rests on the penalty.\nWhere one of its rows has a "
        "wild value, those show whether that person was linked, and roughly their label.",
    )
    linkage: LinkSettings
    label_unit: bytes
