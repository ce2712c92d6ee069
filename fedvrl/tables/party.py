"""One party's table, with each column in its role."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedvrl.arrays import Bools, Floats, Int64s
from fedvrl.errors import InputError
from fedvrl.names import find
from fedvrl.study import Study
from fedvrl.study.sections import FileLayout
from fedvrl.tables import choosing, keys
from fedvrl.tables.io.reading import Source, read_sheet
from fedvrl.tables.io.sheet import quote
from fedvrl.tables.outcomes import Outcomes, read_outcomes
from fedvrl.tables.parsing import cells
from fedvrl.tables.parsing.columns import ColumnReader
from fedvrl.tables.parsing.conventions import Form
from fedvrl.tables.roles import Roles, assign_roles, expected_headers


@dataclass(frozen=True, eq=False)
class PartyTable:
    """Row-aligned columns of one party. Nothing here may leave the party as it is.

    A column of ``features`` or ``shared`` is float64 with NaN, or canonical text with NA; the
    lead's features include the shared columns. ``identifiers`` is text, with "" for a blank.
    ``ids`` are as the file spells them. ``truth`` is canonical, and a blank one equals no other.

    ``labels`` are +-1 for a yes/no task, where ``classes`` spells the negative and the positive
    one; float64 for regression; and places in ``classes`` for multiclass. Only the lead has
    ``weights`` (positive) and ``baseline`` (finite), if the study names them. Rows of one person
    have one number in ``people``. ``per_cell`` says that no row's reading depended on another
    row, as differential privacy needs. ``forms`` says how the file wrote each column.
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
    people: Int64s = field(default_factory=lambda: np.zeros(0, np.int64), repr=False)

    def __post_init__(self) -> None:
        if not len(self.people):
            object.__setattr__(self, "people", np.arange(len(self.ids)))

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def dates(self) -> frozenset[str]:
        """The columns whose numbers are days since 1970."""
        return frozenset(name for name, form in self.forms.items() if form.kind == "date")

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
            people=self.people[rows],
        )


def load_party(
    study: Study,
    name: str,
    *,
    data: Source | None = None,
    need_label: bool = True,
    public: bool = False,
    use_truth: bool = True,
) -> PartyTable:
    """Read a party's table, or ``data`` in its place.

    Without ``need_label`` the rows are for linking or scoring: all are kept, none is held out
    and ``labels`` is None. With ``public`` each row is read on its own and no cell's value raises
    an error, as differential privacy needs. Without ``use_truth`` the truth column is not read,
    and may be absent.
    """
    spec = study.party(name)
    if need_label:
        study.require_label()
    source = spec.data if data is None else data
    expected = expected_headers(study, name)
    sheet = read_sheet(source, spec, party=name, expected=expected, per_cell=public)
    roles = assign_roles(study, name, sheet, training=need_label, use_truth=use_truth)
    if not len(sheet.frame) and not public:
        raise InputError(f"{sheet.name} has a header but no rows. Check how it was exported.")
    for column, header in roles.shared.items():
        if listed := find(column, spec.recode):
            recoded = cells.recoded(sheet.frame[header], spec.recode[listed])
            sheet.frame = sheet.frame.copy(deep=False)
            sheet.frame[header] = cells.series(recoded).array
    reader = ColumnReader(sheet)
    table = _read_columns(study, name, reader, roles)
    if need_label and spec.labels:
        if name == study.lead:
            table = replace(table, held_out=_held_out(study, table, reader, roles))
        assert roles.label is not None
        found = read_outcomes(study, reader, roles.label, roles.weight, roles.baseline)
        table = _with_outcomes(table, found)
    return replace(table, notes=tuple(sheet.notes), per_cell=public)


def load_evaluation(study: Study, tables: Mapping[str, PartyTable]) -> dict[str, PartyTable]:
    """Cut the study's joined ``evaluation`` table into a table for each party, row by row.

    Where two parties have a feature of one name, its columns are headed ``party.name``.
    """
    if study.evaluation is None:
        raise InputError("The study has no evaluation table. Add evaluation under [study].")
    lead = study.parties[study.lead]
    layout = FileLayout(decimal=lead.decimal, dates=lead.dates)
    sheet = read_sheet(study.evaluation, layout, expected=[study.label, *study.shared])
    sheet.section = f"[parties.{study.lead}]"
    headers = [str(header) for header in sheet.frame.columns]
    reader, rows = ColumnReader(sheet), len(sheet.frame)

    def header_of(party: str, column: str, *, own: bool = False) -> str:
        old = [old for old, new in study.parties[party].rename.items() if find(column, [new])]
        for spelling in (f"{party}.{column}", *(() if own else (column, *old))):
            if header := find(spelling, headers):
                return header
        raise InputError(
            "The evaluation table has no column "
            f"{quote(f'{party}.{column}' if own else column)}. It needs the label and every "
            "party's features; head a feature that two parties have as party.name."
        )

    def like(party: str, frame: pd.DataFrame) -> pd.DataFrame:
        columns: dict[str, Any] = {}
        for column in frame.columns:
            holders = sum(bool(find(column, other.features)) for other in tables.values())  # type: ignore[arg-type]
            header = header_of(party, column, own=holders > 1)
            declared = study.column(column)
            missing = study.missing(column)
            if declared:
                columns[column] = reader.typed(header, declared, missing)
            elif cells.holds_numbers(frame[column]):
                columns[column] = reader.numeric(
                    header, missing, is_date=column in tables[party].dates
                )
            else:
                columns[column] = cells.series(cells.categories(sheet.frame[header], missing))
        return pd.DataFrame(columns, index=pd.RangeIndex(rows))

    label = header_of(study.lead, study.label)
    weight, baseline = (
        name and header_of(study.lead, name) for name in (study.weight, study.baseline)
    )
    found = read_outcomes(study, reader, label, weight, baseline, tables[study.lead].classes)
    ids = np.arange(1, rows + 1).astype(str).astype(object)
    shared = like(study.lead, tables[study.lead].shared)
    nothing = pd.DataFrame(index=pd.RangeIndex(rows))
    parts = {}
    for name, table in tables.items():
        features = like(name, table.features)
        part = PartyTable(name, ids, features, shared, nothing, None, ids, np.ones(rows, bool))
        parts[name] = _with_outcomes(part, found)
    return {name: replace(part, notes=tuple(sheet.notes)) for name, part in parts.items()}


def _read_columns(study: Study, name: str, reader: ColumnReader, roles: Roles) -> PartyTable:
    sheet = reader.sheet
    index = pd.RangeIndex(len(sheet.frame))
    headers = roles.features | roles.shared
    typed = {k: reader.typed(h, study.column(k), study.missing(k)) for k, h in headers.items()}
    identifiers = {
        key: cells.series(keys.identifier(sheet, parts, study.missing(key)))
        for key, parts in roles.identifiers.items()
    }
    table = PartyTable(
        name=name,
        ids=keys.ids(sheet, roles.id),
        features=pd.DataFrame({key: typed[key] for key in roles.features}, index=index, copy=False),
        shared=pd.DataFrame({key: typed[key] for key in roles.shared}, index=index, copy=False),
        identifiers=pd.DataFrame(identifiers, index=index),
        labels=None,
        truth=keys.truth(sheet, roles.truth, name) if roles.truth else None,
        held_out=np.zeros(len(index), dtype=bool),
        forms={key: reader.forms[header] for key, header in headers.items()},
    )
    if roles.person:
        return replace(table, people=keys.people(sheet, roles.person, study.missing(roles.person)))
    return table


def _held_out(study: Study, table: PartyTable, reader: ColumnReader, roles: Roles) -> Bools:
    if roles.holdout_from:
        return choosing.held_out_from(study, reader, roles.holdout_from)
    if study.holdout == 0:
        return table.held_out
    values = table.features, table.identifiers
    return choosing.held_out_at_random(study, reader.sheet, roles, values, table.people)


def _with_outcomes(table: PartyTable, found: Outcomes) -> PartyTable:
    labels, weights, baseline = found.labels, found.weights, found.baseline
    table = replace(table, labels=labels.values, classes=labels.classes)
    table = replace(table, weights=weights, baseline=baseline)
    return table if found.usable.all() else table.take(found.usable)
