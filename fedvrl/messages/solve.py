"""The steps from a join to a linear model, under weights, and between two parties."""

from typing import Any

from fedvrl.learning.amounts import ScoreOutline
from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.messages.steps import Role, Step
from fedvrl.methods import BackEnd, Solver
from fedvrl.privacy.disclosure import Disclosure, Protection
from fedvrl.records import IntVector, Record, WordMatrix
from fedvrl.two_party.moments import Sizes


def _weighted(plan: Any) -> bool:
    return bool(plan.weighs_moments)


class WeighMoments(Step[None], solver=Solver.OPEN, only_if=_weighted):
    disclosure = Disclosure(
        "weigh-moments",
        Protection.NO_DATA,
        "Notice that the arithmetic to come opens weighted totals to the coordinator",
        coordinator="{moments}\nThe sum of the linked rows' weights, and of their squares.",
        opens_moments=True,
    )


class WeighPadded(Step[None], solver=Solver.BLIND, only_if=_weighted):
    disclosure = Disclosure(
        "weigh-padded",
        Protection.NO_DATA,
        "Notice that the arithmetic to come forms weighted totals, and leaves them masked",
        coordinator="The sum of the linked rows' weights, and of their squares.",
    )


# The blind solve between two parties, from their aligned rows.


class LeadMoments(Record):
    """``own`` and ``cross`` are the partner's shares, and ``system`` is the lead's.

    The rest stays on the lead's side: its shares of its counts and of the two ``totals`` that are
    opened, and how it standardised the label.
    """

    own: bytes
    cross: bytes
    system: bytes
    marks: bytes
    counts: tuple[int, ...]
    totals: tuple[int, int]
    label_mean: float
    label_spread: float
    design_effect: float


class MultiplyAligned(
    Step[LeadMoments], solver=Solver.MIXED, back_end=BackEnd.TWO_PARTIES, by=Role.LEAD
):
    """To the lead's node, with the partner's ciphertexts in the slots of its own people."""

    disclosure = Disclosure(
        "multiply-aligned",
        Protection.ENCRYPTED,
        "The partner's encrypted row, or encrypted zeros, for each of its people",
    )
    returns = Disclosure(
        "lead-moments",
        Protection.ENCRYPTED,
        "Totals over the linked rows, in two shares, and the mean and spread of its label",
    )

    sizes: Sizes
    slots: IntVector
    own_key: bytes
    partner_key: bytes
    marks: bytes
    rows: bytes


class MixedRows(Record):
    """Also the lead's share of the partner's counts, and the partner's blinded ``prefixes``."""

    rows: bytes
    counts: bytes
    prefixes: bytes


class MixRows(Step[MixedRows], solver=Solver.MIXED, back_end=BackEnd.TWO_PARTIES, by=Role.PARTNER):
    disclosure = Disclosure(
        "mix-rows",
        Protection.MASKED,
        "One share of totals over the linked rows; the other is under the lead's key",
    )
    returns = Disclosure(
        "mixed-rows", Protection.MASKED, "Mixed totals over the linked rows, to be rearranged"
    )

    key: bytes
    own: bytes
    cross: bytes
    system: bytes
    marks: bytes


class MixedTotals(Record):
    """S'AS and S'b under the lead's key, and the partner's share of the totals that are opened."""

    system: bytes
    totals: tuple[int, int]


class LockedSystem(Record):
    locked: bytes
    key: bytes


class MixColumns(
    Step[LockedSystem], solver=Solver.MIXED, back_end=BackEnd.TWO_PARTIES, by=Role.PARTNER
):
    """The transposed system, and the ``Challenge`` of the test for small groups."""

    disclosure = Disclosure(
        "mix-columns",
        Protection.ENCRYPTED,
        "Mixed totals under the lead's key, and a blind test for small groups",
        receiver="Whether any category has too few linked people, and not which.",
    )
    returns = Disclosure(
        "locked-system",
        Protection.TOTALS,
        "The totals over the linked rows after a secret random mixing, which open only if no "
        "group is too small",
        coordinator="Whether any category has too few linked people, and not which.\n"
        "Roughly how much the joined columns vary along their main directions, and not what those "
        "are.\nHow well the model fits, and the share of positive labels among the linked rows.",
    )

    columns: bytes
    prefixes: WordMatrix
    ranges: bytes
    guess: bytes


class UnmixSolution(
    Step[bytes], solver=Solver.MIXED, back_end=BackEnd.TWO_PARTIES, by=Role.PARTNER
):
    disclosure = Disclosure("unmix-solution", Protection.ENCRYPTED, "The model in mixed form")
    returns = Disclosure(
        "unmixed-model",
        Protection.TOTALS,
        "The lead's coefficients, and the partner's under masks",
        coordinator="Its own coefficients.\nFor a yes/no label, the sums of squares of the "
        "partner's standardised coefficients.",
    )

    ciphertexts: bytes


class KeepCoefficients(Step[None], solver=Solver.MIXED, back_end=BackEnd.TWO_PARTIES):
    """Each party multiplies its own by ``scale``. The lead's are ``own``, the partner's masked."""

    disclosure = Disclosure(
        "keep-own-coefficients",
        Protection.TOTALS,
        "Its own coefficients, and the one factor that turns them into scores",
        receiver="Its own coefficients.\nFor a numeric label, its standard deviation at the lead.",
    )

    own: tuple[float, ...] = ()
    masked: bytes = b""
    scale: float
    intercept: float = 0.0
    outline: ScoreOutline | None = None
    linkage: LinkSettings
