"""A party's columns of the table on which ``logistic`` fits, and what must hold of them."""

from collections.abc import Callable, Sequence

import numpy as np

from fedvrl.arrays import Floats, Int64s, Integers
from fedvrl.errors import PublicInputError
from fedvrl.features.codings import Scaled
from fedvrl.features.encoding import Features
from fedvrl.features.terms import Groups, Term, merge
from fedvrl.records import FloatVector, IntVector, Record
from fedvrl.study import Study
from fedvrl.tables.batches import Table
from fedvrl.tables.io.sheet import listing
from fedvrl.tables.matrices import Matrix, blocks_of, extremes, mean_and_variance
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


def unclipped(features: Features, table: Table, study: Study) -> Features:
    """With each number over its whole range, unless that is declared: clipping would bias it."""
    ends = {  # of each batch, the least value, the greatest, and any one between
        coding.column: list[float]()
        for coding in features.codings
        if isinstance(coding, Scaled)
        and coding.low < coding.high
        and not coding.knots
        and not ((declared := study.column(coding.column)) and declared.bounds)
    }
    for batch in table.batches("features") if ends else ():
        for coding in (coding for coding in features.codings if coding.column in ends):
            values = batch.features[coding.column].dropna().to_numpy(np.float64)
            if len(values := values[~np.isin(values, numbers_of(coding.stand_ins))]):
                low, high = float(values.min()), float(values.max())
                ends[coding.column] += [low, high, *values[(low < values) & (values < high)][:1]]
    whole = {
        name: {"low": min(own), "high": max(own), "two_valued": len(set(own)) == 2}
        for name, own in ends.items()
    }
    return Features(
        codings=tuple(c.model_copy(update=whole.get(c.column)) for c in features.codings)
    )


def standardised_design(
    matrix: Matrix, terms: Sequence[Term], groups: Groups
) -> tuple[Callable[[Integers], Int64s], DesignScaling]:
    """From rows of ``matrix`` to a party's columns of the table, and their scaling.

    The ``terms`` are the matrix's first, and their small groups are merged.

    A column's commonest level is left out, so that the others' odds ratios are against it.
    """

    def merged(rows: Integers) -> Integers:
        return merge(rows[:, : len(terms)], groups)

    mean, variance = mean_and_variance(map(merged, blocks_of(matrix)))
    spread = np.sqrt(variance)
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
    # A two-valued term's step and mean are made whole numbers of the table's.
    spread = np.where(two_valued, TERM_UNIT / np.ceil(TERM_UNIT / spread), spread)
    whole = np.rint(mean * TERM_UNIT / spread) * spread / TERM_UNIT
    mean = np.where(two_valued, whole, mean) * used

    def scaled(values: Integers) -> Int64s:
        return np.asarray(np.rint((values - mean) * (used * TERM_UNIT / spread)), np.int64)

    low, high = map(scaled, extremes(map(merged, blocks_of(matrix))))
    spans = (high - low) / TERM_UNIT
    scaling = DesignScaling(columns=columns, mean=mean, spread=spread, spans=spans)
    return lambda rows: scaled(merged(rows)), scaling


def require_no_wild_value(features: Features, table: Table, min_group: int) -> None:
    """Refuse a number that a few rows dominate. Its estimate would tell those people's labels.

    The circuit checks the linked rows. This check needs no link, so it can name the columns.
    """
    numeric = [at for at, term in enumerate(features.terms) if term.kind == "numeric"]
    centres, powers = np.zeros(len(numeric)), np.zeros((len(numeric), 4))
    for number, batch in enumerate(table.batches("features") if numeric else ()):
        encoded = features.encode(batch.features)
        for row, at in enumerate(numeric):
            if not number:  # sums of powers are accurate about a point near the mean
                centres[row] = encoded[:, at].mean()
            squares = (apart := encoded[:, at] - centres[row]) ** 2
            powers[row] += apart.sum(), squares.sum(), squares @ apart, squares @ squares
    m1, m2, m3, m4 = powers.T / len(table)
    second, fourth = m2 - m1**2, m4 - 4 * m3 * m1 + 6 * m2 * m1**2 - 3 * m1**4
    dominated = fourth * min_group > len(table) * second**2
    wild = [features.terms[numeric[row]].column for row in np.flatnonzero(dominated)]
    if wild:
        raise PublicInputError(
            f"At {table.name}, a few rows have most of the variance of {listing(wild)}. They "
            "would decide the estimate, which would then tell of those people. Under [columns], "
            "mark such values as missing, or give the column narrower bounds.",
            code="wild-value",
        )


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
