"""A party's own rows in a two-party ridge: its groups to count, and its columns once merged."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedvrl.arrays import Bools, Floats, Int64s, Integers
from fedvrl.errors import PublicInputError
from fedvrl.features.terms import Groups, Standardisation, Term, merge
from fedvrl.join.blind import own_standardisation
from fedvrl.join.lone_rows import without_lone_rows
from fedvrl.join.small_groups import plan_groups
from fedvrl.learning.tasks import whole_weights
from fedvrl.tables.matrices import Matrix, blocks_of, mapped, mean_and_variance
from fedvrl.tables.party import PartyTable
from fedvrl.tall import ROWS_AT_ONCE, Tall

CHECKS_A_TERM = 2
WEIGHT_UNIT = 1 << 10
"""The mean of a lead's row weights, as an integer."""

CELL_UNIT, CELL_BITS = 1 << 10, 20
"""The integer for a standard deviation in the partner's joined cells, and their bits."""


@dataclass(frozen=True)
class ScaledRows:
    """``matrix`` is (rows, terms), merged and standardised. A partner has a row for each person.

    The lead's terms are followed by a constant and the label, and its ``weights`` average 1.
    """

    matrix: Matrix
    weights: Floats | None
    scaling: Standardisation
    groups: Groups

    def cells(self, span: slice) -> Integers:
        return np.asarray(np.rint(self.matrix[span] * CELL_UNIT), np.int32)

    def weighted(self) -> Floats:
        assert self.weights is not None
        return np.asarray(self.matrix[:].T * self.weights)


@dataclass(frozen=True)
class OwnRows:
    """``people`` numbers each row's person, and ``linked`` or more of them are linked.

    Only the lead has ``labels``, and whole ``weights`` with the mean ``unit``. ``require_terms``
    may refuse the number of terms that are left. Under ``as_of`` each of ``people`` is a person in
    one month, and ``persons`` numbers each row's real person. A ``Tall`` has a row a person.
    """

    encoded: Matrix
    terms: Sequence[Term]
    people: Int64s
    linked: int
    min_group: int
    labels: Integers | Floats | None = None
    weights: Int64s | None = None
    unit: int = 1
    require_terms: Callable[[int], object] = int
    persons: Int64s | None = None

    @cached_property
    def firsts(self) -> Int64s:
        return np.unique(self.people, return_index=True)[1]

    @cached_property
    def _of_people(self) -> Matrix:
        return self.encoded if isinstance(self.encoded, Tall) else self.encoded[self.firsts]

    @property
    def person_weights(self) -> Int64s:
        return np.bincount(self.people, self.weights).astype(np.int64)

    def marked_weights(self, bits: int) -> Int64s:
        """(people, 1): ``person_weights``, with a 1 above their ``bits`` once for a real person."""
        once = 0 if self.persons is None else ~pd.Index(self.persons[self.firsts]).duplicated()
        return (self.person_weights + (np.asarray(once, np.int64) << bits))[:, None]

    @property
    def label_scale(self) -> tuple[float, float]:
        """With the weights, since the calibration expects the linked rows' mean to be near 0."""
        assert self.labels is not None
        mean = float(np.average(self.labels, weights=self.weights))
        variance = float(np.average((self.labels - mean) ** 2, weights=self.weights))
        return mean, variance**0.5 or 1.0

    def marks(self, span: slice = slice(None)) -> Integers:
        """(checks, people): the groups that must have ``min_group`` linked members.

        For each term and the label they are who lacks the commonest value, and who the next. For
        0 and 1 those are the two groups.

        As with a third organisation, a group must also have twice that many in this table, unless
        the number of links settles it. Else its term is not counted, and so comes out small: to be
        told that it is not would show that nearly all of that group are linked.

        No real person counts twice. The lead marks one month of each in a group. The partner marks
        all its snapshots, and counts those that are linked to the lead's ``marked_weights``.
        """
        marks = []
        for column, (commonest, counted) in zip(self._columns(span), self._checks, strict=True):
            groups = column != commonest[:, None]
            marks.append((groups if self.labels is None else self._once(groups)) & counted)
        return np.concatenate(marks or [np.zeros((0, len(self._of_people[span])))]).astype(np.int8)

    def _columns(self, span: slice) -> list[NDArray[Any]]:
        labels = [] if self.labels is None else [self.labels[self.firsts][span]]
        return [*self._of_people[span].T, *labels]

    def _once(self, groups: Bools) -> Bools:
        if self.persons is None:
            return groups
        again = [pd.Index(2 * self.persons[self.firsts] + own).duplicated() for own in groups]
        return np.asarray(groups & ~np.array(again))

    @cached_property
    def _checks(self) -> list[tuple[NDArray[Any], bool]]:
        """For each column: its commonest values, and whether their groups are counted."""
        people, least = len(self._of_people), self.min_group
        tallies = dict[int, "pd.Series[float]"]()
        spans = [slice(start, start + ROWS_AT_ONCE) for start in range(0, people, ROWS_AT_ONCE)]
        for span in spans:
            for at, column in enumerate(self._columns(span)):
                own = pd.Series(*np.unique(column, return_counts=True)[::-1])
                tallies[at] = tallies[at].add(own, fill_value=0) if span.start else own
        tops = [t.sort_values(ascending=False, kind="stable").index for t in tallies.values()]
        values = [np.resize(top, CHECKS_A_TERM) for top in tops]
        members = [[set[int]() for _ in own] for own in values]  # enough to rule out a scarce one
        for span in spans:
            persons = (self.people if self.persons is None else self.persons)[self.firsts[span]]
            for column, commonest, groups in zip(self._columns(span), values, members, strict=True):
                for value, group in zip(commonest, groups, strict=True):
                    group.update(pd.unique(persons[column != value])[: 2 * least].tolist())
        unlinked = people - self.linked * (self.persons is None)
        scarce = [any(len(g) < min(2 * least, unlinked + least) for g in own) for own in members]
        return [(commonest, not few) for commonest, few in zip(values, scarce, strict=True)]

    def groups(self, small: Floats | Integers) -> Groups:
        """From whether each of the ``marks`` has too few linked members.

        Small levels join the smallest of the others.
        """
        least, people = self.min_group, len(self._of_people)
        few = small.reshape(-1, CHECKS_A_TERM).max(axis=1) > 0
        if few[len(self.terms) :].any():
            raise PublicInputError(
                f"The label differs from its commonest value for fewer than min_group = {least} of "
                "the linked people, or for fewer than twice that in the lead's file. Check the "
                'identifiers and the overlap with "fedvrl link".',
                code="small-group",
            )
        ones = np.sum([np.count_nonzero(b, axis=0) for b in blocks_of(self._of_people)], axis=0)
        counts = [  # that stand in for the hidden ones
            people * bool(lacks) if term.kind == "numeric" else 0 if lacks else int(count)
            for term, lacks, count in zip(self.terms, few, ones, strict=False)
        ]
        return plan_groups(
            self.terms, range(len(counts)), counts, people, least, [2 * least] * len(counts)
        )

    def scaled(self, small: Floats | Integers) -> ScaledRows:
        groups, width = self.groups(small), len(self.terms)
        self.require_terms(free_terms(self.terms, groups))
        whose = self.people if self.persons is None else self.persons
        large = isinstance(self.encoded, Tall)
        encoded = without_lone_rows(
            self.encoded, groups, width, self.min_group, self.persons if large else whose
        )
        scaling, most = own_standardisation(encoded, groups), (2 ** (CELL_BITS - 1) - 1) / CELL_UNIT
        centre = mean_and_variance(merge(block, groups) for block in blocks_of(encoded))[0]
        matrix = mapped(
            encoded, lambda own: ((merge(own, groups) - centre) / scaling.spread).clip(-most, most)
        )
        if self.labels is None or self.weights is None:
            return ScaledRows(matrix if large else matrix[self.firsts], None, scaling, groups)
        mean, spread = self.label_scale
        matrix = np.column_stack([matrix[:], np.ones(len(matrix)), (self.labels - mean) / spread])
        order = self.firsts if len(self.firsts) == len(matrix) else slice(None)
        return ScaledRows(matrix[order], self.weights[order] / self.unit, scaling, groups)


def free_terms(terms: Sequence[Term], groups: Groups) -> int:
    """How many of the kept terms can vary apart. A column's last level follows from the others."""
    return len(groups) - len({terms[g[0]].column for g in groups if terms[g[0]].kind == "level"})


def row_weights(table: PartyTable, min_group: int) -> Int64s:
    """Capped as in any linked run, with ``WEIGHT_UNIT`` for their mean; or all 1."""
    if table.weights is None:
        return np.ones(len(table), np.int64)
    capped = whole_weights(table.weights, min_group)
    return np.asarray(np.rint(capped / capped.mean() * WEIGHT_UNIT).clip(1), np.int64)
