"""The messages of ``linked-trees``, around those of its join and its circuits."""

from typing import Annotated

from pydantic import Field

from fedvrl.learning.trees.design import TreeLayout
from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.messages.payload import Done, Payload, Request
from fedvrl.messages.rows import JoinShape
from fedvrl.privacy.disclosure import Disclosure, Protection, routine

TRAINING, SCORING_TREES = "growing trees", "scoring with trees"
"""The names of the two circuits."""


class PrepareCuts(Request[JoinShape]):
    """Encode the training rows as cuts. The lead first trains its own trees."""

    disclosure = routine("prepare-cuts", "A request to turn its columns into yes/no cuts")


class PlanTrees(Request[Done]):
    """With the study and the outlines, this fixes every step of the training."""

    disclosure = Disclosure(
        "plan-trees",
        Protection.TOTALS,
        "The number of links, and how many cuts each party's columns have",
        receiver="How many columns the other parties use and how many cuts each has, with no "
        "names or values; and the number of classes.",
    )

    links: int = Field(ge=1)
    widths: tuple[tuple[Annotated[int, Field(ge=1)], ...], ...]
    outputs: int = Field(ge=1)


class KeepTrees(Request[Done]):
    disclosure = Disclosure(
        "keep-trees",
        Protection.NO_DATA,
        "A request to store its part of the trees",
        receiver="As one of the first two parties, a share of the trees, which alone is random.",
    )

    linkage: LinkSettings


class ScoredCuts(Payload):
    """``layout`` lets the coordinator, which stores nothing of a model, list the steps."""

    disclosure = Disclosure(
        "scored-cuts",
        Protection.TOTALS,
        "Its number of rows and of cuts, and the public draws that the trees chose from",
        coordinator="Each party's number of rows, and its column names.",
    )

    shape: JoinShape
    layout: TreeLayout


class PrepareScoredCuts(Request[ScoredCuts]):
    disclosure = routine(
        "prepare-scored-cuts",
        "A request to turn the rows to score into the model's yes/no cuts",
    )
