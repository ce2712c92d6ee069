"""A party's columns as the terms of a regression: standardised, and with a reference level."""

from collections.abc import Sequence

import numpy as np

from fedvrl.arrays import Bools, Floats, Int64s, Integers
from fedvrl.features.codings import Scaled
from fedvrl.features.encoding import Features
from fedvrl.features.terms import Groups, Term, merge
from fedvrl.learning.logistic import TERM_UNIT, WEIGHT_UNIT
from fedvrl.records import FloatVector, IntVector, Record
from fedvrl.study import Study
from fedvrl.tables.parsing.stand_ins import numbers_of
from fedvrl.tables.party import PartyTable


class DesignScaling(Record):
    """Term ``i`` enters the table in column ``columns[i]``, as (term - mean) / spread; -1 if not.

    Merged levels share a column. ``spans`` are the columns' ranges, in deviations.
    """

    columns: IntVector
    mean: FloatVector
    spread: FloatVector
    spans: FloatVector

    def on_terms(self, values: Floats, unused: float) -> Floats:
        """Coefficients or standard errors of the table's columns, for the encoded terms."""
        return np.where(self.columns < 0, unused, (values / self.spread)[self.columns])


def unclipped(features: Features, table: PartyTable, study: Study) -> Features:
    """With each number over its whole range, unless that is declared: clipping would bias it."""
    codings = []
    for coding in features.codings:
        declared = study.column(coding.column)
        if (
            isinstance(coding, Scaled)
            and coding.low < coding.high
            and not (declared and declared.bounds)
        ):
            values = table.features[coding.column].dropna().to_numpy(np.float64)
            values = np.setdiff1d(values, numbers_of(coding.stand_ins))
            whole = {
                "low": float(values[0]),
                "high": float(values[-1]),
                "two_valued": len(values) == 2,
            }
            coding = coding.model_copy(update=whole)
        codings.append(coding)
    return Features(codings=tuple(codings))


def standardised_design(
    matrix: Integers, terms: Sequence[Term], groups: Groups
) -> tuple[Int64s, DesignScaling]:
    """Of a party's feature terms, after the merges of the small-group step.

    A column's commonest level is left out, so that the others' odds ratios are against it.
    """
    merged = merge(matrix, groups).astype(np.float64)
    mean, spread = merged.mean(axis=0), merged.std(axis=0)
    references: dict[str, int] = {}
    for first in sorted((group[0] for group in groups), key=lambda first: -mean[first]):
        if terms[first].kind == "level":
            references.setdefault(terms[first].column, first)
    columns = np.full(len(terms), -1)
    for group in groups:
        if spread[group[0]] and group[0] not in references.values():
            columns[list(group)] = group[0]
    used = columns == np.arange(len(terms))
    spread = np.where(used, spread, 1)
    two_valued = np.array([term.kind != "numeric" for term in terms], np.bool_)
    spread = np.where(
        two_valued, TERM_UNIT / np.ceil(TERM_UNIT / spread), spread
    )  # so a step is exact
    mean = (
        np.where(two_valued, np.rint(mean * TERM_UNIT / spread) * spread / TERM_UNIT, mean) * used
    )
    table = np.rint((merged - mean) * (used * TERM_UNIT / spread)).astype(np.int64)
    spans = np.ptp(table, axis=0) / TERM_UNIT
    return table, DesignScaling(columns=columns, mean=mean, spread=spread, spans=spans)


def dominated(table: Int64s) -> Bools:
    """The columns in which one row has most of the sum of squares, and so decides the estimate."""
    squares = table.astype(np.float64) ** 2
    return np.asarray(2 * squares.max(axis=0) > squares.sum(axis=0))


def label_scale(table: PartyTable, *, binary: bool) -> tuple[float, float]:
    """The label is its centre plus its unit times what the table holds.

    The partners are told the unit, so it is only the nearest power of 2 to a deviation.
    """
    assert table.labels is not None
    if binary:
        return -1.0, 2.0
    return float(table.labels.mean()), float(2 ** np.rint(np.log2(table.labels.std() or 1.0)))


def lead_columns(table: PartyTable, *, binary: bool) -> list[Int64s]:
    """The constant, the label, and where needed the weight and the person."""
    assert table.labels is not None
    centre, unit = label_scale(table, binary=binary)
    columns = [np.full(len(table), TERM_UNIT), (table.labels - centre) / unit * TERM_UNIT]
    if table.weights is not None:
        columns.append(table.weights / table.weights.max() * WEIGHT_UNIT)
    if person_depth(table):
        columns.append(np.unique(table.people, return_inverse=True)[1])
    return [np.rint(column).astype(np.int64) for column in columns]


def person_depth(table: PartyTable) -> int:
    """No person has more than 2^depth rows."""
    return int(np.unique(table.people, return_counts=True)[1].max(initial=1) - 1).bit_length()
