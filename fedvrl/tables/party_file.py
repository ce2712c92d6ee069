"""Reading a party's file into its table."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fedvrl.errors import InputError
from fedvrl.names import find
from fedvrl.study import Study
from fedvrl.study.sections import PERSON_ROWS, FileLayout
from fedvrl.tables import choosing, dating, id_columns
from fedvrl.tables.erased import Erased
from fedvrl.tables.io.reading import Source, read_sheet, scan_sheet
from fedvrl.tables.io.sheet import Sheet, quote
from fedvrl.tables.months import month_of
from fedvrl.tables.outcomes import with_outcomes
from fedvrl.tables.parsing import cells, codes, lists
from fedvrl.tables.parsing.columns import ColumnReader
from fedvrl.tables.parsing.forms import READING, Form
from fedvrl.tables.parsing.stand_ins import numbers_of
from fedvrl.tables.party import PartyTable
from fedvrl.tables.roles import Roles, assign_roles, expected_headers, is_unused


def scan_party(
    study: Study,
    name: str,
    data: Source | None,
    *,
    whole: bool = False,
    per_cell: bool = False,
    released: bool = False,
    also: Iterable[str] = (),
) -> Iterator[Sheet]:
    """A party's file, or ``data`` in its place, in batches unless it is wanted ``whole``."""
    spec = study.party(name)
    erased = (name for marks in Erased.of(spec).people for m in marks for name in m.columns)
    marked = [*also, *set(erased)]
    return scan_sheet(
        spec.data if data is None else data,
        spec,
        whole=whole,
        party=name,
        expected=expected_headers(study, name),
        per_cell=per_cell,
        released=released,
        unused=lambda header: is_unused(study, name, header) and not find(header, marked),
    )


class PartyFile:
    """A party's file, or ``data`` in its place, read into cells. Its columns have no types yet.

    A file that is not for ``training`` may lack the columns that only training reads. People who
    were erased are left out, but not of the lead's rows to score: somebody may apply again.
    ``also`` names columns to read that the study has no use for.
    """

    def __init__(
        self,
        study: Study,
        name: str,
        data: Source | Sheet | None,
        *,
        training: bool,
        use_truth: bool,
        per_cell: bool = False,
        released: bool = False,
        also: Iterable[str] = (),
    ) -> None:
        spec, erased = study.party(name), Erased.of(study.party(name))
        if isinstance(data, Sheet):
            sheet = replace(data, notes=[*data.notes])
        else:
            [sheet] = scan_party(
                study, name, data, whole=True, per_cell=per_cell, released=released, also=also
            )
        roles = assign_roles(study, name, sheet, training=training, use_truth=use_truth)
        if not len(sheet.frame) and not per_cell:
            raise InputError(f"{sheet.name} has a header but no rows. Check how it was exported.")
        if (training or name != study.lead) and erased.people:
            sheet.frame = sheet.frame[~erased.among(sheet)]
        for column, header in roles.shared.items():
            if listed := find(column, spec.recode):
                recoded = cells.recoded(sheet.frame[header], spec.recode[listed])
                sheet.frame = sheet.frame.copy(deep=False)
                sheet.frame[header] = cells.series(recoded).array
        self._study, self._name, self.roles = study, name, roles
        self.sheet, self._reader = sheet, ColumnReader(sheet)

    def rows(self) -> PartyTable:
        """The rows as they stand, with no labels. A study with no label needs no features."""
        return _read_columns(self._study, self._name, self._reader, self._used)

    @property
    def _used(self) -> Roles:
        return self.roles if self._study.label else replace(self.roles, features={})

    def with_labels(self, table: PartyTable) -> PartyTable:
        """``rows()`` with their labels, and at the lead with some of the people held out."""
        study, reader, roles = self._study, self._reader, self.roles
        if roles.holdout_from:
            table = replace(
                table, held_out=choosing.held_out_from(study, reader, roles.holdout_from)
            )
        elif self._name == study.lead and study.holdout:
            held_out = choosing.held_out_at_random(study, reader.sheet, roles, table)
            table = replace(table, held_out=held_out)
        assert roles.label is not None
        table = _with_groups(study, table, reader, roles.groups)
        table = with_outcomes(table, study, reader, roles.label, roles.weight, roles.baseline)
        if roles.holdout_from:
            choosing.note_both_sides(reader.sheet, table.people, table.held_out)
        return _with_notes(table, reader)

    def rows_to_score(
        self,
        trained: Mapping[str, Form],
        spans: Mapping[str, tuple[float, float]] = {},
        sizes: Mapping[str, float] = {},
        *,
        unrelated: bool = False,
        labelled: Callable[[PartyTable, Sheet], PartyTable] | None = None,
    ) -> PartyTable:
        """The rows as they stand, typed as in training. With any forms, only those are read.

        ``spans`` has the days between which most of a column's dates lay, and ``sizes`` how large
        its numbers were. A batch that trains may then be ``labelled`` from its sheet.
        """
        sheet, roles = self._reader.sheet, self._used if self.sheet.partial else self.roles
        reader = ColumnReader(replace(sheet, notes=[*sheet.notes], unrelated=unrelated))
        if self._name == self._study.lead:
            roles = replace(roles, until=None, person=None, others={})
        if trained:
            known = {find(key, trained): header for key, header in roles.features.items()}
            roles = replace(roles, features={key: header for key, header in known.items() if key})
            headers = roles.features | roles.shared
            headers |= _cutting(self._study, self._name, roles)
            reader.trained = {h: trained[key] for key, h in headers.items() if key in trained}
            reader.spans = {h: spans[key] for key, h in headers.items() if key in spans}
            reader.sizes = {h: sizes[key] for key, h in headers.items() if key in sizes}
        table = _read_columns(self._study, self._name, reader, roles, trained)
        return labelled(table, reader.sheet) if labelled else table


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
            if column == PERSON_ROWS and not find(f"{party}.{column}", headers):
                columns[column] = np.full(rows, frame[column].median())
                continue
            form = tables[party].forms.get(column, Form("number"))
            holders = sum(bool(find(column, other.features)) for other in tables.values())  # type: ignore[arg-type]
            source = form.of_list.column if form.of_list else column
            header = header_of(party, source, own=holders > 1)
            declared = study.column(column)
            missing = study.missing(column)
            if form.of_list:
                columns[column] = lists.features(sheet.frame[header], [form.of_list])[0]
            elif declared:
                columns[column] = reader.typed(header, declared, missing)
            elif cells.holds_numbers(frame[column]):
                columns[column] = reader.numeric(
                    header, missing, is_date=column in tables[party].dates
                )
            else:
                keep = [*missing, *form.apart]
                columns[column] = cells.series(cells.categories(sheet.frame[header], keep))
        return pd.DataFrame(columns, index=pd.RangeIndex(rows))

    label = header_of(study.lead, study.label)
    weight, baseline = (
        name and header_of(study.lead, name) for name in (study.weight, study.baseline)
    )
    classes = tables[study.lead].classes
    ids = np.arange(1, rows + 1).astype(str).astype(object)
    shared = like(study.lead, tables[study.lead].shared)
    nothing = pd.DataFrame(index=pd.RangeIndex(rows))
    parts = {}
    for name, table in tables.items():
        features = like(name, table.features)
        part = PartyTable(name, ids, features, shared, nothing, None, ids, np.ones(rows, bool))
        if name == study.lead:
            part = _with_groups(study, part, reader, {g: header_of(name, g) for g in study.groups})
        parts[name] = with_outcomes(part, study, reader, label, weight, baseline, classes)
    return {name: replace(part, notes=tuple(sheet.notes)) for name, part in parts.items()}


def _read_columns(
    study: Study, name: str, reader: ColumnReader, roles: Roles, trained: Mapping[str, Form] = {}
) -> PartyTable:
    sheet, times, months = reader.sheet, {}, None
    ids = id_columns.ids(sheet, roles.id)
    if roles.until:
        rows, before = choosing.rows_before(study, name, reader, roles.until)
        sheet.frame, ids = sheet.frame.take(rows), ids[rows]
        times = dict.fromkeys(study.parties[name].until or (), before)
    if roles.date:
        days = dating.row_days(study, name, reader, roles.date)
        if name != study.lead:
            rows = np.argsort(days, kind="stable")[: np.count_nonzero(~np.isnan(days))]
            sheet.frame, ids, days = sheet.frame.take(rows), ids[rows], days[rows]
            times = {str(study.parties[name].time): days} if sheet.partial else {}  # to sort by
        months = month_of(days)
    forms = {key: reader.forms[header] for key, header in _cutting(study, name, roles).items()}
    index = pd.RangeIndex(len(sheet.frame))
    headers = roles.features | roles.shared
    typed: dict[str, Any] = {}
    features: list[str] = []
    for key, header in headers.items():
        declared = study.column(key)
        own = key not in roles.shared and not find(key, study.parties[name].aggregate)
        if declared and declared.dates and (ends := declared.bounds or declared.cuts):
            reader.spans[header] = ends[0], ends[-1]
        made = _of_lists(key, header, sheet, trained) if own and not declared else {}
        made = {} if set(made) & set(headers) else made
        if made:
            typed |= zip(made, lists.features(sheet.frame[header], [*made.values()]), strict=True)
            forms |= {new: Form("number", reading=READING, of_list=of) for new, of in made.items()}
            features += made
        if any(of.statistic == "count" for of in made.values()):
            reader.forms[header] = Form("category", reading=READING)
        else:
            typed[key] = reader.typed(header, declared, study.missing(key), own=own)
            features += [key] * (key in roles.features)
    for key, statistics in study.parties[name].aggregate.items() if sheet.per_cell else ():
        if not study.column(key) and (found := find(key, typed)):
            typed[found] = _typed_for(study, key, statistics, reader, headers[found])
    identifiers = {
        key: cells.series(id_columns.identifier(sheet, parts, study.missing(key)))
        for key, parts in roles.identifiers.items()
    }
    undated = sheet.per_cell or sheet.released or study.parties[name].time
    if study.label and roles.others and not undated:
        dated = dating.other_dates(
            reader, roles.others, {h: typed[k] for k, h in headers.items() if k in typed}
        )
        times = dated | {key: numbers for key, numbers in times.items() if not find(key, dated)}
    table = PartyTable(
        name=name,
        ids=ids,
        features=pd.DataFrame({key: typed[key] for key in features}, index=index, copy=False),
        shared=pd.DataFrame({key: typed[key] for key in roles.shared}, index=index, copy=False),
        identifiers=pd.DataFrame(identifiers, index=index, copy=False),
        labels=None,
        truth=id_columns.truth(sheet, roles.truth, name) if roles.truth else None,
        held_out=np.zeros(len(index), dtype=bool),
        per_cell=sheet.per_cell,
        unrelated=sheet.unrelated,
        months=months,
        times=times,
        forms=forms | {key: reader.forms[header] for key, header in headers.items()},
    )
    if roles.person:
        people = id_columns.people(sheet, roles.person, study.missing(roles.person))
        table = replace(table, people=people)
    return _with_notes(table, reader)


def _typed_for(
    study: Study, key: str, statistics: Sequence[str], reader: ColumnReader, header: str
) -> "pd.Series[Any]":
    """As its ``statistics`` need it. In a private read that must not be left to the rows."""
    made = [c for s in statistics if s != "count" and (c := study.column(f"{key}_{s}"))]
    if {"mean", "min", "max", "sum"} & set(statistics) or any(c.numeric for c in made):
        return pd.Series(reader.numeric(header, study.missing(key)))
    levels = [level for column in made for level in cells.levels(column.categories or ())]
    keep = [*study.missing(key), *levels]
    return cells.series(cells.categories(reader.sheet.frame[header], keep))


def _cutting(study: Study, party: str, roles: Roles) -> dict[str, str]:
    """The headers of the columns by which rows are cut off in time."""
    spec = study.parties[party]
    named = (
        (next(iter(spec.until or ()), None), roles.until),
        (spec.time or study.as_of, roles.date),
    )
    return {name: header for name, header in named if name and header}


def _of_lists(
    key: str, header: str, sheet: Sheet, trained: Mapping[str, Form]
) -> dict[str, lists.OfList]:
    """The features that stand for a column of lists, or that did in training.

    Many codes stay numbers, whose ranges are their groups, and each common one gets a feature too.
    """
    if trained or sheet.per_cell or sheet.released:
        return {n: f.of_list for n, f in trained.items() if f.of_list and f.of_list.column == key}
    common = codes.common_ones(header, sheet.frame[header])
    made = lists.having(key, common) or lists.plan(key, sheet.frame[header])
    if made:
        named = (f"{new} for {quote(of.item)}" if of.item else new for new, of in made.items())
        sheet.note(f"{quote(header)} gives the features {', '.join(named)}.")
    return made


def _with_groups(
    study: Study, table: PartyTable, reader: ColumnReader, headers: Mapping[str, str]
) -> PartyTable:
    """With the columns to report by, typed as features are. A date becomes its year."""
    columns = {}
    for key, header in headers.items():
        column = reader.typed(header, study.column(key), study.missing(key), own=True)
        if cells.holds_numbers(column):
            column = column.mask(column.isin(numbers_of(study.missing(key))))
        if header in reader.date_columns:
            column = pd.to_datetime(column, unit="D", errors="coerce").dt.year.astype(np.float64)
        columns[key] = column.array
    return replace(table, groups=pd.DataFrame(columns)) if columns else table


def _with_notes(table: PartyTable, reader: ColumnReader) -> PartyTable:
    return replace(table, notes=tuple(reader.sheet.notes), pinned=reader.pinned(reader.forms))
