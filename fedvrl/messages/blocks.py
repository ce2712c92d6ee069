"""The messages of the linkage-free methods."""

from typing import Self

import numpy as np
from pydantic import Field, model_validator

from fedvrl.messages.payload import Payload, Request
from fedvrl.messages.rows import JoinShape
from fedvrl.privacy.disclosure import Disclosure, Protection, routine
from fedvrl.records import ByteMatrix, FloatMatrix, FloatVector, IntVector, Record, WordMatrix

TOKEN_BYTES = 16


class Rule(Record):
    """One level of the block tree: a shared column's bins, its prefixes, or else its values."""

    column: str
    cuts: tuple[float, ...] | None = None
    prefix: int | None = Field(None, ge=1)


class BlockRules(Record):
    """Travels only sealed under the run secret."""

    rules: tuple[Rule, ...]


class SealedRules(Payload):
    disclosure = Disclosure(
        "sealed-rules", Protection.SEALED, "How the shared columns are cut into groups"
    )
    sealed: bytes


class ChooseRules(Request[SealedRules]):
    """To the lead: choose how the shared columns define blocks, and seal that for the others."""

    disclosure = routine("choose-rules", "A request to choose the groups")


class KeyedTree(Record):
    """A party's blocks, as a keyed token and a parent each. The root is first."""

    tokens: ByteMatrix
    parents: IntVector
    pools: IntVector
    """The blocks that gather several small values."""

    @model_validator(mode="after")
    def _is_a_tree(self) -> Self:
        size = len(self.parents)
        if not size or self.tokens.shape != (size, TOKEN_BYTES):
            raise ValueError("needs one token for each block")
        if self.parents.min() < 0 or (self.parents > np.maximum(np.arange(size) - 1, 0)).any():
            raise ValueError("needs each block after its parent")
        if len(np.unique(self.tokens, axis=0)) < size:
            raise ValueError("needs tokens that differ")
        return self


class FormedBlocks(Payload):
    """``shape`` is that of the block rows: one for each block of ``tree``, in its order."""

    disclosure = Disclosure(
        "formed-blocks",
        Protection.PSEUDONYMS,
        "A code for each group of people with the same shared values; its number of rows and its "
        "column names",
        coordinator="Which coded groups each party has, and which of them match. Each party's "
        "number of rows, and its column names.",
    )

    rows: int = Field(ge=1)
    tree: KeyedTree
    shape: JoinShape

    @model_validator(mode="after")
    def _one_row_a_block(self) -> Self:
        if self.shape.rows != len(self.tree.parents):
            raise ValueError("needs one row for each block")
        return self


class FormBlocks(Request[FormedBlocks]):
    disclosure = Disclosure(
        "form-blocks",
        Protection.SEALED,
        "How the lead cuts the shared columns into groups",
        receiver="Where the lead cuts the shared columns into groups.",
    )
    rules: bytes


class OwnMoments(Payload):
    """A party's mean and covariance, with its label last if it has one."""

    disclosure = Disclosure(
        "own-moments",
        Protection.TOTALS,
        "The averages of its columns, and how they vary together",
        coordinator="The averages of each party's own columns, and how they vary together.",
    )

    mean: FloatVector
    covariance: FloatMatrix

    @model_validator(mode="after")
    def _is_a_covariance(self) -> Self:
        if self.covariance.shape != (len(self.mean),) * 2 or (np.diag(self.covariance) < 0).any():
            raise ValueError("needs a covariance of the mean's size")
        return self


class ShowOwnMoments(Request[OwnMoments]):
    """In ``rados``."""

    disclosure = routine("show-own-moments", "A request for its columns' averages")


class LockedRados(Payload):
    """Each block's row under a mask, and this party's share of the key to that mask."""

    disclosure = Disclosure(
        "locked-rados",
        Protection.TOTALS,
        "Its sums for each group. Only groups that every party has can be opened",
        coordinator="Every party's sums for each group that they all have.",
    )

    masked: WordMatrix
    key_shares: ByteMatrix


class ShowRados(Request[LockedRados]):
    """In ``radoboost``. A block opens only with a key share from every party."""

    disclosure = routine("show-rados", "A request for its groups' sums")
