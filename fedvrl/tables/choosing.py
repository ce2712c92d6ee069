"""Choosing rows: those that are held out, and those before a party's ``until``."""

from collections.abc import Mapping
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from fedvrl.arrays import Bools, Floats, Int64s
from fedvrl.errors import InputError
from fedvrl.evaluation import holdout
from fedvrl.names import skeleton
from fedvrl.study import Study
from fedvrl.tables import keys
from fedvrl.tables.io.sheet import Sheet, counted, quote
from fedvrl.tables.parsing import cells, dates
from fedvrl.tables.parsing.columns import ColumnReader
from fedvrl.tables.roles import Roles


def held_out_at_random(
    study: Study,
    sheet: Sheet,
    roles: Roles,
    values: tuple[pd.DataFrame, pd.DataFrame],
    people: Int64s,
) -> Bools:
    """Whole people, by a hash of their ``person``, their id, or else their ``values``.

    A person with several rows goes by the least of their hashes. In a ``per_cell`` sheet, where no
    row's fate may depend on another, only ``person`` keeps rows together.
    """
    if sheet.per_cell and roles.identifiers:  # which rows train must not show their features
        values = values[0][[]], values[1]
    if header := roles.person or roles.id:
        key = keys.code(sheet, header, study.missing(header))
        hashes = holdout.row_hashes(pd.DataFrame({"id": cells.series(key)}))
        if key.null_count:
            hashes = np.where(cells.flags(key.is_null()), _hashes_of_values(*values), hashes)
    else:
        hashes = _hashes_of_values(*values)
    if (kinds := len(pd.unique(hashes))) < min(len(hashes) / 10, 500):
        sheet.note(
            f"equal rows are held out together, and only {kinds:,} differ, so the held-out rows "
            f"may be a poor sample. To mend that, {sheet.setting('an id for each row')}."
        )
    if not sheet.per_cell:
        hashes = pd.Series(hashes).groupby(people).transform("min").to_numpy()
    return holdout.held_out(hashes, study.holdout, study.seed)


def _hashes_of_values(features: pd.DataFrame, identifiers: pd.DataFrame) -> holdout.Hashes:
    columns = {f"feature {skeleton(str(name))}": column for name, column in features.items()}
    for name, column in identifiers.items():
        text = cells.on_distinct(cells.written(column), keys.spelling_free)
        columns[f"identifier {skeleton(str(name))}"] = cells.series(text)
    return holdout.row_hashes(pd.DataFrame(columns, index=features.index, copy=False))


def held_out_from(study: Study, reader: ColumnReader, header: str) -> Bools:
    """The rows at or after ``holdout_from``: out-of-time validation."""
    sheet, rule = reader.sheet, study.holdout_from or {}
    times, first = _against(study, reader, header, rule, "holdout_from")
    held: Bools = times >= first
    if blank := int(np.isnan(times).sum()):
        sheet.note(f"{counted(blank, 'row')} with no {quote(header)} kept for training.")
    if not sheet.per_cell and (held.all() or not held.any()):
        raise InputError(
            f"holdout_from holds out {'every' if held.any() else 'no'} row of {sheet.name}. Choose "
            f"a date or number within the range of {quote(header)}, in place of {_value(rule)}."
        )
    return held


def note_both_sides(sheet: Sheet, people: Int64s, held: Bools) -> None:
    """A person's rows are alike, so a model is never judged on somebody whom it was trained on."""
    both = np.isin(people, np.intersect1d(people[held], people[~held]))
    if both.any():
        sheet.note(
            f"holdout_from puts {len(np.unique(people[both])):,} of the "
            f"{len(np.unique(people[held])):,} held-out people on both sides. Models are judged "
            "only on people who are new to them, so `fedvrl compare` trains without their "
            f"{counted(int((both & ~held).sum()), 'earlier row')}, and real parties evaluate "
            f"without their {counted(int((both & held).sum()), 'later row')}."
        )


def rows_before(study: Study, party: str, reader: ColumnReader, header: str) -> Int64s:
    """The rows that are known to come before ``until``: a partner's in the order of time."""
    sheet, rule = reader.sheet, study.parties[party].until or {}
    times, end = _against(study, reader, header, rule, "until")
    if not sheet.per_cell and not (times < end).any():
        raise InputError(
            f"until under {sheet.section} leaves no row of {sheet.name}. Choose a date or number "
            f"after the first {quote(header)}, in place of {_value(rule)}."
        )
    for rows, why in ((times >= end, f"from {_value(rule)} on in"), (np.isnan(times), "with no")):
        if rows.any():
            sheet.note(f"until leaves out {counted(int(rows.sum()), 'row')} {why} {quote(header)}.")
    kept = np.flatnonzero(times < end)
    return kept if party == study.lead else kept[np.argsort(times[kept], kind="stable")]


def _value(rule: Mapping[str, Any]) -> Any:
    return next(iter(rule.values()))


def _against(
    study: Study, reader: ColumnReader, header: str, rule: Mapping[str, Any], key: str
) -> tuple[Floats, float]:
    """A column and the rule's date or number, on one scale."""
    sheet, ((name, value),) = reader.sheet, rule.items()
    given = ColumnReader(Sheet(key, sheet.layout, sheet.section))
    given.sheet.frame = pd.DataFrame({name: pd.Series([value], dtype=object)})
    limit = given.numeric(name)[0]
    if np.isnan(limit):
        raise InputError(f"{key} needs a date or a number, not {quote(value)}.")
    is_date = isinstance(value, date) or bool(given.date_columns)
    times = reader.known(header, study.missing(name), is_date=is_date)
    if header in reader.date_columns and not is_date and not sheet.per_cell:
        limit = dates.from_digits(np.array([limit]))[0]
    if is_date:  # 2024 and 202401 are a year and a month, and no other short number is a date
        plain = cells.matches(cells.written(sheet.frame[header]), r"^-?\d{1,7}([.,]\d*)?$")
        periods = np.fmin(dates.from_digits(times * 100 + 1), dates.from_digits(times * 1e4 + 101))
        times = np.where(plain, periods, times)
        if not sheet.per_cell and np.isnan(times).all():
            raise InputError(
                f"{key} has a date, but {quote(header)} in {sheet.name} holds no dates. Give it a "
                "number, or write the column as 2024-01-31."
            )
    return times, float(limit)
