"""One party's table, with each column in its role; and a partner's rows as one a person."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self, get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedvrl.arrays import Bools, Floats, Int64s
from fedvrl.crypto.randomness import permutation
from fedvrl.errors import InputError
from fedvrl.names import find
from fedvrl.study import Study
from fedvrl.study.sections import PERSON_ROWS, Statistic
from fedvrl.tables.history import History, Totalled
from fedvrl.tables.io.sheet import quote
from fedvrl.tables.months import Calendar
from fedvrl.tables.parsing import cells
from fedvrl.tables.parsing.forms import READING, Form
from fedvrl.tables.parsing.stand_ins import numbers_of

Field = Literal[
    "ids", "features", "shared", "identifiers", "labels", "truth", "times", "months", "people"
]
FIELDS: tuple[Field, ...] = get_args(Field)
"""What a partner's table has for each row. A large one keeps the last two only for snapshots."""


@dataclass(frozen=True, eq=False)
class PartyTable:
    """Row-aligned columns of one party. Nothing here may leave the party as it is.

    A column of ``features`` or ``shared`` is float64 with NaN, or canonical text with NA; the
    lead's features include the shared columns. ``identifiers`` is text, with "" for a blank.
    ``ids`` are as the file spells them. ``truth`` is canonical, and a blank one equals no other.

    ``labels`` are +-1 for a yes/no task, where ``classes`` spells the negative and the positive
    one; float64 for regression; and places in ``classes`` for multiclass. Only the lead has
    ``weights`` (positive), ``baseline`` (finite) and ``groups``, if named. Rows of one person
    have one number in ``people``. ``per_cell`` says that no row's reading depended on another
    row, as differential privacy needs. ``forms`` says how the file wrote each column,
    and ``pinned`` has the settings that a ``per_cell`` read of it would need.

    ``merged`` says that the rows have been made one a person, from the features ``unmerged``.
    ``whole`` is the table as it was
    before rows with no label or weight were left out, if any were.

    Under ``as_of``, ``months`` has the month of each of the lead's rows. A partner with ``time``
    has a ``calendar``, and each of its rows is a person's snapshot for that month. ``times`` has
    the days of a file's columns of dates, and ``totalled`` the time that merged rows ran over.
    The ``unrelated`` rows of a scoring have no say in how each other are read or linked.
    """

    name: str
    ids: NDArray[Any] = field(repr=False)
    features: pd.DataFrame = field(repr=False)
    shared: pd.DataFrame = field(repr=False)
    identifiers: pd.DataFrame = field(repr=False)
    labels: NDArray[Any] | None = field(repr=False)
    truth: NDArray[Any] | None = field(repr=False)
    held_out: Bools = field(repr=False)
    notes: tuple[str, ...] = field(default=(), repr=False)
    classes: tuple[str, ...] | None = field(default=None, repr=False)
    per_cell: bool = field(default=False, repr=False)
    forms: Mapping[str, Form] = field(default_factory=dict, repr=False)
    weights: Floats | None = field(default=None, repr=False)
    baseline: Floats | None = field(default=None, repr=False)
    groups: pd.DataFrame | None = field(default=None, repr=False)
    people: Int64s = field(default_factory=lambda: np.zeros(0, np.int64), repr=False)
    pinned: Mapping[str, str | int] = field(default_factory=dict, repr=False)
    merged: bool = field(default=False, repr=False)
    unmerged: pd.DataFrame | None = field(default=None, repr=False)
    whole: "PartyTable | None" = field(default=None, repr=False)
    months: Int64s | None = field(default=None, repr=False)
    calendar: Calendar | None = field(default=None, repr=False)
    times: Mapping[str, Floats] = field(default_factory=dict, repr=False)
    totalled: Totalled | None = field(default=None, repr=False)
    unrelated: bool = field(default=False, repr=False)

    @classmethod
    def empty(cls, name: str) -> Self:
        """For a party whose file has not been read."""
        nothing = pd.DataFrame()
        return cls(name, np.zeros(0), nothing, nothing, nothing, None, None, np.zeros(0, bool))

    def __post_init__(self) -> None:
        if not len(self.people):
            object.__setattr__(self, "people", np.arange(len(self.ids)))

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def dates(self) -> frozenset[str]:
        """The columns whose numbers are days since 1970."""
        return frozenset(name for name, form in self.forms.items() if form.kind == "date")

    @property
    def file_features(self) -> pd.DataFrame:
        """The features with a row for each of the file's."""
        return self.features if self.unmerged is None else self.unmerged

    @cached_property
    def columns(self) -> pd.DataFrame:
        """All that a model may read: the features, and at a partner the shared columns too."""
        return self.with_shared(self.shared.columns).features

    def with_shared(self, names: Collection[object]) -> Self:
        """With these shared columns among its features, as the lead has them."""
        added = [name for name in self.shared if name in names and name not in self.features]
        return replace(self, features=self.features.join(self.shared[added])) if added else self

    def take(self, rows: NDArray[Any]) -> Self:
        """The table of the given positions, in their order, or of a mask's rows."""
        rows = np.asarray(rows)
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.intp)
        return replace(
            self,
            ids=self.ids[rows],
            features=self.features.take(rows).reset_index(drop=True),
            shared=self.shared.take(rows).reset_index(drop=True),
            identifiers=self.identifiers.take(rows).reset_index(drop=True),
            labels=None if self.labels is None else self.labels[rows],
            truth=None if self.truth is None else self.truth[rows],
            held_out=self.held_out[rows],
            weights=None if self.weights is None else self.weights[rows],
            baseline=None if self.baseline is None else self.baseline[rows],
            groups=None if self.groups is None else self.groups.take(rows).reset_index(drop=True),
            people=self.people[rows],
            months=None if self.months is None else self.months[rows],
            times={name: days[rows] for name, days in self.times.items()},
            whole=None,
            unmerged=None,
        )

    # As a table of one batch. ``BatchedTable`` says what each of these is for.

    @property
    def sample(self) -> Self:
        return self

    def batches(self, *fields: Field) -> Iterator[Self]:
        yield self

    def keeping(self, mask: Bools) -> Self:
        return self.take(mask)

    def shuffled(self, key: bytes) -> Self:
        return self.take(permutation(key, len(self)))

    def before_shuffle(self, key: bytes, rows: Int64s) -> Int64s:
        return permutation(key, len(self))[rows]

    def in_memory(self) -> Self:
        return self


def aggregated(
    study: Study,
    table: PartyTable,
    people: Int64s,
    count: bool | None,
    trained: Totalled | None = None,
) -> PartyTable:
    """A partner's table with one row for each of ``people``, who are numbered as they come.

    What a person gets depends on their own rows alone, and the identifiers are the first row's.
    ``count`` adds the feature ``person_rows``: by default if anybody has several rows, but to a
    ``per_cell`` table only if ``[columns]`` declares it. In scoring, counts and sums run over
    as long a time as the model's were ``trained`` on.
    """
    spec = study.parties[table.name]
    first = np.unique(people, return_index=True)[1]
    repeats = len(first) < len(table)
    if count is None and study.label:
        count = bool(find(PERSON_ROWS, study.columns)) if table.per_cell else repeats
    if not (repeats or count or spec.aggregate):
        return replace(table, merged=True)
    recent = np.ones(len(table), np.bool_)
    totals = count or any({"sum", "count"} & set(asked) for asked in spec.aggregate.values())
    if totals and trained and (days := table.times.get(trained.history.column)) is not None:
        recent = trained.rows_alike(table.name, days, people)
    features, forms = _features(study, table, people, recent)
    if count:
        features.setdefault(PERSON_ROWS, np.bincount(people, recent))

    if (labels := table.labels) is not None:
        usual: Statistic = "mean" if study.task == "regression" else "mode"
        labels = _summary(pd.Series(labels), people, usual).to_numpy()
    shared = {
        key: _summary(c, people, "mode", study.missing(str(key))) for key, c in table.shared.items()
    }
    notes = [merged_note(study, table.name, len(table), len(first))] * repeats
    if not recent.all():
        notes.append(
            f"{table.name}: counts and sums leave out the {np.sum(~recent):,} earliest rows, so "
            "that they run over as long a time as in training."
        )
    history = None if table.per_cell else History.of(table.times, people)
    return replace(
        table.take(first),
        features=pd.DataFrame(features, index=pd.RangeIndex(len(first))),
        shared=pd.DataFrame(shared, index=pd.RangeIndex(len(first))),
        labels=labels,
        forms={**table.forms, **forms},
        notes=(*table.notes, *notes),
        times={},
        totalled=Totalled(history=history, rows=len(table) / len(first)) if history else None,
        merged=True,
        unmerged=table.features,
    )


def merged_note(study: Study, party: str, rows: int, people: int) -> str:
    by = quote(person) if (person := study.parties[party].person) else "their identifiers"
    return f"{party}: {rows:,} rows are {people:,} people by {by}, one row each now."


def _features(
    study: Study, table: PartyTable, people: Int64s, recent: Bools
) -> tuple[dict[str, Any], dict[str, Form]]:
    """The features for ``people`` 0, 1, ..., and the forms of the new ones.

    A column keeps its name, as its mean or its commonest level, unless ``aggregate`` lists it:
    then it gives COLUMN_STATISTIC for each statistic. Counts and sums are of the ``recent`` rows.
    """
    party, features, forms = table.name, table.features, table.forms
    asked = study.parties[party].aggregate
    columns: dict[str, Any] = {}
    made: dict[str, Form] = {}
    for label, column in features.items():
        name, numeric = str(label), cells.holds_numbers(column)
        missing = study.missing(name)
        if (listed := find(name, asked)) is None:
            columns[name] = _summary(column, people, "mean" if numeric else "mode", missing)
            continue
        for statistic in asked[listed]:
            new, place = f"{listed}_{statistic}", f"aggregate under [parties.{party}]"
            if not numeric and statistic not in ("mode", "last", "count"):
                raise InputError(
                    f"{place} asks for the {statistic} of {quote(name)}, which holds categories. "
                    "Ask for its mode, last or count, or declare its bounds under [columns]."
                )
            if find(new, map(str, features.columns)):
                raise InputError(f"{place} would make a second {quote(new)}. Rename that column.")
            total = statistic in ("sum", "count")
            used = column.where(recent) if total else column
            columns[new] = _summary(used, people, statistic, missing)
            made[new] = Form("number", reading=READING) if total else forms[name]
    return columns, made


def _summary(
    column: "pd.Series[Any]", people: Int64s, statistic: Statistic, missing: Sequence[str] = ()
) -> "pd.Series[Any]":
    """One statistic of each person's cells, blanks aside.

    Among numbers a stand-in counts only for a person who has nothing else, and never in a sum.
    """
    unknown = np.zeros(len(column), dtype=bool)
    if cells.holds_numbers(column):
        unknown = np.isin(column, numbers_of(missing))
    known = column.mask(unknown)
    if statistic == "count":
        return known.groupby(people).count().astype(np.float64)
    if statistic == "sum":
        return known.groupby(people).sum(min_count=1)
    found = _mode(known, people) if statistic == "mode" else known.groupby(people).agg(statistic)
    return found.fillna(_mode(column.where(unknown), people)) if unknown.any() else found


def _mode(column: "pd.Series[Any]", people: Int64s) -> "pd.Series[Any]":
    """Of several that are as common, the least."""
    codes, values = pd.factorize(column, sort=True)
    pairs, counts = np.unique((people << 32 | codes)[codes >= 0], return_counts=True)
    pairs = pairs[np.lexsort((-counts, pairs >> 32))]
    who, first = np.unique(pairs >> 32, return_index=True)
    chosen = np.full(people.max(initial=-1) + 1, -1)
    chosen[who] = pairs[first] & 0xFFFFFFFF
    return pd.Series(values.array.take(chosen, allow_fill=True), dtype=column.dtype)
