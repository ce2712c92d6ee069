"""The steps that let a linear model use whichever partners know a person."""

from typing import TYPE_CHECKING, Literal

from fedvrl.learning.amounts import ScoreOutline
from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.messages.join import counts_small_groups
from fedvrl.messages.opening import SealedKey
from fedvrl.messages.steps import Role, Step
from fedvrl.methods import SCORING, Need, Solver
from fedvrl.privacy.disclosure import Disclosure, Protection
from fedvrl.records import FloatMatrix, FloatVector, Key, Record, WordMatrix

if TYPE_CHECKING:
    from fedvrl.plan import Plan

Totalled = Literal["labels", "scores"]


def _with_any_partner(plan: "Plan") -> bool:
    return plan.any_partner and counts_small_groups(plan)


def _has_partners(plan: "Plan") -> bool:
    return len(plan.study.names) > 2


class MaskedMatrix(Record):
    """The lead's side of ``fedvrl.join.selection``. In scoring it keeps its share of the totals."""

    words: WordMatrix
    key: SealedKey
    totals: WordMatrix | None = None


class MaskOwnRows(
    Step[MaskedMatrix], need=Need.LINKS, by=Role.LEAD, only_if=_with_any_partner, once_for=("what",)
):
    """Its label's small-group marks, or the products of its axes and labels, to total by group.

    ``seed`` gives its share of the groups. Only after an open solve is it told its ``axes``.
    """

    disclosure = Disclosure(
        "mask-own-rows",
        Protection.MASKED,
        "A share of which partners know each of its rows",
    )
    returns = Disclosure(
        "masked-own-rows",
        Protection.MASKED,
        "Its labels and its own scores, and the mask's key sealed for a partner",
    )

    what: Totalled
    seed: Key
    axes: FloatMatrix | None = None


class TotalMask(
    Step[WordMatrix],
    need=Need.LINKS,
    by=Role.PARTNER,
    only_if=_with_any_partner,
    once_for=("what",),
):
    """To the first partner, with the other share of the groups."""

    disclosure = Disclosure(
        "total-mask",
        Protection.MASKED,
        "The key to the lead's mask, and a share of which partners know each of the lead's rows",
    )
    returns = Disclosure(
        "mask-totals",
        Protection.TOTALS,
        "The mask on totals of the lead's labels and scores, by which partners know the person",
        coordinator="How many of each partner's linked people have each label.\nFor a ridge, the "
        "moments of the label and the lead's scores, by which partners know the person.",
    )

    what: Totalled
    key: SealedKey
    choice: WordMatrix


class ShowAxes(Step[FloatMatrix], solver=Solver.BLIND, only_if=_with_any_partner):
    """The ``shares`` add up to its weights in the first fit. It answers with its rotated axes."""

    disclosure = Disclosure(
        "show-axes", Protection.TOTALS, "A first model's weights for its own columns"
    )
    returns = Disclosure(
        "rotated-axes",
        Protection.TOTALS,
        "The direction of its part of the score, under the secret rotation",
        coordinator="How each party's part of the score varies with the label and the other parts.",
    )

    shares: dict[str, bytes]


class KeepMixture(Step[None], solver=Solver.BLIND, only_if=_with_any_partner):
    """Its ``weights`` on its axes. The rest is the lead's, as in ``DeliverModel``."""

    disclosure = Disclosure(
        "keep-mixture",
        Protection.TOTALS,
        "The model's weights for its own columns",
        receiver="The weights of its own columns.\nThe lead gets those that it uses in place of "
        "each partner, which show how that partner's people differ as a group.\nFor a numeric "
        "label, the lead gets the linked rows' mean and the score's spread, both rounded.",
    )

    weights: FloatMatrix
    substitutes: FloatVector | None = None
    intercept: float | tuple[float, ...] = 0.0
    outline: ScoreOutline | None = None
    linkage: LinkSettings | None = None


class MaskSubstitutes(Step[MaskedMatrix], need=SCORING, by=Role.LEAD, only_if=_has_partners):
    """What it would add to each score in place of each partner."""

    disclosure = Disclosure(
        "mask-substitutes", Protection.MASKED, "A share of which partners know each of its rows"
    )
    returns = Disclosure(
        "masked-substitutes",
        Protection.MASKED,
        "What it adds to each score in place of each partner, and the mask's key sealed for one",
    )

    seed: Key


class SelectMask(Step[WordMatrix], need=SCORING, by=Role.PARTNER, only_if=_has_partners):
    """To the first partner, with the other share of who is absent."""

    disclosure = Disclosure(
        "select-mask",
        Protection.MASKED,
        "The key to the lead's mask, and a share of which partners know each of the lead's rows",
    )
    returns = Disclosure(
        "selected-mask", Protection.MASKED, "A share of what the lead adds for absent partners"
    )

    key: SealedKey
    choice: WordMatrix
