"""One party's table, with each column in its role."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedvrl.arrays import Bools
from fedvrl.errors import InputError
from fedvrl.evaluation import holdout
from fedvrl.linkage import normalise
from fedvrl.names import find, skeleton
from fedvrl.study import Study
from fedvrl.study.sections import FileLayout
from fedvrl.tables.io.reading import Source, read_sheet
from fedvrl.tables.io.sheet import Sheet, counted, quote
from fedvrl.tables.parsing import cells, dates
from fedvrl.tables.parsing.cells import Text
from fedvrl.tables.parsing.columns import ColumnReader
from fedvrl.tables.parsing.labels import read_labels
from fedvrl.tables.roles import Roles, assign_roles, expected_headers, find_header


@dataclass(frozen=True, eq=False)
class PartyTable:
    """Row-aligned columns of one party. Nothing here may leave the party as it is.

    A column of ``features`` or ``shared`` is float64 with NaN, or canonical text with NA; the
    lead's features include the shared columns. ``identifiers`` is text, with "" for a blank.
    ``ids`` are as the file spells them. ``truth`` is canonical, and a blank one equals no other.
    ``labels`` are +-1, and ``classes`` spells the negative and the positive one. ``per_cell``
    says that no row's reading depended on another row, as differential privacy needs. ``dates``
    names the columns whose numbers are days since 1970.
    """

    name: str
    ids: NDArray[Any] = field(repr=False)
    features: pd.DataFrame = field(repr=False)
    shared: pd.DataFrame = field(repr=False)
    identifiers: pd.DataFrame = field(repr=False)
    labels: NDArray[np.int8] | None = field(repr=False)
    truth: NDArray[Any] | None = field(repr=False)
    held_out: Bools = field(repr=False)
    notes: tuple[str, ...] = field(default=(), repr=False)
    classes: tuple[str, str] | None = field(default=None, repr=False)
    per_cell: bool = field(default=False, repr=False)
    dates: frozenset[str] = field(default=frozenset(), repr=False)

    def __len__(self) -> int:
        return len(self.ids)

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
        table = _with_labels(study, table, reader, roles.label)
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
            if declared:
                columns[column] = reader.typed(header, declared)
            elif cells.holds_numbers(frame[column]):
                columns[column] = reader.numeric(header, is_date=column in tables[party].dates)
            else:
                columns[column] = cells.series(cells.categories(sheet.frame[header]))
        return pd.DataFrame(columns, index=pd.RangeIndex(rows))

    label = header_of(study.lead, study.label)
    ids = np.arange(1, rows + 1).astype(str).astype(object)
    shared = like(study.lead, tables[study.lead].shared)
    nothing = pd.DataFrame(index=pd.RangeIndex(rows))
    parts = {}
    for name, table in tables.items():
        features = like(name, table.features)
        part = PartyTable(name, ids, features, shared, nothing, None, ids, np.ones(rows, bool))
        parts[name] = _with_labels(study, part, reader, label)
    return {name: replace(part, notes=tuple(sheet.notes)) for name, part in parts.items()}


def _read_columns(study: Study, name: str, reader: ColumnReader, roles: Roles) -> PartyTable:
    sheet = reader.sheet
    index = pd.RangeIndex(len(sheet.frame))
    headers = roles.features | roles.shared
    typed = {key: reader.typed(header, study.column(key)) for key, header in headers.items()}

    def frame_of(names: Mapping[str, str]) -> pd.DataFrame:
        return pd.DataFrame({key: typed[key] for key in names}, index=index, copy=False)

    identifiers = {
        key: cells.series(_identifier(sheet, parts)) for key, parts in roles.identifiers.items()
    }
    return PartyTable(
        name=name,
        ids=_ids(sheet, roles.id),
        features=frame_of(roles.features),
        shared=frame_of(roles.shared),
        identifiers=pd.DataFrame(identifiers, index=index),
        labels=None,
        truth=_truth(sheet, roles.truth, name) if roles.truth else None,
        held_out=np.zeros(len(index), dtype=bool),
        dates=frozenset(key for key, header in headers.items() if header in reader.date_columns),
    )


def _identifier(sheet: Sheet, headers: list[str]) -> Text:
    return cells.joined(cells.present(cells.written(sheet.frame[h]), names=True) for h in headers)


def _ids(sheet: Sheet, header: str | None) -> NDArray[Any]:
    if header is None:
        text = cells.written(pd.Series(np.arange(1, len(sheet.frame) + 1)))
    else:
        text = pc.fill_null(cells.written(sheet.frame[header]), "")
        if repeats := len(text) - len(pc.unique(text)):
            sheet.note(
                f"the id {quote(header)} repeats an earlier one in {counted(repeats, 'row')}."
            )
        _note_rounded(sheet, header, text)
    return np.array(text, dtype=object)


def _key(sheet: Sheet, header: str) -> Text:
    """A code in one spelling, whatever a spreadsheet did to its zeros and separators."""
    text = cells.present(cells.written(sheet.frame[header]), names=True)
    marked = pc.match_substring_regex(text, r"^[1-9]\d{0,2}([., \x{a0}\x{202f}]\d{3})+$|^\d+,00?$")
    if pc.any(marked).as_py():
        text = pc.if_else(marked, pc.replace_substring_regex(text, r",00?$|\D", ""), text)
    return cells.canonical_text(text)


def _truth(sheet: Sheet, header: str, party: str) -> NDArray[Any]:
    key = _key(sheet, header)
    _note_rounded(sheet, header, key)
    truth = np.array(key, dtype=object)
    blank = np.flatnonzero(cells.flags(key.is_null()))
    truth[blank] = [f"Unknown {party} {row}" for row in blank]  # canonical text has no capital
    if len(blank):
        sheet.note(f"the truth {quote(header)} is blank in {counted(len(blank), 'row')}.")
    return truth


def _note_rounded(sheet: Sheet, header: str, text: Text) -> None:
    if cells.matches(text, r"^\d[.,]\d+[eE]\+\d\d$").any():
        sheet.note(
            f"{quote(header)} has codes that a spreadsheet rounded, as in 1.23E+15. "
            "Their digits are lost: export the column again as text."
        )


def _with_labels(study: Study, table: PartyTable, reader: ColumnReader, header: str) -> PartyTable:
    sheet = reader.sheet
    labels = read_labels(sheet, header, study.positive)
    table = replace(table, labels=labels.signs, classes=labels.classes)
    blank = labels.signs == 0
    if not blank.any():
        return table
    sheet.note(
        f"left out {counted(int(blank.sum()), 'row')} with no label in {quote(header)} "
        f"(the first is row {sheet.frame.index[blank][0]})."
    )
    return table.take(~blank)


def _held_out(study: Study, table: PartyTable, reader: ColumnReader, roles: Roles) -> Bools:
    if study.holdout_from:
        return _held_out_from(study, reader)
    if study.holdout == 0:
        return table.held_out
    if roles.id is None:
        hashes = _hashes_of_values(table)
    else:
        key = _key(reader.sheet, roles.id)
        hashes = holdout.row_hashes(pd.DataFrame({"id": cells.series(key)}))
        if key.null_count:
            hashes = np.where(cells.flags(key.is_null()), _hashes_of_values(table), hashes)
    if (kinds := len(pd.unique(hashes))) < min(len(table) / 10, 500):
        reader.sheet.note(
            f"equal rows are held out together, and only {kinds:,} differ, so the held-out rows "
            f"may be a poor sample. To mend that, {reader.sheet.setting('an id for each row')}."
        )
    return holdout.held_out(hashes, study.holdout, study.seed)


def _hashes_of_values(table: PartyTable) -> holdout.Hashes:
    columns = {f"feature {skeleton(str(name))}": column for name, column in table.features.items()}
    for name, column in table.identifiers.items():
        text = cells.on_distinct(cells.written(column), spelling_free)
        columns[f"identifier {skeleton(str(name))}"] = cells.series(text)
    return holdout.row_hashes(pd.DataFrame(columns, index=table.features.index, copy=False))


def spelling_free(values: Text) -> Text:
    """Identifiers without what saving may change: case, marks, zeros, the order in a date."""
    text = np.array([normalise.code(value) for value in values.to_pylist()], dtype=object)
    readings = dates.DateReadings.of(values)
    for row in np.flatnonzero(readings.readable):
        day = np.fmin(readings.day_first[row], readings.month_first[row])
        year, *rest = dates.iso(day).split("-")
        text[row] = " ".join([year[-2:], *sorted(rest)])
    return cells.written(pd.Series(text, dtype="str"))


def _held_out_from(study: Study, reader: ColumnReader) -> Bools:
    sheet = reader.sheet
    ((name, start),) = (study.holdout_from or {}).items()
    header = find_header(study, study.lead, sheet, name, "holdout_from")
    given = ColumnReader(Sheet("holdout_from", sheet.layout, sheet.section))
    given.sheet.frame = pd.DataFrame({name: pd.Series([start], dtype=object)})
    first = given.numeric(name)[0]
    if np.isnan(first):
        raise InputError(f"holdout_from needs a date or a number, not {quote(start)}.")
    is_date = isinstance(start, date) or bool(given.date_columns)
    values = reader.numeric(header, is_date=is_date)
    if header in reader.date_columns and not is_date and not sheet.per_cell:
        first = dates.from_digits(np.array([first]))[0]
    held: Bools = values >= first
    if blank := int(np.isnan(values).sum()):
        sheet.note(f"{counted(blank, 'row')} with no {quote(header)} kept for training.")
    if not sheet.per_cell and (held.all() or not held.any()):
        raise InputError(
            f"holdout_from holds out {'every' if held.any() else 'no'} row of {sheet.name}. Choose "
            f"a date or number within the range of {quote(header)}, in place of {start}."
        )
    return held
