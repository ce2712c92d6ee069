"""The steps of the linkage-free methods: blocks, label proportions, and the noisy release."""

from typing import Any, Self

from pydantic import Field, model_validator

from fedvrl.messages.join import JoinShape
from fedvrl.messages.opening import DECRYPTED, PublishedKey
from fedvrl.messages.steps import Role, Step
from fedvrl.methods import CLEAR, BackEnd, Need, Solver
from fedvrl.privacy.disclosure import Disclosure, Protection, routine
from fedvrl.rados.blocks import Rule, Setting
from fedvrl.rados.calibration import ScorePart
from fedvrl.rados.completion import OwnMoments
from fedvrl.rados.matching import KeyedTree, LockedRados
from fedvrl.records import FloatVector, IntVector, Record


class BlockRules(Record):
    """Travels only sealed under the run secret."""

    rules: tuple[Rule, ...]


class ChooseRules(Step[bytes], need=Need.BLOCKS, by=Role.LEAD):
    """Choose how the shared columns define blocks, and seal that for the others."""

    disclosure = routine("choose-rules", "A request to choose the groups")
    returns = Disclosure(
        "sealed-rules", Protection.SEALED, "How the shared columns are cut into groups"
    )


class FormedBlocks(Record):
    """``shape`` is that of the block rows: one for each block of ``tree``, in its order."""

    rows: int = Field(ge=1)
    tree: KeyedTree
    shape: JoinShape

    @model_validator(mode="after")
    def _one_row_a_block(self) -> Self:
        if self.shape.rows != len(self.tree.parents):
            raise ValueError("needs one row for each block")
        return self


class FormBlocks(Step[FormedBlocks], need=Need.BLOCKS):
    disclosure = Disclosure(
        "form-blocks",
        Protection.SEALED,
        "How the lead cuts the shared columns into groups",
        receiver="Where the lead cuts the shared columns into groups.",
    )
    returns = Disclosure(
        "formed-blocks",
        Protection.PSEUDONYMS,
        "A code for each group of people with the same shared values; its number of rows and its "
        "column names",
        coordinator="Which coded groups each party has, and which of them match. Each party's "
        "number of rows, and its column names.",
    )
    rules: bytes


class ShowOwnMoments(Step[OwnMoments], need=Need.OWN_MOMENTS, solver=~Solver.BLIND):
    """In ``rados``."""

    disclosure = routine("show-own-moments", "A request for its columns' averages")
    returns = Disclosure(
        "own-moments",
        Protection.TOTALS,
        "The averages of its columns, and how they vary together",
        coordinator="The averages of each party's own columns, and how they vary together.",
    )


class ShowRados(Step[LockedRados], need=Need.OPEN_RADOS):
    """In ``radoboost``. A block opens only with a key share from every party."""

    disclosure = routine("show-rados", "A request for its groups' sums")
    returns = Disclosure(
        "locked-rados",
        Protection.TOTALS,
        "Its sums for each group. Only groups that every party has can be opened",
        coordinator="Every party's sums for each group that they all have.",
    )


class DescribeScore(Step[ScorePart], need=Need.RADOS):
    """Its ``weights`` on its standardised terms; or in a blind solve, the ``shares`` of them."""

    disclosure = Disclosure(
        "describe-score", Protection.TOTALS, "The weights of its own columns, up to a factor"
    )
    returns = Disclosure(
        "score-part",
        Protection.TOTALS,
        "The average of its part of the score in each class, its spread, and a secret mixture of "
        "its averages in the groups",
        coordinator="How far each party's part of the score separates the classes, how much it "
        "varies, and how the parts vary together. No group's own average.",
    )

    weights: FloatVector | None = None
    shares: dict[str, bytes] = Field(default_factory=dict)


# A party without labels learns from the lead's label proportions.


def _labels_rows(plan: Any) -> bool:
    return Setting.of(plan.study, plan.method).labels_rows


class FormedBags(Record):
    tree: KeyedTree
    columns: int = Field(ge=0)


class FormBags(Step[FormedBags], need=Need.BLOCKS, only_if=_labels_rows):
    """To the lead and the parties without labels: blocks by the shared columns alone."""

    disclosure = Disclosure(
        "form-bags", Protection.SEALED, "How the lead cuts the shared columns into groups"
    )
    returns = Disclosure(
        "formed-bags",
        Protection.PSEUDONYMS,
        "A code for each group of people with the same shared values",
    )

    rules: bytes


class EncryptWeights(Step[bytes], need=Need.RADOS, only_if=_labels_rows, by=Role.LEAD):
    """Each bag's weight in the mean operator, under its own Paillier key."""

    disclosure = routine("encrypt-weights", "A request to encrypt its groups' weights")
    returns = Disclosure(
        "encrypted-weights",
        Protection.ENCRYPTED,
        "A weight for each group, made from its share of positive labels",
    )


class ApplyWeights(Step[bytes], need=Need.RADOS, only_if=_labels_rows, by=Role.PARTNER):
    """Fresh ciphertexts in the order of the receiver's bags, of zero where none matched.

    The masked sums come back sealed for the lead, so that it decrypts nothing else in their place.
    """

    disclosure = Disclosure(
        "apply-weights", Protection.ENCRYPTED, "The lead's weight for each group"
    )
    returns = Disclosure(
        "masked-operator",
        Protection.ENCRYPTED,
        "The estimated average of its columns in each class",
    )

    key: PublishedKey
    ciphertexts: bytes


class DecryptOperator(
    Step[bytes], need=Need.RADOS, only_if=_labels_rows, by=Role.LEAD, once_for=("party",)
):
    """Decrypt what ``party`` masked, which is a sum over ``bags`` bags."""

    disclosure = Disclosure(
        "decrypt-operator",
        Protection.MASKED,
        "A partner's class averages, for it to decrypt without seeing",
    )
    returns = DECRYPTED

    party: str = Field(max_length=200)
    bags: int = Field(ge=1)
    sealed: bytes


class UnmaskOperator(Step[None], need=Need.RADOS, only_if=_labels_rows, by=Role.PARTNER):
    """Take off your masks, and label your rows with the mean operator."""

    disclosure = Disclosure(
        "unmask-operator",
        Protection.TOTALS,
        "The average of its own columns in each class, as estimated from the lead's label "
        "proportions",
        receiver="The estimated average of its own columns in each class. With few groups, that "
        "gives away the lead's share of positive labels in each.",
    )

    residues: bytes


class ClearWeights(Record):
    weights: IntVector
    proportions: FloatVector


class ShowWeights(
    Step[ClearWeights], need=Need.BLOCKS, only_if=_labels_rows, engine=CLEAR, by=Role.LEAD
):
    disclosure = routine("show-weights", "A request for its groups' weights")
    returns = Disclosure(
        "clear-weights",
        Protection.TOTALS,
        "Each group's share of positive labels",
        coordinator="The lead's share of positive labels in each group.",
    )


class AcceptWeights(
    Step[None], need=Need.BLOCKS, only_if=_labels_rows, engine=CLEAR, by=Role.PARTNER
):
    """The clear engine's twin of the encrypted exchange. A proportion is -1 where none matched."""

    disclosure = Disclosure(
        "accept-weights",
        Protection.TOTALS,
        "The lead's share of positive labels in each group",
        receiver="The lead's share of positive labels in each group.",
    )

    weights: IntVector
    proportions: FloatVector


# In dp-rados, only ``NoisyRelease.values`` depends on a party's rows.


class NoisyRelease(Record):
    """Its block counts, block sums and second moments, with differential privacy noise.

    ``seeded`` noise, as in a simulation, can be subtracted by anyone who has the study.
    ``alone`` says that the party serves only private methods, and read each row on its own.
    """

    values: FloatVector
    seeded: bool
    alone: bool


class ReleaseSums(Step[NoisyRelease], need=Need.NOISY_SUMS, back_end=BackEnd.ANY):
    """It has no fields: the agreed study fixes the budget, the blocks and the bounds."""

    disclosure = routine("release-sums", "A request for its noisy release")
    returns = Disclosure(
        "noisy-release",
        Protection.NOISE,
        "Counts and sums for each group, and how its columns vary together",
        coordinator="Each party's noisy totals, and nothing else that depends on its rows.",
    )
