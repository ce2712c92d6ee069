"""A party's columns of the table on which ``logistic`` fits, and what must hold of them."""

from collections.abc import Sequence

import numpy as np

from fedvrl.arrays import Floats, Int64s, Integers
from fedvrl.errors import PublicInputError
from fedvrl.features.codings import Scaled
from fedvrl.features.encoding import Features
from fedvrl.features.terms import Groups, Term, merge
from fedvrl.records import FloatVector, IntVector, Record
from fedvrl.study import Study
from fedvrl.tables.io.sheet import listing
from fedvrl.tables.parsing.stand_ins import numbers_of
from fedvrl.tables.party import PartyTable

TERM_UNIT = 2**10
"""The table's integer for a standard deviation, for the constant and for a yes."""
WEIGHT_UNIT = 2**14
"""Its integer for the largest weight."""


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
            and not coding.knots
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
    """A party's columns of the table, and their scaling, once small groups have been merged.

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


def require_no_wild_value(features: Features, table: PartyTable, min_group: int) -> None:
    """Refuse a number that a few rows dominate. Its estimate would tell those people's labels.

    The circuit checks the linked rows. This check needs no link, so it can name the columns.
    """
    encoded = features.encode(table.features)
    wild = [
        term.column
        for term, column in zip(features.terms, encoded.T, strict=True)
        if term.kind == "numeric" and (_shares_of_variance(column) ** 2).sum() * min_group > 1
    ]
    if wild:
        raise PublicInputError(
            f"At {table.name}, a few rows have most of the variance of {listing(wild)}. They "
            "would decide the estimate, which would then tell of those people. Under [columns], "
            "mark such values as missing, or give the column narrower bounds.",
            code="wild-value",
        )


def _shares_of_variance(values: Floats | Integers) -> Floats:
    squares = (values - values.mean()) ** 2
    return np.asarray(squares / (squares.sum() or 1.0))


def label_scale(table: PartyTable) -> tuple[float, float]:
    """The centre and unit of the label, which is centre + unit times what the table holds.

    The partners are told the unit, so it is only the nearest power of 2 to a deviation.
    """
    assert table.labels is not None
    if table.classes is not None:
        return -1.0, 2.0
    return float(table.labels.mean()), float(2 ** np.rint(np.log2(table.labels.std() or 1.0)))


def lead_columns(table: PartyTable) -> list[Int64s]:
    """The constant, the label, and where needed the weight and the person."""
    assert table.labels is not None
    centre, unit = label_scale(table)
    columns = [np.full(len(table), TERM_UNIT), (table.labels - centre) / unit * TERM_UNIT]
    if table.weights is not None:
        columns.append(table.weights / table.weights.max() * WEIGHT_UNIT)
    if person_depth(table):
        columns.append(np.unique(table.people, return_inverse=True)[1] + 1)  # 0 is a blank row's
    return [np.rint(column).astype(np.int64) for column in columns]


def person_depth(table: PartyTable) -> int:
    """No person has more than 2^depth rows."""
    return int(np.unique(table.people, return_counts=True)[1].max(initial=1) - 1).bit_length()
