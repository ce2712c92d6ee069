"""The columns of an encoded matrix, called terms: their kinds, their bounds, and merging them."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from fedvrl.arrays import Bools, Floats, Integers
from fedvrl.records import FloatVector, Record

TermKind = Literal[
    "numeric", "level", "indicator", "label", "amount", "weight", "constant", "block"
]

WordBytes = Literal[4, 8] | None
"""The size of a share, where a circuit sets it. With None, the moments do."""


class Term(Record):
    """One column of an encoded matrix, whose integers lie within plus or minus ``bound``.

    The ``level`` terms of one ``column`` are 0 or 1, disjoint and exhaustive.
    """

    column: str
    kind: TermKind
    bound: int = Field(ge=1, le=1 << 30)


LABEL = Term(column="", kind="label", bound=1)
AMOUNT = Term(column="", kind="amount", bound=2**15 - 1)
CLASS = Term(column="", kind="level", bound=1)
WEIGHT = Term(column="", kind="weight", bound=2**15 - 1)
CONSTANT = Term(column="", kind="constant", bound=1)


def uneven(terms: Sequence[Term]) -> Bools:
    """Which terms are levels, flags or pieces of a spline. A sum of such is bounded and skewed."""
    pieces = Counter(term.column for term in terms if term.bound > 1)
    return np.array([term.bound == 1 or pieces[term.column] > 1 for term in terms], np.bool_)


class LabelUnits(Record):
    """A numeric label is ``centre`` plus ``unit`` times the integer in its ``AMOUNT`` term."""

    centre: float
    unit: float = Field(gt=0)


class JoinDimensions(Record):
    """All that the other parties learn of a party's matrix: its size and its columns' bounds.

    It travels sealed under the run secret, so that the coordinator cannot change it. From the
    outlines, each party works out the size of every message that it is asked to serve.

    Up to ``blanks`` of the ``links`` are padding, and join rows of zeros. ``people`` says that a
    partner's row may be in several links, and that those are of at least so many people.
    A partner may be ``absent`` from up to so many, padding included, and has a row of zeros there.
    The columns at the places ``bits`` are cuts, which may travel packed.
    """

    links: int = Field(ge=0)
    rows: int = Field(ge=0)
    bounds: tuple[Annotated[int, Field(ge=1, le=1 << 30)], ...] = Field(min_length=1)
    word_bytes: WordBytes = None
    people: int | None = Field(default=None, ge=0)
    blanks: int = Field(default=0, ge=0)
    absent: int = Field(default=0, ge=0)
    bits: tuple[int, ...] = ()


class Standardisation(Record):
    """The model is learnt on (encoded terms - mean) / spread."""

    mean: FloatVector
    spread: FloatVector

    def undo(self, weights: Floats, intercept: float | Floats) -> tuple[Floats, Floats]:
        """The same score or scores, as weights and an intercept on the encoded terms."""
        plain = (weights.T / self.spread).T
        return plain, np.asarray(intercept - self.mean @ plain)


Groups = tuple[tuple[int, ...], ...]
"""For each kept column, the terms summed into it. A dropped term is in none."""


def ungrouped(terms: Sequence[Term]) -> Groups:
    return tuple((index,) for index in range(len(terms)))


def merge(matrix: Integers, groups: Groups) -> Integers:
    """Each group's sum in the place of its first term, and zeros elsewhere.

    The shape stays the same, so that no message's size shows one party another's plan.
    """
    if len(groups) == matrix.shape[1]:
        return matrix
    merged = matrix.copy()
    for group in groups:
        if len(group) > 1:
            merged[:, group[0]] = matrix[:, list(group)].sum(axis=1)
    merged[:, sorted(set(range(matrix.shape[1])) - {group[0] for group in groups})] = 0
    return merged


def for_each_term(weights: Floats, groups: Groups) -> Floats:
    """A merged column's weight lies at its first term. Give it to all of them."""
    spread = np.zeros_like(weights)
    for group in groups:
        spread[list(group)] = weights[group[0]]
    return spread
